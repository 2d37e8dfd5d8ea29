//! What a tensor's elements are.

use std::fmt;

use cuda_driver::ext::ensure;
use dlpack_ffi::DLDataTypeCode as Code;

use crate::{Error, ErrorKind, Pod, Result};

/// The type of a tensor's elements, as DLPack describes it. Each is a whole number of bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[doc(alias = "DLDataType", alias = "dtype")]
pub struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

/// A Rust type that stands for a [`DataType`] of its size. Implement it for one of your own, such
/// as an 8-bit float.
pub trait Element: Pod {
    /// That type.
    const TYPE: DataType;
}

macro_rules! elements {
    ($($code:ident: $($type:ty),*;)*) => {$($(
        impl Element for $type {
            const TYPE: DataType = DataType::scalar(Code::$code, 8 * size_of::<Self>() as u8);
        }
    )*)*};
}
elements! {
    kDLInt: i8, i16, i32, i64;
    kDLUInt: u8, u16, u32, u64;
    kDLFloat: f32, f64;
}
#[cfg(feature = "half")]
elements! {
    kDLFloat: half::f16;
    kDLBfloat: half::bf16;
}

impl DataType {
    /// One byte that is 0 or 1. Reach such elements through [`bytes`](super::Tensor::bytes).
    pub const BOOL: Self = Self::scalar(Code::kDLBool, 8);

    const fn scalar(code: Code, bits: u8) -> Self {
        Self { code: code.0 as u8, bits, lanes: 1 }
    }

    /// A vector of `lanes` values of `bits` each, of the kind that DLPack numbers `code`. The code
    /// may be one that is newer than this library. None unless that is one or more whole bytes.
    pub const fn new(code: u8, bits: u8, lanes: u16) -> Option<Self> {
        let all = bits as usize * lanes as usize;
        if all > 0 && all.is_multiple_of(8) { Some(Self { code, bits, lanes }) } else { None }
    }

    pub(super) fn from_raw(raw: dlpack_ffi::DLDataType) -> Result<Self> {
        let dlpack_ffi::DLDataType { code, bits, lanes } = raw;
        ensure(bits > 0 && lanes > 0, || {
            format!("its elements have {lanes} lanes of {bits} bits")
        })?;
        Self::new(code, bits, lanes).ok_or_else(|| {
            let message = format!("elements of {lanes} times {bits} bits are no whole bytes");
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    pub(super) fn to_raw(self) -> dlpack_ffi::DLDataType {
        dlpack_ffi::DLDataType { code: self.code, bits: self.bits, lanes: self.lanes }
    }

    /// Its `DLDataTypeCode`.
    pub fn code(self) -> u8 {
        self.code
    }

    /// The bits of one lane.
    pub fn bits(self) -> u8 {
        self.bits
    }

    /// How many values one element has, which is usually 1.
    pub fn lanes(self) -> u16 {
        self.lanes
    }

    /// The bytes of one element.
    pub fn size(self) -> usize {
        usize::from(self.bits) * usize::from(self.lanes) / 8
    }

    /// That of one number in it.
    pub(super) fn alignment(self) -> u64 {
        let parts = if Code(self.code.into()) == Code::kDLComplex { 2 } else { 1 };
        1 << (self.bits / parts / 8).max(1).trailing_zeros()
    }
}

impl fmt::Debug for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { code, bits, lanes } = *self;
        match Code(code.into()) {
            Code::kDLInt => write!(f, "i{bits}"),
            Code::kDLUInt => write!(f, "u{bits}"),
            Code::kDLFloat => write!(f, "f{bits}"),
            Code::kDLBfloat => write!(f, "bf{bits}"),
            Code::kDLComplex => write!(f, "complex{bits}"),
            Code::kDLBool if bits == 8 => write!(f, "bool"),
            _ => write!(f, "(type {code} of {bits} bits)"),
        }?;
        if lanes == 1 { Ok(()) } else { write!(f, "x{lanes}") }
    }
}
