//! Steps that fail or are only drawn, and the buffers that outlive them.

use cuda_core::{Error, ErrorKind, MemoryBudget, PinnedBuffer, Steps};

use super::*;
use crate::errors::assert_fails;

fn failure() -> Result<()> {
    Err(Error::out_of_memory(1))
}

/// Runs a step that slowly writes nines to a temporary.
fn slow_temporary(steps: &mut Steps, stream: &Stream) {
    let step = |s: &Stream| try_fill_after(s, &mut Buffer::uninit(s, 64)?, 9, 10 * SLOW);
    steps.run(stream, step).unwrap();
}

#[test]
fn a_failed_steps_buffer_follows_the_previous_step_on_another_stream() {
    cuda_sim::isolate(&[], || {
        let [a, b] = streams();
        let mut steps = Steps::new(&device());
        slow_temporary(&mut steps, &a);
        let mut kept = None;
        let step = |s: &Stream| {
            kept = Some(Buffer::<u32>::zeros(s, 64)?);
            failure()
        };
        steps.run(&b, step).unwrap_err();
        b.synchronize().unwrap();
        a.synchronize().unwrap();
        assert_eq!(uniform_value(&b, &kept.unwrap()), 0);
    });
}

#[test]
fn a_drawn_steps_buffer_follows_the_previous_step_when_it_is_written_elsewhere() {
    cuda_sim::isolate(&[], || {
        let [a, b] = streams();
        let mut steps = Steps::new(&device());
        slow_temporary(&mut steps, &a);
        let mut kept = None;
        steps.to_dot(&a, |s| Buffer::<u32>::uninit(s, 64).map(|it| kept = Some(it))).unwrap();
        let mut kept = kept.unwrap();
        kept.fill(&b, 5).unwrap();
        b.synchronize().unwrap();
        a.synchronize().unwrap();
        assert_eq!(uniform_value(&b, &kept), 5);
    });
}

#[test]
fn a_failed_steps_buffer_follows_the_readers_of_a_dropped_result() {
    cuda_sim::isolate(&[], || {
        let [a, reader] = streams();
        let [mut copy] = zeros(&reader);
        let mut steps = Steps::new(&device());
        let result = steps.run(&a, |s| Buffer::from_slice(s, &[7u32; 64])).unwrap();
        copy_after(&reader, &result, &mut copy, 10 * SLOW);
        drop(result);
        // Trimming frees the results that are held back, so that their bytes are reused.
        MemoryBudget::of(&device()).trim();
        let mut kept = None;
        let step = |s: &Stream| {
            kept = Some(Buffer::<u32>::zeros(s, 64)?);
            failure()
        };
        steps.run(&a, step).unwrap_err();
        a.synchronize().unwrap();
        assert_eq!(uniform_value(&reader, &copy), 7);
    });
}

#[test]
fn no_step_or_graph_can_read_values_that_were_never_computed() {
    let [a] = streams();
    let [mut copy] = zeros(&a);
    for mut steps in [Steps::new(&device()), Steps::new(&device()).parallel()] {
        let mut kept = None;
        let step = |s: &Stream| {
            try_fill_after(s, kept.insert(Buffer::uninit(s, 64)?), 3, 0)?;
            failure()
        };
        steps.run(&a, step).unwrap_err();
        let mut kept = kept.unwrap();
        let mut read_then_write =
            |s: &Stream| copy.copy_from(s, &kept).and_then(|()| add(s, &mut kept, 1));
        assert_fails(steps.run(&a, &mut read_then_write), ErrorKind::Capture, &["never ran"]);

        let graph = Graph::capture(&a, read_then_write).unwrap().0;
        let parent = Graph::capture(&a, |s| graph.embed(s)).unwrap().0;
        let mut executables = [&graph, &parent].map(|graph| graph.instantiate().unwrap());
        for executable in &mut executables {
            assert_fails(executable.launch(&a), ErrorKind::Capture, &["never ran"]);
        }
        kept.fill(&a, 5).unwrap();
        for executable in &mut executables {
            executable.launch(&a).unwrap();
            executable.launch(&a).unwrap();
        }
        assert_eq!([uniform_value(&a, &copy), uniform_value(&a, &kept)], [8, 9]);
    }
}

#[test]
fn a_failed_step_does_not_make_later_steps_wait_for_a_download() {
    cuda_sim::isolate(&[], || {
        let [a, download] = streams();
        let mut pinned = PinnedBuffer::zeros(&device(), 64).unwrap();
        let mut steps = Steps::new(&device());
        let result = steps.run(&a, |s| Buffer::<u32>::zeros(s, 64)).unwrap();
        let gate = Gate::close(&download);
        pinned.copy_from(&download, &result).unwrap();
        drop(result);
        steps.run(&a, |_| failure()).unwrap_err();
        let later = steps.run(&a, |s| Buffer::zeros(s, 64)).unwrap();
        assert_eq!(uniform_value(&a, &later), 0);
        gate.open();
    });
}
