//! From one instruction's name, modifiers and operands to its operation.
//!
//! Each decoder takes the modifiers that it understands. One that is left over makes the
//! instruction unsupported, so none is ever ignored.

mod bits;
mod compare;
mod control;
mod convert;
mod float;
mod integer;
mod memory;
mod warp;

use std::ops::Range;

use super::Refusal;
use super::lex::Literal;
use super::program::{Lanewise, Operation, Register, Source, lanewise};
use super::types::Type;

/// Rows that every function has: one for results that are thrown away, and the carry flag.
pub(super) const SINK: Register = 0;
const CARRY: Register = 1;
pub(super) const FIRST_FREE: Register = 2;

const ZERO: Source = Source::Constant(0);

/// PTX's other instructions, to tell them from what is no PTX at all.
const UNMODELLED: &str = "alloca applypriority brkpt clusterlaunchcontrol cp createpolicy \
    discard elect getctarank istypep ldmatrix mapa mbarrier mma movmatrix \
    multimem pmevent setmaxnreg stackrestore stacksave stmatrix suld suq sured sust tcgen05 \
    tensormap tex tld4 txq vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax \
    vmax2 vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4 wgmma wmma";

pub(super) enum Operand<'a> {
    Value(Source),
    Literal(Literal),
    InFrame(Range<usize>),
    /// A label, or a mistake.
    Unknown(&'a str),
    Address(Box<Self>, u64),
    /// `{a, b}` or `a|b`.
    Vector(Vec<Self>),
    /// `(a, b)`.
    List(Vec<Self>),
}

type Decoded = Result<Operation, Refusal>;

pub(super) struct Statement<'a> {
    name: &'a str,
    /// With all its modifiers, for errors.
    spelling: String,
    modifiers: Vec<&'a str>,
    pub(super) operands: Vec<Operand<'a>>,
    line: u32,
}

impl<'a> Statement<'a> {
    pub(super) fn new(name: &'a str, modifiers: Vec<&'a str>, line: u32) -> Result<Self, Refusal> {
        let spelling = [&[name], &modifiers[..]].concat().join(".");
        let this = Self { name, spelling, modifiers, operands: Vec::new(), line };
        // Before the operands are read, since some of these have a syntax of their own.
        if UNMODELLED.split(' ').any(|known| known == name) {
            Err(this.unsupported())
        } else {
            Ok(this)
        }
    }

    pub(super) fn decode(&mut self) -> Decoded {
        let mut types = self.modifiers.iter().filter_map(|name| Type::named(name));
        let is_float = types.next().is_some_and(|first| first.format().is_some());
        let operation = match self.name {
            "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" if is_float => {
                float::decode(self)
            }
            "fma" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh"
            | "copysign" | "testp" => float::decode(self),
            "add" | "addc" | "sub" | "subc" | "mul" | "mad" | "madc" | "mul24" | "mad24"
            | "div" | "rem" | "abs" | "neg" | "min" | "max" | "sad" | "dp4a" | "dp2a" => {
                integer::decode(self)
            }
            "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "popc"
            | "clz" | "bfind" | "brev" | "bfe" | "bfi" | "szext" | "bmsk" | "fns" | "prmt" => {
                bits::decode(self)
            }
            "setp" | "set" | "selp" | "slct" => compare::decode(self),
            "mov" | "cvt" | "cvta" | "isspacep" => convert::decode(self),
            "ld" | "ldu" | "st" | "atom" | "red" | "prefetch" | "prefetchu" | "membar"
            | "fence" => memory::decode(self),
            "shfl" | "vote" | "match" | "redux" | "activemask" | "bar" | "barrier" => {
                warp::decode(self)
            }
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "nanosleep" | "griddepcontrol" => {
                control::decode(self)
            }
            _ => Err(self.malformed("is no instruction")),
        };
        match operation {
            Ok(_) if !self.modifiers.is_empty() => Err(self.unsupported()),
            operation => operation,
        }
    }

    fn unsupported(&self) -> Refusal {
        Refusal::Unsupported {
            line: self.line,
            what: format!("the instruction `{}`", self.spelling),
        }
    }

    fn malformed(&self, problem: &str) -> Refusal {
        Refusal::Malformed { line: self.line, problem: format!("`{}` {problem}", self.spelling) }
    }

    /// Takes the first modifier that `meaning` knows.
    fn take_as<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let at = self.modifiers.iter().position(|modifier| meaning(modifier).is_some())?;
        meaning(self.modifiers.remove(at))
    }

    fn take_any(&mut self, choices: &[&str]) -> Option<&'a str> {
        self.take_as(|modifier| choices.contains(&modifier).then_some(modifier))
    }

    fn take(&mut self, modifier: &str) -> bool {
        self.take_any(&[modifier]).is_some()
    }

    fn require(&mut self, choices: &[&str]) -> Result<&'a str, Refusal> {
        self.take_any(choices).ok_or_else(|| self.unsupported())
    }

    fn take_type(&mut self) -> Result<Type, Refusal> {
        self.take_as(Type::named).ok_or_else(|| self.unsupported())
    }

    fn operands<const N: usize>(&self) -> Result<&[Operand<'a>; N], Refusal> {
        self.operands[..].try_into().map_err(|_| self.malformed(&format!("takes {N} operands")))
    }

    fn misfit(&self, operand: &Operand, wanted: &str) -> Refusal {
        match operand {
            Operand::Unknown(name) => {
                self.malformed(&format!("uses `{name}`, which is not declared"))
            }
            _ => self.malformed(&format!("needs {wanted}")),
        }
    }

    fn source(&self, operand: &Operand, of: Type) -> Result<Source, Refusal> {
        match operand {
            Operand::Value(source) => Ok(*source),
            Operand::Literal(literal) => Ok(Source::Constant(of.encode(*literal))),
            Operand::InFrame(range) => Ok(Source::Frame(range.start as u64)),
            _ => Err(self.misfit(operand, "a value")),
        }
    }

    fn sources(&self, operands: &[Operand], of: Type) -> Result<Vec<Source>, Refusal> {
        operands.iter().map(|operand| self.source(operand, of)).collect()
    }

    fn register(&self, operand: &Operand) -> Result<Register, Refusal> {
        match operand {
            Operand::Value(Source::Register(row)) => Ok(*row),
            _ => Err(self.misfit(operand, "a register for its result")),
        }
    }

    /// The registers of a result that is `a` or `a|b`.
    fn pair(&self, operand: &Operand) -> Result<[Register; 2], Refusal> {
        match operand.elements() {
            [first] => Ok([self.register(first)?, SINK]),
            [first, second] => Ok([self.register(first)?, self.register(second)?]),
            _ => Err(self.malformed("has one or two results")),
        }
    }

    /// Splits the operands into a result and `count` sources, whose literals are of type `of`.
    fn split(&self, count: usize, of: Type) -> Result<(&Operand<'a>, Vec<Source>), Refusal> {
        match self.operands.split_first() {
            Some((result, sources)) if sources.len() == count => {
                Ok((result, self.sources(sources, of)?))
            }
            _ => Err(self.malformed(&format!("takes {} operands", count + 1))),
        }
    }

    /// The usual instruction: one result from `count` sources.
    fn compute(
        &self,
        count: usize,
        of: Type,
        compute: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) -> Decoded {
        self.compute_boxed(count, of, lanewise(compute))
    }

    fn compute_boxed(&self, count: usize, of: Type, compute: Lanewise) -> Decoded {
        let (result, sources) = self.split(count, of)?;
        Ok(Operation::Compute { sources, results: vec![(self.register(result)?, compute)] })
    }
}

impl Operand<'_> {
    /// A vector's elements, or else itself.
    fn elements(&self) -> &[Self] {
        if let Self::Vector(elements) = self { elements } else { std::slice::from_ref(self) }
    }
}
