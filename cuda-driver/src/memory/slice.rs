//! The type that all buffers and views dereference to.

use std::any::type_name;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::{fmt, ptr};

use bytemuck::Pod;
use cuda_sys::{Error, ErrorKind, Result};

use super::allocation::AllocationRef;
use super::kind::MemoryKind;
use super::uses::Use;
use crate::base::invalid;
use crate::device::Device;
use crate::ordering::Access;

/// A range of elements in one allocation, aligned for `T`. The lifetime of `memory` is erased, so
/// whoever holds a span has to keep that allocation alive.
#[derive(Clone, Copy)]
pub(crate) struct Span<T> {
    pub(crate) memory: AllocationRef<'static>,
    pub(crate) address: u64,
    pub(crate) len: usize,
    /// Whether every use of these elements by a stream is [disjoint](Access).
    is_disjoint: bool,
    element: PhantomData<T>,
}

impl<T: Pod> Span<T> {
    #[inline]
    pub(crate) fn new(memory: AllocationRef<'static>, address: u64, len: usize) -> Self {
        Self { memory, address, len, is_disjoint: false, element: PhantomData }
    }

    #[inline]
    pub(crate) fn as_slice(&self) -> &DeviceSlice<T> {
        // SAFETY: a `DeviceSlice` is `repr(C)`, and is a `Span` followed by an empty tail.
        unsafe { &*(ptr::slice_from_raw_parts(self, 0) as *const DeviceSlice<T>) }
    }

    #[inline]
    pub(crate) fn as_slice_mut(&mut self) -> &mut DeviceSlice<T> {
        // SAFETY: the layouts match as in `as_slice`, and `self` is borrowed uniquely.
        unsafe { &mut *(ptr::slice_from_raw_parts_mut(self, 0) as *mut DeviceSlice<T>) }
    }

    pub(crate) fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        // The bounds are widened so that adding 1 cannot overflow.
        let start = match range.start_bound() {
            Bound::Included(&start) => start as u128,
            Bound::Excluded(&start) => start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => self.len as u128,
        };
        if start > end || end > self.len as u128 {
            let message = format!("{start}..{end} is not a valid range in {} elements", self.len);
            return Err(invalid(message));
        }
        let address = self.address + start as u64 * size_of::<T>() as u64;
        Ok(Self { address, len: (end - start) as usize, ..self })
    }

    pub(crate) fn disjoint(self) -> Self {
        Self { is_disjoint: true, ..self }
    }

    pub(crate) fn split_at(self, mid: usize) -> Result<(Self, Self)> {
        Ok((self.slice(..mid)?, self.slice(mid..)?))
    }

    pub(crate) fn cast<U: Pod>(self) -> Result<Span<U>> {
        let Self { memory, address, is_disjoint, .. } = self;
        let bytes = self.as_slice().byte_len();
        let name = type_name::<U>();
        let size = size_of::<U>();
        let align = align_of::<U>();
        if bytes.checked_rem(size) != Some(0) {
            let message =
                format!("{bytes} bytes are not a whole number of `{name}`, whose size is {size}");
            return Err(Error::new(ErrorKind::TypeMismatch, message));
        }
        if !address.is_multiple_of(align as u64) {
            let message = format!(
                "address {address:#x} is not aligned to the {align} bytes that `{name}` needs"
            );
            return Err(Error::new(ErrorKind::TypeMismatch, message));
        }
        Ok(Span { memory, address, len: bytes / size, is_disjoint, element: PhantomData })
    }
}

/// A slice of elements that streams can use. Every buffer and view dereferences to it, as `Vec<T>`
/// does to `[T]`.
///
/// Work that takes a `&DeviceSlice` reads it, and work that takes a `&mut DeviceSlice` writes it.
/// Streams are ordered by whole allocations, so writes to two parts of one allocation do not run at
/// the same time, unless you [promise](crate::SharedSlice::assume_disjoint) that they may.
#[repr(C)]
pub struct DeviceSlice<T> {
    pub(crate) span: Span<T>,
    /// Makes the type unsized, so that `mem::swap` cannot separate a span from the handle that
    /// keeps its allocation alive.
    tail: [()],
}

impl<T: Pod> DeviceSlice<T> {
    /// Returns the number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.span.len
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.span.len == 0
    }

    /// Returns the size in bytes.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.span.len * size_of::<T>()
    }

    /// Returns the device address of the first element, for raw calls and for tables of pointers.
    /// Work that uses the address is not tracked unless it declares the use, as with
    /// [`Launch::reads`](crate::Launch::reads).
    #[inline]
    #[doc(alias = "cuMemHostGetDevicePointer")]
    #[doc(alias = "cudaHostGetDevicePointer")]
    pub fn address(&self) -> u64 {
        self.span.address
    }

    /// Returns the device that holds the memory, or `None` if it is not device memory.
    pub fn device(&self) -> Option<&Device> {
        self.span.memory.home()
    }

    /// Returns the kind of the memory, which says whether the host can access it.
    pub fn kind(&self) -> MemoryKind {
        self.span.memory.kind()
    }

    /// Whether kernels and fills on `device` can use the memory. Copies work even if they cannot.
    pub fn is_reachable_from(&self, device: &Device) -> bool {
        self.span.memory.is_reachable_from(device)
    }

    /// Returns a reference to the stored address, because a launch takes a pointer to each
    /// argument.
    #[inline]
    pub(crate) fn address_ref(&self) -> &u64 {
        &self.span.address
    }

    /// Returns the device addresses of all the elements' bytes.
    pub(crate) fn addresses(&self) -> Range<u64> {
        self.address()..self.address() + self.byte_len() as u64
    }

    /// Returns the use by a stream's operation that reads or writes the elements.
    #[inline]
    pub(crate) fn used(&self, access: Access) -> Use<'_> {
        self.used_exactly(Access::new(access.is_write(), self.span.is_disjoint))
    }

    /// As [`used`](Self::used), but ignores any promise of disjoint work. The host's uses need
    /// this, because no promise covers them.
    #[inline]
    pub(crate) fn used_exactly(&self, access: Access) -> Use<'_> {
        Use { memory: self.span.memory, access }
    }
}

/// Implements `Deref`, `DerefMut` and `Debug` for a buffer type, by forwarding to a field that
/// dereferences to a [`DeviceSlice`].
#[doc(hidden)]
#[macro_export]
macro_rules! deref_to_slice {
    ($buffer:ident.$field:tt) => {
        impl<T: $crate::Pod> ::std::ops::Deref for $buffer<T> {
            type Target = $crate::DeviceSlice<T>;
            #[inline]
            fn deref(&self) -> &Self::Target {
                &self.$field
            }
        }

        impl<T: $crate::Pod> ::std::ops::DerefMut for $buffer<T> {
            #[inline]
            fn deref_mut(&mut self) -> &mut Self::Target {
                &mut self.$field
            }
        }

        impl<T: $crate::Pod> ::std::fmt::Debug for $buffer<T> {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                (**self).fmt(f)
            }
        }
    };
}

impl<T: Pod> fmt::Debug for DeviceSlice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}; {}] at {:#x} ", type_name::<T>(), self.len(), self.address())?;
        match self.device() {
            Some(device) => write!(f, "on {device:?}"),
            None => write!(f, "in {}", self.kind()),
        }
    }
}

/// Returns the use of `memory` by an operation that has this `access` to it.
#[inline]
pub fn use_of<T: Pod>(memory: &DeviceSlice<T>, access: Access) -> Use<'_> {
    memory.used(access)
}
