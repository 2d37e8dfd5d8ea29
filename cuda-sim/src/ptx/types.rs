//! PTX's scalar types.
//!
//! A register is stored as a `u64`, and the bits above the width of its type are arbitrary. So an
//! instruction for which they matter must first trim or extend the value.

use super::float::Format;
use super::lex::Literal;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Predicate,
    /// An unsigned integer, or one of the untyped `.b8` to `.b64`.
    Unsigned,
    Signed,
    /// One float, or a packed pair if the type is twice as wide as the format.
    Float(Format),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Type {
    pub(super) kind: Kind,
    pub(super) bits: u32,
}

impl Type {
    pub(super) const U32: Self = Self { kind: Kind::Unsigned, bits: 32 };
    pub(super) const S32: Self = Self { kind: Kind::Signed, bits: 32 };

    /// Returns the type with this name, which is given without its dot.
    pub(super) fn named(name: &str) -> Option<Self> {
        let (kind, bits) = match name {
            "pred" => (Kind::Predicate, 1),
            "f16" => (Kind::Float(Format::Half), 16),
            "f16x2" => (Kind::Float(Format::Half), 32),
            "bf16" => (Kind::Float(Format::BFloat), 16),
            "bf16x2" => (Kind::Float(Format::BFloat), 32),
            "f32" => (Kind::Float(Format::Single), 32),
            "f64" => (Kind::Float(Format::Double), 64),
            _ => match name.split_at_checked(1)? {
                (kind @ ("b" | "u" | "s"), bits @ ("8" | "16" | "32" | "64")) => {
                    (if kind == "s" { Kind::Signed } else { Kind::Unsigned }, bits.parse().ok()?)
                }
                _ => return None,
            },
        };
        Some(Self { kind, bits })
    }

    /// The size in bytes.
    pub(super) fn size(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    /// The floating-point format, if this is a float type.
    pub(super) fn format(self) -> Option<Format> {
        if let Kind::Float(format) = self.kind { Some(format) } else { None }
    }

    /// Whether the type packs two floats, as `.f16x2` does.
    pub(super) fn is_pair(self) -> bool {
        self.format().is_some_and(|format| format.bits() < self.bits)
    }

    /// Clears the bits above the type's width.
    #[inline]
    pub(super) fn trim(self, value: u64) -> u64 {
        value & (u64::MAX >> (64 - self.bits))
    }

    /// Reads `value` as an integer of this type, extending the sign if the type is signed.
    #[inline]
    pub(super) fn extend(self, value: u64) -> i128 {
        let unused_bits = 64 - self.bits;
        match self.kind {
            Kind::Signed => ((value << unused_bits).cast_signed() >> unused_bits).into(),
            _ => self.trim(value).into(),
        }
    }

    /// Clamps `value` to the range of the type.
    pub(super) fn saturate(self, value: i128) -> u64 {
        let (min, end) = match self.kind {
            Kind::Signed => (-1 << (self.bits - 1), 1 << (self.bits - 1)),
            _ => (0, 1 << self.bits),
        };
        value.clamp(min, end - 1) as u64
    }

    /// Returns the bits of `literal` as an operand of this type.
    pub(super) fn encode(self, literal: Literal) -> u64 {
        match (literal, self.format()) {
            (Literal::Integer(value), _) => value,
            (Literal::Single(value), Some(Format::Double)) => f64::from(value).to_bits(),
            (Literal::Single(value), _) => value.to_bits().into(),
            (Literal::Double(value), Some(Format::Single)) => (value as f32).to_bits().into(),
            (Literal::Double(value), _) => value.to_bits(),
        }
    }
}
