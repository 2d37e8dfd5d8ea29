//! Calls that the driver refuses for lack of memory or addresses, where a GPU cannot be made to.

use cuda_core::{Buffer, ErrorKind, Graph, Limit, MemoryBudget, Result, Steps, Stream};
use cuda_sim::{CUresult, Machine};

use crate::errors::assert_fails;
use crate::fixture::*;

const OUT_OF_MEMORY: CUresult = CUresult::CUDA_ERROR_OUT_OF_MEMORY;

/// Some work that adds 1 to the elements of a buffer.
type Work = fn(&Stream, &mut Buffer<u32>) -> Result<()>;

const LAUNCH: Work = |stream, values| add(stream, values, 1);
const STEP: Work = |stream, values| Steps::new(&device()).run(stream, |s| add(s, values, 1));
const FORKED_STEP: Work = |stream, values| {
    let side = device().new_stream()?;
    Steps::new(&device()).run(stream, |stream| {
        side.follow(stream)?;
        add(&side, values, 1)
    })
};
const REPLAY: Work = |stream, values| {
    let (executable, ()) = captured(stream, |stream| add(stream, values, 1))?;
    executable.upload(stream)?;
    executable.launch(stream)
};
const SET_LIMIT: Work = |stream, values| {
    device().set_limit(Limit::StackBytes, 2048).and_then(|()| add(stream, values, 1))
};
const LOOKUP: Work = |stream, values| {
    let module = module();
    module.kernel::<(*mut u32, u32, u32)>("add")?;
    add(stream, values, 1)
};

#[test]
fn a_call_that_the_driver_refuses_is_repeated_once_idle_memory_has_been_released() {
    let cases = [
        ("cuLaunchKernel", LAUNCH),
        ("cuGraphInstantiateWithFlags", STEP),
        ("cuGraphLaunch", STEP),
        ("cuStreamCreateWithPriority", FORKED_STEP),
        ("cuGraphInstantiateWithFlags", FORKED_STEP),
        ("cuGraphLaunch", FORKED_STEP),
        ("cuGraphInstantiateWithFlags", REPLAY),
        ("cuGraphUpload", REPLAY),
        ("cuGraphLaunch", REPLAY),
        ("cuCtxSetLimit", SET_LIMIT),
        ("cuModuleLoadDataEx", LOOKUP),
        ("cuModuleGetFunction", LOOKUP),
    ];
    Machine::new().run(|sim| {
        let [stream] = streams();
        for (function, work) in cases {
            let mut values = Buffer::<u32>::zeros(&stream, 4).unwrap();
            drop(Buffer::<u8>::uninit(&stream, 8 * MIB).unwrap());
            // After this, a launch cannot take its fast path, which would use up the failure.
            stream.synchronize().unwrap();
            sim.fail(function, 1, OUT_OF_MEMORY);
            work(&stream, &mut values).unwrap();
            assert_eq!(values.to_vec(&stream).unwrap(), [1; 4], "{function}");
            assert_eq!(MemoryBudget::of(&device()).usage().held_bytes, 2 * MIB, "{function}");
        }
    });
}

#[test]
fn a_call_that_the_driver_keeps_refusing_says_who_holds_the_memory() {
    Machine::new().run(|sim| {
        let [stream] = streams();
        let _live = Buffer::<u8>::uninit(&stream, 8 * MIB).unwrap();
        for nth in 1..10 {
            sim.fail("cuStreamCreateWithPriority", nth, OUT_OF_MEMORY);
        }
        let refused = device().new_stream();
        assert_eq!(refused.as_ref().unwrap_err().code(), Some(OUT_OF_MEMORY.0));
        let words = ["the device is full", "8.0 MiB in the default pool (8.0 MiB live)"];
        assert_fails(refused, ErrorKind::OutOfMemory, &words);
    });
}

#[test]
fn an_arena_asks_for_fewer_addresses_if_it_is_refused() {
    Machine::new().run(|sim| {
        let [stream] = streams();
        for nth in 1..=3 {
            sim.fail("cuMemAddressReserve", nth, OUT_OF_MEMORY);
        }
        let (graph, buffer) =
            Graph::capture(&stream, |s| Buffer::from_slice(s, &[7u8; 1000])).unwrap();
        graph.instantiate().unwrap().launch(&stream).unwrap();
        assert_eq!(buffer.to_vec(&stream).unwrap(), [7; 1000]);
    });
}
