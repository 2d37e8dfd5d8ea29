//! An instruction as it is written, and the helpers with which decoders take it apart.

use std::ops::Range;

use crate::ptx::error::ParseError;
use crate::ptx::lex::Literal;
use crate::ptx::program::{Address, LaneFn, Operation, Register, Source, lanewise};
use crate::ptx::types::Type;

/// The register that receives results which are thrown away. Every function has it.
pub(in crate::ptx) const SINK: Register = 0;
/// The register that holds the carry flag. Every function has it.
pub(super) const CARRY: Register = 1;
/// The number of the first register that PTX code declares.
pub(in crate::ptx) const FIRST_DECLARED_REGISTER: Register = 2;

pub(super) const ZERO: Source = Source::Constant(0);

/// The PTX instructions that the interpreter lacks. The list lets an error tell them from
/// misspellings.
const UNMODELLED: &str = "alloca brkpt clusterlaunchcontrol istypep multimem pmevent stackrestore \
    stacksave suq sured tcgen05 tensormap tld4 txq vmad wgmma";

/// An operand whose names have been looked up.
pub(in crate::ptx) enum Operand<'a> {
    Value(Source),
    Literal(Literal),
    /// A local variable or a parameter, at these bytes of the frame.
    InFrame(Range<usize>),
    /// A name that is not declared. It is either a label or a mistake.
    Unknown(&'a str),
    /// Some bytes of a register, such as `%r1.b0`, with the selector that names them.
    Selected(Source, &'a str),
    /// `[base + offset]`.
    Address(Box<Self>, u64),
    /// `[texture, {x, y}]`.
    Indexed(Vec<Self>),
    /// `{a, b}` or `a|b`.
    Vector(Vec<Self>),
    /// `(a, b)`.
    List(Vec<Self>),
}

pub(super) type Decoded = Result<Operation, ParseError>;

/// An instruction that is being decoded.
pub(in crate::ptx) struct Statement<'a> {
    pub(super) name: &'a str,
    /// The name with all of its modifiers, for error messages.
    spelling: String,
    /// The modifiers that no decoder has taken yet.
    pub(super) modifiers: Vec<&'a str>,
    pub(in crate::ptx) operands: Vec<Operand<'a>>,
    line: u32,
}

impl<'a> Statement<'a> {
    /// Starts a statement, with no operands yet.
    ///
    /// Fails if the instruction is not modelled. That is checked before the operands are read,
    /// because some such instructions have an operand syntax that the parser does not know.
    pub(in crate::ptx) fn new(
        name: &'a str,
        modifiers: Vec<&'a str>,
        line: u32,
    ) -> Result<Self, ParseError> {
        let spelling = [&[name], &modifiers[..]].concat().join(".");
        let statement = Self { name, spelling, modifiers, operands: Vec::new(), line };
        if UNMODELLED.split(' ').any(|known| known == name) {
            return Err(statement.unsupported());
        }
        Ok(statement)
    }

    pub(super) fn unsupported(&self) -> ParseError {
        ParseError::Unsupported {
            line: self.line,
            what: format!("the instruction `{}`", self.spelling),
        }
    }

    pub(super) fn malformed(&self, problem: &str) -> ParseError {
        ParseError::Malformed { line: self.line, problem: format!("`{}` {problem}", self.spelling) }
    }

    /// Removes the first modifier that `meaning` recognises, and returns its meaning.
    pub(super) fn take_as<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let index = self.modifiers.iter().position(|modifier| meaning(modifier).is_some())?;
        meaning(self.modifiers.remove(index))
    }

    /// Removes and returns the first modifier that is one of `choices`.
    pub(super) fn take_any(&mut self, choices: &[&str]) -> Option<&'a str> {
        self.take_as(|modifier| choices.contains(&modifier).then_some(modifier))
    }

    /// Removes `modifier`, and returns whether the instruction had it.
    pub(super) fn take(&mut self, modifier: &str) -> bool {
        self.take_any(&[modifier]).is_some()
    }

    /// Like [`take_any`](Self::take_any), but the instruction is unsupported without one of the
    /// `choices`.
    pub(super) fn require(&mut self, choices: &[&str]) -> Result<&'a str, ParseError> {
        self.take_any(choices).ok_or_else(|| self.unsupported())
    }

    pub(super) fn take_type(&mut self) -> Result<Type, ParseError> {
        self.take_as(Type::named).ok_or_else(|| self.unsupported())
    }

    /// Returns the operands, of which there must be exactly `N`.
    pub(super) fn operands<const N: usize>(&self) -> Result<&[Operand<'a>; N], ParseError> {
        self.operands[..].try_into().map_err(|_| self.malformed(&format!("takes {N} operands")))
    }

    /// Makes the error for an `operand` that is not of the `wanted` kind.
    pub(super) fn wrong_operand(&self, operand: &Operand, wanted: &str) -> ParseError {
        match operand {
            Operand::Unknown(name) => {
                self.malformed(&format!("uses `{name}`, which is not declared"))
            }
            Operand::Selected(..) => self.unsupported(),
            _ => self.malformed(&format!("needs {wanted}")),
        }
    }

    /// Converts an operand that is read. A literal is encoded as type `ty`.
    pub(super) fn source(&self, operand: &Operand, ty: Type) -> Result<Source, ParseError> {
        match operand {
            Operand::Value(source) => Ok(*source),
            Operand::Literal(literal) => Ok(Source::Constant(ty.encode(*literal))),
            Operand::InFrame(range) => Ok(Source::Frame(range.start as u64)),
            _ => Err(self.wrong_operand(operand, "a value")),
        }
    }

    pub(super) fn sources(
        &self,
        operands: &[Operand],
        ty: Type,
    ) -> Result<Vec<Source>, ParseError> {
        operands.iter().map(|operand| self.source(operand, ty)).collect()
    }

    /// Converts an operand that is written.
    pub(super) fn register(&self, operand: &Operand) -> Result<Register, ParseError> {
        match operand {
            Operand::Value(Source::Register(register)) => Ok(*register),
            _ => Err(self.wrong_operand(operand, "a register for its result")),
        }
    }

    pub(super) fn registers(&self, operands: &[Operand]) -> Result<Vec<Register>, ParseError> {
        operands.iter().map(|operand| self.register(operand)).collect()
    }

    /// Returns the elements of a vector operand, of which there must be `len`.
    pub(super) fn vector<'o>(
        &self,
        operand: &'o Operand<'o>,
        len: usize,
    ) -> Result<&'o [Operand<'o>], ParseError> {
        match operand.elements() {
            elements if elements.len() == len => Ok(elements),
            _ => Err(self.malformed(&format!("needs {len} values"))),
        }
    }

    /// Converts a memory operand. `space` is the instruction's state space, if it names one.
    pub(super) fn address(
        &self,
        operand: &Operand,
        space: Option<&str>,
    ) -> Result<Address, ParseError> {
        let Operand::Address(base, offset) = operand else {
            return Err(self.wrong_operand(operand, "an address in brackets"));
        };
        let is_shared = space.is_some_and(|space| space.starts_with("shared"));
        Ok(Address { base: self.source(base, Type::U32)?, offset: *offset, is_shared })
    }

    /// Returns the registers of a result of the form `a` or `a|b`. A missing `b` is [`SINK`].
    pub(super) fn pair(&self, operand: &Operand) -> Result<[Register; 2], ParseError> {
        match operand.elements() {
            [first] => Ok([self.register(first)?, SINK]),
            [first, second] => Ok([self.register(first)?, self.register(second)?]),
            _ => Err(self.malformed("must have one or two results")),
        }
    }

    /// Splits the operands into a result and `count` sources, whose literals have type `ty`.
    pub(super) fn split(
        &self,
        count: usize,
        ty: Type,
    ) -> Result<(&Operand<'a>, Vec<Source>), ParseError> {
        match self.operands.split_first() {
            Some((result, sources)) if sources.len() == count => {
                Ok((result, self.sources(sources, ty)?))
            }
            _ => Err(self.malformed(&format!("takes {} operands", count + 1))),
        }
    }

    /// Decodes the usual form of instruction, which computes one result from `count` sources.
    pub(super) fn compute(
        &self,
        count: usize,
        ty: Type,
        compute: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) -> Decoded {
        self.compute_boxed(count, ty, lanewise(compute))
    }

    /// The part of [`compute`](Self::compute) that is not generic, so that it is compiled only
    /// once.
    fn compute_boxed(&self, count: usize, ty: Type, compute: LaneFn) -> Decoded {
        let (result, sources) = self.split(count, ty)?;
        Ok(Operation::Compute { sources, results: vec![(self.register(result)?, compute)] })
    }
}

impl Operand<'_> {
    /// Returns the elements of a vector. Any other operand counts as its own single element.
    pub(super) fn elements(&self) -> &[Self] {
        if let Self::Vector(elements) = self { elements } else { std::slice::from_ref(self) }
    }
}
