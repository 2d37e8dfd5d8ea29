//! The element types of tensors, and the Rust types that correspond to them.

use std::fmt;

use cuda_driver::Pod;
use cuda_driver::ext::base::ensure;
use cuda_sys::{Error, ErrorKind, Result};
use dlpack_ffi::DLDataTypeCode as Code;

/// The type of a tensor's elements, as DLPack describes it. An element is always a whole number
/// of bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[doc(alias = "DLDataType", alias = "dtype")]
pub struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

/// A Rust type that corresponds to a [`DataType`] of the same size. You can implement it for a type
/// of your own, such as a complex number.
pub trait Element: Pod {
    /// The data type of tensors with these elements.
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
#[cfg(feature = "fp8")]
elements! {
    kDLFloat8_e4m3fn: float8::F8E4M3;
    kDLFloat8_e5m2: float8::F8E5M2;
}

impl DataType {
    /// A boolean, stored as one byte that is 0 or 1. Access such elements through
    /// [`bytes`](super::Tensor::bytes).
    pub const BOOL: Self = Self::scalar(Code::kDLBool, 8);

    const fn scalar(code: Code, bits: u8) -> Self {
        Self { code: code.0 as u8, bits, lanes: 1 }
    }

    /// The type whose elements are vectors of `lanes` values, each with `bits` bits. `code` is the
    /// `DLDataTypeCode` of the values, and may be one that is newer than this library.
    ///
    /// Returns `None` unless an element is one or more whole bytes.
    pub const fn new(code: u8, bits: u8, lanes: u16) -> Option<Self> {
        let total_bits = bits as usize * lanes as usize;
        if total_bits == 0 || !total_bits.is_multiple_of(8) {
            return None;
        }
        Some(Self { code, bits, lanes })
    }

    pub(super) fn from_raw(raw: dlpack_ffi::DLDataType) -> Result<Self> {
        let dlpack_ffi::DLDataType { code, bits, lanes } = raw;
        ensure(bits > 0 && lanes > 0, || {
            format!("its elements have {lanes} lanes of {bits} bits")
        })?;
        Self::new(code, bits, lanes).ok_or_else(|| {
            let message = format!("its elements of {lanes} times {bits} bits are not whole bytes");
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    pub(super) fn to_raw(self) -> dlpack_ffi::DLDataType {
        dlpack_ffi::DLDataType { code: self.code, bits: self.bits, lanes: self.lanes }
    }

    /// The `DLDataTypeCode`, which says whether the values are integers, floats and so on.
    pub fn code(self) -> u8 {
        self.code
    }

    /// The number of bits in each value of an element.
    pub fn bits(self) -> u8 {
        self.bits
    }

    /// How many values one element has, which is usually 1.
    pub fn lanes(self) -> u16 {
        self.lanes
    }

    /// The size of one element in bytes.
    pub fn size(self) -> usize {
        usize::from(self.bits) * usize::from(self.lanes) / 8
    }

    /// The alignment in bytes that an element needs, which is that of one real number in it.
    pub(super) fn alignment(self) -> u64 {
        let parts = if Code(self.code.into()) == Code::kDLComplex { 2 } else { 1 };
        let bytes = (self.bits / parts / 8).max(1);
        // The largest power of two that divides the size.
        1 << bytes.trailing_zeros()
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
            Code::kDLFloat8_e4m3fn => write!(f, "f8e4m3"),
            Code::kDLFloat8_e5m2 => write!(f, "f8e5m2"),
            Code::kDLComplex => write!(f, "complex{bits}"),
            Code::kDLBool if bits == 8 => write!(f, "bool"),
            _ => write!(f, "(type {code} of {bits} bits)"),
        }?;
        if lanes == 1 { Ok(()) } else { write!(f, "x{lanes}") }
    }
}
