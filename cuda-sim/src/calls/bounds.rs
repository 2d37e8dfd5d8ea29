//! The call through which the library says what memory a launch may access. It is not part of the
//! driver API, so it is not logged, cannot be made to fail, and runs no queued work.

use std::cell::RefCell;
use std::ffi::c_void;

use cuda_sys::driver::CUfunction;
use cuda_sys::ext::bounds::{DescribeLaunch, Span};

use super::arguments::{array, copy_parameters};
use super::functions::kernel;
use crate::process::Locked;
use crate::sync::lock;
use crate::table::Handle;

struct Description {
    function: Handle,
    parameters: Vec<u8>,
    spans: Vec<Span>,
}

thread_local! {
    static NEXT_LAUNCH: RefCell<Option<Description>> = const { RefCell::new(None) };
}

pub(super) const DESCRIBE_LAUNCH: DescribeLaunch = cudaCoreDescribeLaunch_v1;

/// Ignores a description that is invalid, because the launch itself will be rejected.
#[unsafe(no_mangle)]
unsafe extern "C" fn cudaCoreDescribeLaunch_v1(
    function: CUfunction,
    arguments: *const *const c_void,
    spans: *const Span,
    count: usize,
    is_for_graph: bool,
) {
    let world = &mut *Locked::new();
    let function = function.addr();
    let Ok(kernel) = kernel(world, function) else { return };
    // SAFETY: the caller passes the kernel's arguments, and `count` spans.
    let (parameters, spans) =
        unsafe { (copy_parameters(kernel, arguments.cast_mut().cast()), array(spans, count)) };
    let (Ok(parameters), Ok(spans)) = (parameters, spans) else { return };
    if is_for_graph {
        lock(&world.functions[function].graph_spans).add(&parameters, spans);
    } else {
        let description = Description { function, parameters, spans: spans.into() };
        // A thread that is ending has lost its locals, and its launches go unchecked.
        let _ = NEXT_LAUNCH.try_with(|next| next.replace(Some(description)));
    }
}

/// Returns the memory of the launch that this thread is making, or none if it has not described it.
pub(super) fn take_spans(function: Handle, parameters: &[u8]) -> Vec<Span> {
    match NEXT_LAUNCH.try_with(RefCell::take) {
        Ok(Some(next)) if next.function == function && next.parameters == parameters => next.spans,
        _ => Vec::new(),
    }
}
