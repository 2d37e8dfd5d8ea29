//! Moves values between registers and bytes.

use crate::ptx::program::{Lanes, WARP_SIZE};
use crate::ptx::types::{Kind, Type};

/// The most bytes that one lane accesses at once.
pub(super) const MAX_ACCESS_SIZE: usize = 32;

/// The bytes of a warp's access: those of lane 0, then those of lane 1, and so on.
pub(super) type WarpBytes = [u8; WARP_SIZE * MAX_ACCESS_SIZE];

/// Evaluates `$body` with `$N` as a constant that equals `$size`, which is the size of an access.
/// Copies and comparisons of a constant size need no calls.
macro_rules! with_size {
    ($size:expr, $N:ident => $body:expr) => {
        with_size!($size, $N => $body; 1 2 4 8 16 32)
    };
    ($size:expr, $N:ident => $body:expr; $($value:literal)*) => {
        match $size {
            $($value => {
                const $N: usize = $value;
                $body
            })*
            _ => unreachable!("the size of an access is a power of two"),
        }
    };
}

/// Reads a little-endian value of up to 8 bytes. The usual sizes have their own cases, which avoid
/// a call of `memcpy`.
#[inline]
pub(super) fn load(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)),
    }
}

/// Writes the low bytes of `value`, as the reverse of [`load`].
#[inline]
pub(super) fn store(bytes: &mut [u8], value: u64) {
    let value = value.to_le_bytes();
    match bytes.len() {
        4 => bytes.copy_from_slice(&value[..4]),
        8 => bytes.copy_from_slice(&value),
        _ => bytes.iter_mut().zip(value).for_each(|(byte, value)| *byte = value),
    }
}

/// Fills `to` with copies of `value`.
#[inline]
pub(super) fn repeat(to: &mut [u8], value: &[u8]) {
    with_size!(value.len(), N => to.as_chunks_mut::<N>().0.fill(value.as_chunks().0[0]));
}

/// Writes values of `size` bytes in turn: one after another, or all to the same place if `to` has
/// room for only one. Returns a mask of those that changed the bytes.
#[inline]
pub(super) fn overwrite(to: &mut [u8], values: &[u8], size: usize) -> u32 {
    with_size!(size, N => {
        let to = to.as_chunks_mut::<N>().0;
        let step = usize::from(to.len() > 1);
        let mut changed = 0;
        for (index, value) in values.as_chunks::<N>().0.iter().enumerate() {
            changed |= u32::from(to[index * step] != *value) << index;
            to[index * step] = *value;
        }
        changed
    })
}

/// Returns a mask of the 4-byte words that are the same in `a` and `b`. There are at most 64.
#[inline]
pub(super) fn equal_words(a: &[u8], b: &[u8]) -> u64 {
    let pairs = a.as_chunks::<4>().0.iter().zip(b.as_chunks::<4>().0);
    pairs.rev().fold(0, |mask, (a, b)| mask << 1 | u64::from(a == b))
}

/// Extracts the element with this `index` from each lane's vector of `size` bytes.
#[inline]
pub(super) fn unpack(data: &WarpBytes, size: usize, element: Type, index: usize) -> Lanes {
    let mut values: Lanes = with_size!(element.size(), N => {
        let elements = data.as_chunks::<N>().0;
        if size == N {
            std::array::from_fn(|lane| load(&elements[lane]))
        } else {
            std::array::from_fn(|lane| load(&elements[lane * (size / N) + index]))
        }
    }; 1 2 4 8);
    if element.kind == Kind::Signed {
        values = values.map(|value| element.extend(value) as u64);
    }
    values
}

/// The reverse of [`unpack`].
#[inline]
pub(super) fn pack(data: &mut WarpBytes, size: usize, element: Type, index: usize, values: &Lanes) {
    with_size!(element.size(), N => {
        let elements = data.as_chunks_mut::<N>().0;
        if size == N {
            elements.iter_mut().zip(values).for_each(|(bytes, &value)| store(bytes, value));
        } else {
            for (lane, &value) in values.iter().enumerate() {
                store(&mut elements[lane * (size / N) + index], value);
            }
        }
    }; 1 2 4 8);
}
