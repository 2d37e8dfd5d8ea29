//! The call through which the library says what memory a launch may access. It is not part of the
//! driver API, so it is not logged, cannot be made to fail, and runs no queued work.

use std::cell::RefCell;
use std::ffi::c_void;

use cuda_sys::driver::CUfunction;
use cuda_sys::ext::bounds::{DescribeLaunch, Span};

use super::arguments::copy_parameters;
use super::functions::kernel;
use crate::process::Locked;
use crate::sync::lock;
use crate::table::Handle;

/// The memory that has been described so far for one launch on a stream.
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
    span: Span,
    is_for_graph: bool,
) {
    let world = &mut *Locked::new();
    let function = function.addr();
    let Ok(kernel) = kernel(world, function) else { return };
    // SAFETY: the caller passes the kernel's arguments.
    let parameters = unsafe { copy_parameters(kernel, arguments.cast_mut().cast()) };
    let Ok(parameters) = parameters else { return };
    if is_for_graph {
        let mut known = lock(&world.functions[function].graph_spans);
        known.add(&parameters, span, |address| world.space.find(address).is_some());
    } else {
        let mut spans = take_spans(function, &parameters);
        // An earlier launch with the same arguments may have been described and never made.
        if !spans.contains(&span) {
            spans.push(span);
        }
        // A thread that is ending has lost its locals, and its launches go unchecked.
        let _ = NEXT_LAUNCH
            .try_with(|next| next.replace(Some(Description { function, parameters, spans })));
    }
}

/// Returns the memory of the launch that this thread is making, or none if it has not described it.
pub(super) fn take_spans(function: Handle, parameters: &[u8]) -> Vec<Span> {
    match NEXT_LAUNCH.try_with(RefCell::take) {
        Ok(Some(next)) if next.function == function && next.parameters == parameters => next.spans,
        _ => Vec::new(),
    }
}
