//! Telling a driver that checks memory accesses which bytes a launch may access.

use std::ops::Range;

use cuda_sys::ext::bounds::Span;

use super::args::Args;
use super::config::Launch;
use super::function::Function;
use crate::base::process;

/// Gives the driver the bounds of the slices among `args`, and of those that `launch` declares.
/// `args` must have been checked against the function's parameters.
#[cold]
pub(super) fn describe_bounds<S, A: Args<S>>(
    function: &Function,
    launch: &Launch,
    args: &mut A,
    is_for_graph: bool,
) {
    let Some(describe) = process::DESCRIBE_LAUNCH.get().filter(|_| process::is_allowed()) else {
        return;
    };
    let tell = |args: &mut A, parameter, Range { start, end }| {
        let span = Span { parameter, start, end };
        // SAFETY: `function` keeps the kernel loaded, and there is a value for each parameter.
        args.marshal(function.module_use(), |params, _| unsafe {
            describe(function.raw.get(), params.as_ptr(), span, is_for_graph);
        });
    };
    for parameter in 0..function.parameters.sizes.len() {
        if let Some(bounds) = args.bounds(parameter) {
            tell(args, parameter, bounds);
        }
    }
    for bounds in launch.declared.iter().filter_map(|declared| declared.bounds.clone()) {
        tell(args, Span::DECLARED, bounds);
    }
}
