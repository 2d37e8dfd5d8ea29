//! The mode in which each launch waits for its kernel, and a fault names that kernel.

use cuda_core::{Buffer, Conditional, ErrorKind, Kernel, Result, Steps, Stream};
use cuda_sim::isolate;

use crate::errors::assert_fails;
use crate::fixture::*;

/// Runs `test` in a process of its own, with a stream and a kernel that faults.
fn with_blocking_launches(test: impl FnOnce(&Stream, &Kernel<()>)) {
    isolate(&[("CUDA_LAUNCH_BLOCKING", "1".as_ref())], || {
        let [stream] = streams();
        test(&stream, &module().kernel("fault").unwrap());
    });
}

/// Returns the text that names a line of this file.
fn place(line: u32) -> String {
    format!("{}:{line}:", file!())
}

const LINE_OF_LAUNCH: u32 = line!() + 3;
fn launch(stream: &Stream, kernel: &Kernel<()>) -> Result<()> {
    // SAFETY: the kernel only traps, which is defined behaviour.
    unsafe { kernel.launch(stream, one_thread(), ()) }
}

#[test]
fn a_launch_that_faults_names_its_kernel_and_its_line() {
    with_blocking_launches(|stream, fault| {
        let mut x = Buffer::zeros(stream, 64).unwrap();
        for _ in 0..2 {
            fill_after(stream, &mut x, 1, SLOW);
            assert!(stream.is_idle().unwrap());
        }
        let words = ["fault in the kernel `fault`", &place(LINE_OF_LAUNCH)];
        assert_fails(launch(stream, fault), ErrorKind::ContextDead, &words);
        assert_fails(add(stream, &mut x, 1), ErrorKind::ContextDead, &["earlier work faulted"]);
    });
}

#[test]
fn a_step_that_faults_names_the_kernel_within_it() {
    with_blocking_launches(|stream, fault| {
        let [side] = streams();
        let mut x = Buffer::zeros(stream, 64).unwrap();
        let mut y = Buffer::zeros(stream, 64).unwrap();
        let condition = Buffer::from_slice(stream, &[1u32]).unwrap();
        let mut steps = Steps::new(&device());
        let mut step = |stream: &Stream, should_fault: bool| {
            side.follow(stream)?;
            add(&side, &mut y, 2)?;
            Conditional::when(&condition)?.capture(stream, |body, _| add(body, &mut x, 1))?;
            if should_fault {
                launch(stream, fault)?;
            }
            x.copy_from(stream, &y)?;
            add(stream, &mut x, 1)?;
            x.clone_on(stream)
        };
        for expected in [3, 5] {
            let result = steps.run(stream, |stream| step(stream, false)).unwrap();
            assert_eq!(result.to_vec(stream).unwrap(), [expected; 64]);
        }
        let (line, outcome) = (line!(), steps.run(stream, |stream| step(stream, true)));
        let words = ["the kernel `fault`", &place(LINE_OF_LAUNCH), &place(line)];
        assert_fails(outcome, ErrorKind::ContextDead, &words);
    });
}

#[test]
fn a_graph_that_faults_names_the_line_of_its_replay() {
    with_blocking_launches(|stream, fault| {
        let (graph, ()) = captured(stream, |stream| launch(stream, fault)).unwrap();
        let (line, outcome) = (line!(), graph.launch(stream));
        assert_fails(outcome, ErrorKind::ContextDead, &["fault in the graph", &place(line)]);
    });
}

#[test]
fn a_step_can_still_run_another_on_a_second_stream() {
    with_blocking_launches(|stream, _| {
        let [other] = streams();
        let [mut x, mut y] = [(); 2].map(|()| Buffer::zeros(stream, 1).unwrap());
        let step = |stream: &Stream| {
            add(stream, &mut x, 1)?;
            Steps::new(&device()).run(&other, |other| add(other, &mut y, 2))
        };
        Steps::new(&device()).run(stream, step).unwrap();
        assert_eq!([x, y].map(|values| values.get(stream, 0).unwrap()), [1, 2]);
    });
}
