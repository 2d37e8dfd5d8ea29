//! Random programs on several streams give what running them one step at a time would.

use cuda_core::{Buffer, Graph, Pool};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fixture::*;

const BUFFERS: usize = 4;
const STREAMS: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Step {
    Fill,
    Add,
    /// From the next buffer.
    Copy,
    /// A captured `Add`, whose graph is dropped at once.
    Replay,
    Reallocate,
    ReplaceStream,
    Check,
}

fn steps() -> impl Strategy<Value = Vec<(Step, usize, usize, u32)>> {
    use Step::*;
    let all = &[Fill, Fill, Add, Add, Copy, Copy, Copy, Replay, Reallocate, ReplaceStream, Check];
    prop::collection::vec((prop::sample::select(all), 0..STREAMS, 0..BUFFERS, 0..500u32), 1..60)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    #[ignore = "needs a GPU"]
    fn streams_never_change_a_programs_result(steps in steps()) {
        let (mut streams, pool) = (streams::<STREAMS>(), Pool::new(&device()));
        let zeros = |stream: &_| Buffer::<u32>::zeros_in(stream, 64, pool.clone());
        let mut buffers = [(); BUFFERS].map(|()| zeros(&streams[0]).unwrap());
        let mut expected = [0; BUFFERS];
        for (step, on, at, number) in steps {
            let (stream, next) = (&streams[on], (at + 1) % BUFFERS);
            let [buffer, source] = buffers.get_disjoint_mut([at, next])?;
            match step {
                Step::Fill => fill_after(stream, buffer, number, number),
                Step::Add => add(stream, buffer, number)?,
                Step::Copy => copy_after(stream, source, buffer, number),
                Step::Replay => Graph::capture(&streams[0], |s| add(s, buffer, number))?.0.launch(stream)?,
                Step::Reallocate => *buffer = zeros(stream)?,
                Step::ReplaceStream => streams[on] = device().new_stream()?,
                Step::Check => prop_assert_eq!(buffer.to_vec(stream)?, [expected[at]; 64]),
            }
            expected[at] = match step {
                Step::Fill => number,
                Step::Add | Step::Replay => expected[at] + number,
                Step::Copy => expected[next],
                Step::Reallocate => 0,
                Step::ReplaceStream | Step::Check => expected[at],
            };
        }
        for (buffer, value) in buffers.iter().zip(expected) {
            prop_assert_eq!(buffer.to_vec(&streams[0])?, [value; 64]);
        }
    }
}
