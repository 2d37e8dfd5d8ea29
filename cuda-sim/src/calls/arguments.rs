//! Reads the arguments of a call, and writes its results. A null pointer where a value is required
//! gives `CUDA_ERROR_INVALID_VALUE`.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{self, NonNull};
use std::slice;

use crate::os;
use crate::ptx::Kernel;
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::table::Handle;

/// The place where the caller wants a result.
pub(super) struct Output<T>(NonNull<T>);

impl<T> Output<T> {
    /// Writes the result. This cannot fail, and returns a `Status` so that it can end a call's
    /// body.
    pub(super) fn set(self, value: T) -> Status {
        // SAFETY: the caller of `output` guaranteed that the pointer is valid for a write.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }
}

impl<T> Output<*mut T> {
    pub(super) fn set_handle(self, handle: Handle) -> Status {
        self.set(ptr::without_provenance_mut(handle))
    }
}

/// Checks the pointer for a required result.
///
/// # Safety
///
/// `pointer` must be null, or valid for a write for as long as the [`Output`] lives.
pub(super) unsafe fn output<T>(pointer: *mut T) -> Status<Output<T>> {
    Ok(Output(NonNull::new(pointer).ok_or(INVALID_VALUE)?))
}

/// Writes a result, unless the caller has declined it with a null pointer.
///
/// # Safety
///
/// `pointer` must be null, or valid for a write.
pub(super) unsafe fn write_optional<T>(pointer: *mut T, value: T) {
    if !pointer.is_null() {
        // SAFETY: the pointer is not null, so it is valid for a write.
        unsafe { pointer.write_unaligned(value) };
    }
}

/// Borrows an argument that is passed by pointer.
///
/// # Safety
///
/// `pointer` must be null, or valid for reads for `'a`.
pub(super) unsafe fn input<'a, T>(pointer: *const T) -> Status<&'a T> {
    // SAFETY: the pointer is null or valid for reads.
    Ok(unsafe { pointer.as_ref() }.ok_or(INVALID_VALUE)?)
}

/// Borrows an array argument. An empty array may be null.
///
/// # Safety
///
/// `start` must be null, or valid for reads of `len` elements for `'a`.
pub(super) unsafe fn array<'a, T>(start: *const T, len: usize) -> Status<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    ensure(!start.is_null())?;
    // SAFETY: the pointer is not null, so it is valid for `len` elements.
    Ok(unsafe { slice::from_raw_parts(start, len) })
}

/// Writes `text` as a C string, and cuts it short if it does not fit.
///
/// # Safety
///
/// `buffer` must be null, or valid for writes of `capacity` bytes.
pub(super) unsafe fn write_text(text: &str, buffer: *mut u8, capacity: usize) -> Status {
    ensure(!buffer.is_null() && capacity > 0)?;
    let len = text.len().min(capacity - 1);
    // SAFETY: the buffer has room for `len` bytes and the NUL.
    unsafe {
        buffer.copy_from(text.as_ptr(), len);
        buffer.add(len).write(0);
    }
    Ok(())
}

/// Fails if `flags` has a bit outside the `valid` ones, or outside those that are `modelled`.
pub(super) fn check_flags(flags: impl Into<u64>, valid: u64, modelled: u64) -> Status {
    let flags = flags.into();
    ensure(flags & !valid == 0)?;
    match flags & !modelled {
        0 => Ok(()),
        other => Err(Failure::not_modelled(format!("the flags {other:#x}"))),
    }
}

/// Borrows a string argument.
///
/// # Safety
///
/// `start` must be null or point to a C string.
pub(super) unsafe fn c_string<'a>(start: *const c_char) -> Status<&'a CStr> {
    ensure(!start.is_null())?;
    // SAFETY: the pointer is not null, so it points to a C string.
    Ok(unsafe { CStr::from_ptr(start) })
}

/// Writes as many of `handles` as fit into an array.
///
/// # Safety
///
/// `start` must be null, or valid for writes of `capacity` handles.
pub(super) unsafe fn write_handles<T>(
    handles: &[Handle],
    start: *mut *mut T,
    capacity: u32,
) -> Status {
    ensure(!start.is_null())?;
    for (index, &handle) in handles.iter().take(capacity as usize).enumerate() {
        // SAFETY: the index is less than the array's capacity.
        unsafe { output(start.add(index)) }?.set_handle(handle)?;
    }
    Ok(())
}

/// Copies the values of a launch's parameters into one buffer.
///
/// # Safety
///
/// `pointers` must be null, or have an entry for each of the kernel's parameters. Each entry must
/// be null or point to a value of that parameter's size.
pub(super) unsafe fn copy_parameters(
    kernel: &Kernel,
    pointers: *mut *mut c_void,
) -> Status<Vec<u8>> {
    let mut bytes = vec![0; kernel.parameters.last().map_or(0, |last| last.end)];
    // SAFETY: the array is null or has an entry for each parameter.
    let pointers = unsafe { array(pointers, kernel.parameters.len()) }?;
    for (range, &value) in kernel.parameters.iter().zip(pointers) {
        ensure(!value.is_null())?;
        // SAFETY: the entry is not null, so it points to a value of this size.
        unsafe { os::copy_c_value(value, &mut bytes[range.clone()]) };
    }
    Ok(bytes)
}
