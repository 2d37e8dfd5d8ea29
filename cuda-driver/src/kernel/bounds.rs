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
pub(super) fn describe_bounds<S>(
    function: &Function,
    launch: &Launch,
    args: &mut impl Args<S>,
    is_for_graph: bool,
) {
    let Some(describe) = process::DESCRIBE_LAUNCH.get().filter(|_| process::is_allowed()) else {
        return;
    };
    let spans = spans(args.bounds(), launch);
    let raw = function.raw.get();
    // SAFETY: `function` keeps the kernel loaded, and there is a value for each of its parameters.
    args.marshal(function.module_use(), |params, _| unsafe {
        describe(raw, params.as_ptr(), spans.as_ptr(), spans.len(), is_for_graph);
    });
}

fn spans(of_arguments: Vec<Option<Range<u64>>>, launch: &Launch) -> Vec<Span> {
    let declared = launch.declared.iter().map(|it| (Span::DECLARED, it.bounds.clone()));
    let span = |(parameter, bounds): (usize, Option<Range<u64>>)| {
        bounds.map(|Range { start, end }| Span { parameter, start, end })
    };
    of_arguments.into_iter().enumerate().chain(declared).filter_map(span).collect()
}
