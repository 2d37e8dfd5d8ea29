//! Closures that return the user's own type of error.

use cuda_core::{Arena, Buffer, Conditional, Error, ErrorKind, Graph, Steps, Stream, Task};

use crate::fixture::*;

#[derive(Debug, PartialEq)]
enum EngineError {
    Cancelled,
    Cuda(ErrorKind),
}

impl From<Error> for EngineError {
    fn from(error: Error) -> Self {
        Self::Cuda(error.kind())
    }
}

/// Adds 1 to `x`, and then fails if `is_cancelled`.
fn work(stream: &Stream, x: &mut Buffer<u32>, is_cancelled: bool) -> Result<(), EngineError> {
    add(stream, x, 1)?;
    if is_cancelled { Err(EngineError::Cancelled) } else { Ok(()) }
}

#[test]
fn a_step_that_returns_its_own_error_runs_nothing() -> Result<(), EngineError> {
    let [stream] = streams();
    let mut x = Buffer::zeros(&stream, 1)?;
    let mut steps = Steps::new(&device());
    assert_eq!(steps.try_run(&stream, |s| work(s, &mut x, true)), Err(EngineError::Cancelled));
    steps.try_run(&stream, |s| work(s, &mut x, false))?;
    assert_eq!(x.to_vec(&stream)?, [1]);

    let refused = steps.try_run(&device().legacy_stream()?, |s| work(s, &mut x, false));
    assert_eq!(refused, Err(EngineError::Cuda(ErrorKind::Capture)));
    Ok(())
}

#[test]
fn an_error_in_a_conditionals_body_comes_out_of_the_capture() -> Result<(), EngineError> {
    let [stream] = streams();
    let mut x = Buffer::zeros(&stream, 1)?;
    let conditional = Conditional::when(&Buffer::from_slice(&stream, &[1u32])?)?;
    let mut step = |stream: &Stream, is_cancelled| {
        conditional.try_capture(stream, |body, _| work(body, &mut x, is_cancelled))
    };
    let cancelled = Graph::try_capture_in(&stream, &Arena::new(&device()), |s| step(s, true));
    assert_eq!(cancelled.err(), Some(EngineError::Cancelled));
    let (graph, ()) = Graph::try_capture(&stream, |s| step(s, false))?;
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(x.to_vec(&stream)?, [1]);
    Ok(())
}

#[test]
fn an_explicit_conditional_is_removed_after_its_bodys_own_error() -> Result<(), EngineError> {
    let [stream] = streams();
    let mut x = Buffer::<u32>::zeros(&stream, 1)?;
    let conditional = Conditional::when(&Buffer::from_slice(&stream, &[1u32])?)?;
    let mut graph = Graph::new(&device())?;
    let added = graph.try_add_conditional(&conditional, &[], |graph, _| {
        graph.add(Task::fill(&mut x, 1)?, &[])?;
        Err(EngineError::Cancelled)
    });
    assert_eq!(added.err(), Some(EngineError::Cancelled));
    assert!(graph.nodes()?.is_empty());
    Ok(())
}
