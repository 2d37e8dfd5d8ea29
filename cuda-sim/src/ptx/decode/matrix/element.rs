//! The types of a matrix's elements.

use crate::ptx::decode::small_floats::{Fp8, TF32_MASK};
use crate::ptx::float::Format;
use crate::ptx::types::{Kind, Type};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Element {
    Float(Format),
    /// An f32 whose lowest 13 bits are ignored.
    Tf32,
    Fp8(Fp8),
    /// An integer of 1, 4, 8 or 32 bits.
    Integer(Type),
}

pub(super) const F16: Element = Element::Float(Format::Half);
pub(super) const BF16: Element = Element::Float(Format::BFloat);
pub(super) const F32: Element = Element::Float(Format::Single);
pub(super) const F64: Element = Element::Float(Format::Double);
pub(super) const S32: Element = Element::Integer(Type::S32);

impl Element {
    pub(super) fn named(name: &str) -> Option<Self> {
        let integer = |kind, bits| Self::Integer(Type { kind, bits });
        Some(match name {
            "f16" => F16,
            "bf16" => BF16,
            "f32" => F32,
            "f64" => F64,
            "tf32" => Self::Tf32,
            "b1" => integer(Kind::Unsigned, 1),
            "u4" => integer(Kind::Unsigned, 4),
            "s4" => integer(Kind::Signed, 4),
            "u8" | "s8" | "s32" => Self::Integer(Type::named(name)?),
            _ => Self::Fp8(Fp8::named(name)?),
        })
    }

    pub(super) fn bits(self) -> usize {
        match self {
            Self::Float(format) => format.bits() as usize,
            Self::Tf32 => 32,
            Self::Fp8(_) => 8,
            Self::Integer(ty) => ty.bits as usize,
        }
    }

    /// The type of the registers that hold such elements.
    pub(super) fn register_type(self) -> Type {
        match self {
            Self::Float(format @ (Format::Single | Format::Double)) => {
                Type { kind: Kind::Float(format), bits: format.bits() }
            }
            _ => Type::U32,
        }
    }

    /// The number of elements that one register holds.
    pub(super) fn per_register(self) -> usize {
        self.register_type().bits as usize / self.bits()
    }

    /// Returns the value of the element in the low end of `bits`, which an `f64` holds exactly.
    pub(super) fn value(self, bits: u64) -> f64 {
        match self {
            Self::Float(format) => format.widen(bits),
            Self::Tf32 => Format::Single.widen(bits & TF32_MASK),
            Self::Fp8(format) => format.widen(bits),
            Self::Integer(ty) => ty.extend(bits) as i64 as f64,
        }
    }
}
