//! Which lane and which register holds each element of a matrix.
//!
//! Here B is always transposed, so that the rows of both A and B run along K.

use super::element::{Element, F16};
use crate::ptx::compound::{Lanes, WARP_SIZE};
use crate::ptx::decode::statement::{Operand, Statement};
use crate::ptx::error::ParseError;
use crate::ptx::program::{Register, Source};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shape {
    pub(super) m: usize,
    pub(super) n: usize,
    pub(super) k: usize,
}

impl Shape {
    /// Reads a modifier such as `m16n8k16`.
    pub(super) fn named(name: &str) -> Option<Self> {
        let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        Some(Self { m: m.parse().ok()?, n: n.parse().ok()?, k: k.parse().ok()? })
    }

    /// Whether `mma` has this shape for factors of type `element`.
    pub(super) fn suits_mma(self, element: Element) -> bool {
        let depths: &[usize] = match (self.m, self.n, element) {
            (8, 8, Element::Integer(_)) => &[128 / element.bits()],
            (8, 8, _) if element.bits() == 64 => &[4],
            (16, 8, _) if element.bits() == 64 => &[4, 8, 16],
            (16, 8, _) => &[128 / element.bits(), 256 / element.bits()],
            _ => &[],
        };
        depths.contains(&self.k)
    }

    /// Whether `wmma` has this shape for factors of type `element`.
    pub(super) fn suits_wmma(self, element: Element) -> bool {
        match (self.m, self.n, self.k) {
            (16, 16, 16) | (32, 8, 16) | (8, 32, 16) => {
                matches!((element, element.bits()), (_, 16) | (Element::Integer(_), 8))
            }
            (16, 16, 8) => element == Element::Tf32,
            (8, 8, 4) => element.bits() == 64,
            (8, 8, 32) => element.bits() == 4,
            (8, 8, 128) => element.bits() == 1,
            _ => false,
        }
    }
}

/// One of the matrices of a product.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    A,
    B,
    /// C or D.
    Accumulator,
}

/// One element of a matrix, and where it is held.
pub(super) struct Place {
    pub(super) row: usize,
    pub(super) column: usize,
    pub(super) lane: usize,
    register: usize,
    /// The number of the element's lowest bit in its register.
    shift: usize,
    /// As many ones as the element has bits.
    mask: u64,
}

impl Place {
    pub(super) fn get(&self, registers: &[Lanes]) -> u64 {
        registers[self.register][self.lane] >> self.shift & self.mask
    }

    pub(super) fn set(&self, registers: &mut [Lanes], bits: u64) {
        let register = &mut registers[self.register][self.lane];
        *register = *register & !(self.mask << self.shift) | (bits & self.mask) << self.shift;
    }
}

/// How a matrix is spread over a warp's registers.
pub(super) struct Layout {
    pub(super) element: Element,
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// The row and the column of each lane's first element.
    origins: [[u8; 2]; WARP_SIZE],
    /// The row and the column of each element of a fragment, counted from its first.
    offsets: Vec<[u8; 2]>,
    /// The number of registers in an operand. Any that the fragment does not need repeat it.
    pub(super) registers: usize,
}

impl Layout {
    /// Returns the layout of a matrix for `mma`.
    ///
    /// The matrix is cut into tiles of eight rows. Four consecutive lanes share each row of a tile,
    /// and each of them holds a run of adjacent elements. A fragment has one run from each tile.
    pub(super) fn of_mma(shape: Shape, role: Role, element: Element) -> Self {
        // The hardware computes a wide product as the transpose of a tall one.
        let is_wide = shape.n > shape.m;
        let long_side = shape.m.max(shape.n);
        let (rows, columns, run) = match role {
            Role::A => (shape.m, shape.k, element.per_register()),
            Role::B => (shape.n, shape.k, element.per_register()),
            Role::Accumulator => (long_side, shape.m.min(shape.n), 2),
        };
        // The tiles are numbered down a band of rows, then across it, and then band after band.
        let is_second_factor = role == if is_wide { Role::A } else { Role::B };
        let band = if is_second_factor || long_side == 8 { 1 } else { 2 };
        let across = columns / (4 * run);
        let position = |lane: usize, index: usize| {
            let tile = index / run;
            let row = 8 * (tile / (band * across) * band + tile % band) + lane / 4;
            let column = (4 * (tile / band % across) + lane % 4) * run + index % run;
            (row, column)
        };
        if is_wide && role == Role::Accumulator {
            return Self::new(element, columns, rows, |lane, index| {
                let (row, column) = position(lane, index);
                (column, row)
            });
        }
        Self::new(element, rows, columns, position)
    }

    /// Returns the layout of a matrix for `wmma`.
    pub(super) fn of_wmma(shape: Shape, role: Role, element: Element) -> Self {
        let mut layout = Self::of_mma(shape, role, element);
        if element == F16 && role != Role::Accumulator {
            layout.registers = 8;
        }
        layout
    }

    /// Returns the layout of a matrix for `mma.m8n8k4` on f16, which computes four products at
    /// once. Their matrices are stacked, eight rows each. `runs_along_k` says whether a fragment of
    /// A or B is one of those rows.
    pub(super) fn of_four_products(role: Role, element: Element, runs_along_k: bool) -> Self {
        let is_accumulator = role == Role::Accumulator;
        Self::new(element, 32, if is_accumulator { 8 } else { 4 }, |lane, index| {
            let first_row = 8 * (lane / 4 % 4) + 4 * (lane / 16);
            let (row, column) = match is_accumulator {
                true if element != F16 => (lane & 1 | index & 2, index & 5 | lane & 2),
                false if !runs_along_k => (index, lane % 4),
                _ => (lane % 4, index),
            };
            (first_row + row, column)
        })
    }

    /// Makes a layout from the row and the column that `position` gives for each lane and each
    /// index into its fragment.
    fn new(
        element: Element,
        rows: usize,
        columns: usize,
        position: impl Fn(usize, usize) -> (usize, usize),
    ) -> Self {
        let len = rows * columns / WARP_SIZE;
        let compact = |(row, column)| [row as u8, column as u8];
        Self {
            element,
            rows,
            columns,
            origins: std::array::from_fn(|lane| compact(position(lane, 0))),
            offsets: (0..len).map(|index| compact(position(0, index))).collect(),
            registers: len / element.per_register(),
        }
    }

    /// Iterates over all elements of the matrix.
    pub(super) fn places(&self) -> impl Iterator<Item = Place> {
        let per_register = self.element.per_register();
        let bits = self.element.bits();
        self.offsets.iter().enumerate().flat_map(move |(index, offset)| {
            let register = index / per_register;
            let shift = index % per_register * bits;
            self.origins.iter().enumerate().map(move |(lane, origin)| Place {
                row: usize::from(origin[0] + offset[0]),
                column: usize::from(origin[1] + offset[1]),
                lane,
                register,
                shift,
                mask: u64::MAX >> (64 - bits),
            })
        })
    }

    /// Returns the values of the matrix in `registers`, row after row.
    pub(super) fn values(&self, registers: &[Lanes]) -> Vec<f64> {
        let mut values = vec![0.0; self.rows * self.columns];
        self.places().for_each(|place| {
            values[place.row * self.columns + place.column] =
                self.element.value(place.get(registers));
        });
        values
    }

    /// Copies the fragment into any `registers` that it does not need.
    pub(super) fn repeat(&self, registers: &mut [Lanes]) {
        let needed = self.offsets.len() / self.element.per_register();
        for index in needed..registers.len() {
            registers[index] = registers[index - needed];
        }
    }

    /// Converts an operand from which such a matrix is read.
    pub(super) fn sources(
        &self,
        statement: &Statement,
        operand: &Operand,
    ) -> Result<Vec<Source>, ParseError> {
        statement.sources(statement.vector(operand, self.registers)?, self.element.register_type())
    }

    /// Converts an operand to which such a matrix is written.
    pub(super) fn results(
        &self,
        statement: &Statement,
        operand: &Operand,
    ) -> Result<Vec<Register>, ParseError> {
        statement.registers(statement.vector(operand, self.registers)?)
    }
}
