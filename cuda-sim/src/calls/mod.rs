//! The driver's C functions. Each file has those of one topic, and `symbols` lists them all.

/// Defines C functions. Each body has the locked world as `$world`, and runs inside `unsafe`: it
/// may rely on what `cuda.h` requires of the arguments.
macro_rules! exports {
    ($world:ident; $($name:ident($($parameter:ident: $type:ty),* $(,)?) => $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub(super) unsafe extern "C" fn $name($($parameter: $type),*) -> super::CUresult {
            const _: cuda_sys::driver::$name = $name;
            #[allow(unused_unsafe, unused_variables)]
            // SAFETY: the caller meets the C function's requirements.
            super::enter(stringify!($name), |$world| unsafe { $body })
        }
    )*};
}

mod captures;
mod compound_copies;
mod contexts;
mod copies;
mod devices;
mod events;
mod executables;
mod functions;
mod graphs;
mod launches;
mod managed;
mod memory;
mod modules;
mod nodes;
mod partitions;
mod pointers;
mod pools;
mod shared_events;
mod sharing;
mod streams;
mod symbols;
mod values;
mod virtual_memory;

use std::ptr::{self, NonNull};
use std::slice;

use cuda_sys::driver::CUresult;

pub(crate) use self::symbols::{symbol, symbols_of};
use crate::ReportKind;
use crate::process::{self, Locked};
use crate::report::{Failure, INVALID_VALUE, Status};
use crate::world::Handle;

/// What every call does around its `body`.
fn enter(name: &'static str, body: impl FnOnce(&mut Locked) -> Status) -> CUresult {
    if process::is_forked() {
        return CUresult::CUDA_ERROR_NOT_INITIALIZED;
    }
    let mut world = Locked::new();
    let Err(failure) = admit(&mut world, name).and_then(|()| body(&mut world)) else {
        return CUresult::CUDA_SUCCESS;
    };
    let code = failure.code;
    world.blame(name, failure);
    code
}

fn admit(world: &mut Locked, name: &'static str) -> Status {
    if world.has_exited {
        return Err(CUresult::CUDA_ERROR_DEINITIALIZED.into());
    }
    world.calls.iter_mut().for_each(|calls| calls.push(name));
    let mut planned = None;
    world.planned.retain_mut(|plan| {
        plan.calls_left -= usize::from(plan.symbols.is_empty() || plan.symbols.contains(&name));
        planned = planned.or((plan.calls_left == 0).then_some(plan.code));
        plan.calls_left > 0
    });
    if let Some(code) = planned {
        return Err(code.into());
    }

    // A program that loads the shared library finds every symbol, so it learns here.
    if symbols::is_too_new(name, world.machine.driver_version) {
        return Err(CUresult::CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER.into());
    }
    if world.thread().is_in_callback {
        let code = CUresult::CUDA_ERROR_NOT_PERMITTED;
        return Err(Failure::new(
            code,
            ReportKind::CallInCallback,
            "is called from a host function",
        ));
    }
    let needs_nothing =
        matches!(name, "cuInit" | "cuDriverGetVersion") || name.starts_with("cuGetError");
    if !world.is_initialised && !needs_nothing {
        return Err(CUresult::CUDA_ERROR_NOT_INITIALIZED.into());
    }
    world.pass_call(name);
    Ok(())
}

/// Where the caller wants a result.
struct Out<T>(NonNull<T>);

/// # Safety
///
/// `pointer` must be null, or valid for a write while the result lives.
unsafe fn out<T>(pointer: *mut T) -> Status<Out<T>> {
    Ok(Out(NonNull::new(pointer).ok_or(INVALID_VALUE)?))
}

/// Writes a result that the caller may decline with a null pointer.
///
/// # Safety
///
/// As [`out`].
unsafe fn offer<T>(pointer: *mut T, value: T) -> Status {
    // SAFETY: the caller vouches for it.
    unsafe { out(pointer) }.map_or(Ok(()), |to| to.set(value))
}

impl<T> Out<T> {
    fn set(self, value: T) -> Status {
        // SAFETY: `out` was promised that.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }
}

impl<T> Out<*mut T> {
    fn set_handle(self, handle: Handle) -> Status {
        self.set(ptr::without_provenance_mut(handle))
    }
}

/// # Safety
///
/// `first` must be null, or valid for reads of `len` elements for `'a`.
unsafe fn array<'a, T>(first: *const T, len: usize) -> Status<&'a [T]> {
    match (first.is_null(), len) {
        (_, 0) => Ok(&[]),
        (true, _) => Err(INVALID_VALUE.into()),
        // SAFETY: the caller vouches for it.
        (false, _) => Ok(unsafe { slice::from_raw_parts(first, len) }),
    }
}

/// Writes as much of `text` as fits before a NUL.
///
/// # Safety
///
/// `buffer` must be null, or valid for writes of `room` bytes.
unsafe fn write_text(text: &str, buffer: *mut u8, room: usize) -> Status {
    crate::report::ensure(!buffer.is_null() && room > 0)?;
    let len = text.len().min(room - 1);
    // SAFETY: there is room for `len` bytes and one more.
    unsafe {
        buffer.copy_from(text.as_ptr(), len);
        buffer.add(len).write(0);
    }
    Ok(())
}

/// Fails for `flags` beyond the `valid` ones, or beyond those that are `modelled`.
fn check_flags(flags: impl Into<u64>, valid: u64, modelled: u64) -> Status {
    let flags = flags.into();
    crate::report::ensure(flags & !valid == 0)?;
    match flags & !modelled {
        0 => Ok(()),
        other => Err(Failure::not_modelled(&format!("is given the flags {other:#x}, which are"))),
    }
}
