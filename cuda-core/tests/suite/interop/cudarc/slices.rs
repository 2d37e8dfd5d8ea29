//! cudarc's streams and slices in this library, and ours in cudarc.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use ::cudarc::driver::{CudaContext, CudaStream};
use cuda_core::cudarc::{Blas, ImportedSlice, import_stream, with_slices};
use cuda_core::{Buffer, ErrorKind, Graph, PointerInfo, Steps};

use super::*;
use crate::errors::assert_fails;
use crate::interop::{LEN, assert_all, filled};

const MODE: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;

fn their_streams<const N: usize>() -> [Arc<CudaStream>; N] {
    let context = CudaContext::new(0).unwrap();
    [(); N].map(|()| context.new_stream().unwrap())
}

/// Keeps a stream of cudarc's busy for a while.
fn delay(stream: &Arc<CudaStream>) {
    let imported = import_stream(stream).unwrap();
    fill_after(&imported, &mut filled(&imported, 0), 1, SLOW);
}

#[test]
fn a_driver_that_cudarc_does_not_use_is_an_error() {
    cuda_sim::Machine::new().run(|_| {
        let device = cuda_core::Device::open(0).unwrap();
        assert_fails(Blas::new(&device), ErrorKind::Unsupported, &["cudarc", "driver"]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_slice_comes_in_and_goes_back_in_order_on_a_gpu() {
    let [a] = streams();
    let [home, writer, reader] = their_streams();
    let ones = home.clone_htod(&[1u32; LEN]).unwrap();
    let mut slice = home.alloc_zeros::<u32>(LEN).unwrap();
    delay(&writer);
    writer.memcpy_dtod(&ones, &mut slice).unwrap();

    let mut x = ImportedSlice::new(slice).unwrap();
    assert_all(&a, &x, 1);
    fill_after(&a, &mut x, 2, SLOW);
    let slice = x.into_inner().unwrap();
    let values = reader.clone_dtoh(&slice).unwrap();
    reader.synchronize().unwrap();
    assert_eq!(values, [2; LEN]);
    drop(slice);
    home.synchronize().unwrap();

    let empty = ImportedSlice::new(home.null::<u32>().unwrap()).unwrap();
    assert!(empty.into_inner().unwrap().is_empty());
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_keeps_an_imported_slice_which_is_freed_after_it_on_a_gpu() {
    let [a] = streams();
    let [home] = their_streams();
    let x = ImportedSlice::new(home.clone_htod(&[4u32; LEN]).unwrap()).unwrap();
    let address = x.address();
    let mut y = filled(&a, 0);
    let (executable, ()) = captured(&a, |s| y.copy_from(s, &x)).unwrap();
    let rejected = x.into_inner().unwrap_err();
    assert_eq!(rejected.error().kind(), ErrorKind::Capture);
    drop(rejected);
    executable.launch(&a).unwrap();
    assert_all(&a, &y, 4);
    assert!(PointerInfo::of(address).unwrap().is_some());

    // The free must not go into a capture of the slice's stream.
    let (graph, ()) = Graph::capture(&import_stream(&home).unwrap(), |_| {
        drop(executable);
        a.synchronize()
    })
    .unwrap();
    assert_eq!(graph.nodes().unwrap(), []);
    device().synchronize().unwrap();
    assert!(PointerInfo::of(address).unwrap().is_none());
}

#[test]
#[ignore = "needs a GPU"]
fn an_imported_stream_runs_steps_but_not_while_cudarc_captures_it_on_a_gpu() {
    let [a] = streams();
    let [theirs] = their_streams();
    let ours = import_stream(&theirs).unwrap();
    let mut x = filled(&a, 0);
    Steps::new(&device()).run(&ours, |s| add(s, &mut x, 5)).unwrap();
    add(&import_stream(&theirs.context().default_stream()).unwrap(), &mut x, 1).unwrap();
    let per_thread = import_stream(&theirs.context().per_thread_stream());
    assert_fails(per_thread, ErrorKind::InvalidArgument, &["per-thread"]);

    let slice = theirs.alloc_zeros::<u32>(LEN).unwrap();
    theirs.begin_capture(MODE).unwrap();
    assert_fails(add(&ours, &mut x, 100), ErrorKind::Capture, &[]);
    let rejected = ImportedSlice::new(slice).unwrap_err();
    assert_eq!(rejected.error().kind(), ErrorKind::Capture);
    theirs.end_capture(CUgraphInstantiate_flags(0)).unwrap().unwrap().launch().unwrap();
    theirs.synchronize().unwrap();
    assert_all(&a, &x, 6);
}

#[test]
#[ignore = "needs a GPU"]
fn cudarc_takes_lent_slices_only_with_their_own_stream_on_a_gpu() {
    let [a, b] = streams();
    let [other] = their_streams();
    let (mut x, mut y) = (filled(&a, 0), filled(&a, 0));
    fill_after(&a, &mut x, 1, SLOW);
    let mut copy = |stream: &Stream, on: Option<&Arc<CudaStream>>| {
        // SAFETY: the copy uses only the two slices, and is on the stream unless it panics.
        unsafe {
            with_slices(stream, (&x, &mut y), |own, (x, mut y)| match on {
                Some(other) => other.memset_zeros(&mut y),
                None => own.memcpy_dtod(&x, &mut y),
            })
        }
        .map(Result::unwrap)
    };
    Steps::new(&device()).run(&b, |s| copy(s, None)).unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| copy(&b, Some(&other)))).is_err());
    other.synchronize().unwrap();
    assert_all(&a, &y, 1);
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_of_cudarcs_is_adopted_on_a_gpu() {
    let [a, b] = streams();
    let [theirs] = their_streams();
    let mut x: Buffer<u32> = filled(&a, 1);
    theirs.begin_capture(MODE).unwrap();
    // SAFETY: the buffer has that many bytes.
    unsafe {
        ::cudarc::driver::result::memset_d8_async(x.address(), 0, LEN * 4, theirs.cu_stream())
    }
    .unwrap();
    let original = theirs.end_capture(CUgraphInstantiate_flags(0)).unwrap().unwrap();
    // SAFETY: the graph only writes the buffer.
    let graph = unsafe { Graph::adopt(&device(), original.cu_graph().cast(), &mut x, ()) }.unwrap();
    drop(original);
    fill_after(&a, &mut x, 2, SLOW);
    graph.instantiate().unwrap().launch(&b).unwrap();
    assert_all(&a, &x, 0);
}

#[test]
#[ignore = "needs a GPU"]
fn written_memory_is_lent_through_deref_mut_on_a_gpu() {
    /// Gives other memory for writing than for reading, as a wrapper that copies on write does.
    struct Replacing([Buffer<u32>; 2]);
    impl std::ops::Deref for Replacing {
        type Target = cuda_core::DeviceSlice<u32>;
        fn deref(&self) -> &Self::Target {
            &self.0[0]
        }
    }
    impl std::ops::DerefMut for Replacing {
        fn deref_mut(&mut self) -> &mut Self::Target {
            &mut self.0[1]
        }
    }

    let [stream] = streams();
    let mut target = Replacing([filled(&stream, 1), filled(&stream, 2)]);
    let memory = (&filled(&stream, 3), &mut target);
    // SAFETY: the copy is queued on the stream, and uses nothing but the two slices.
    let copied = unsafe {
        with_slices(&stream, memory, |stream, (x, mut y)| stream.memcpy_dtod(&x, &mut y))
    };
    copied.unwrap().unwrap();
    assert_all(&stream, &target.0[0], 1);
    assert_all(&stream, &target.0[1], 3);
}
