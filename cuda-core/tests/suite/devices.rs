//! Opening devices, the thread's current context, streams, and device limits.

use std::sync::Arc;
use std::{ptr, thread};

use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, Device, ErrorKind, Limit, PinnedBuffer, Stream, driver_version};
use cuda_sim::isolate;

use crate::errors::assert_fails;
use crate::fixture::*;

fn current_context() -> sys::CUcontext {
    let mut context = ptr::null_mut();
    // SAFETY: the pointer is valid for a write.
    unsafe { sys::cuCtxGetCurrent(&mut context) }.unwrap();
    context
}

/// Allocates, launches and copies on a new stream, and checks the result.
fn check_basic_work() {
    let [stream] = streams();
    let mut values = Buffer::from_slice(&stream, &[1, 2]).unwrap();
    // The second launch has nothing new to wait for or record, so it takes the fast path.
    for _ in 0..2 {
        add(&stream, &mut values, 5).unwrap();
    }
    stream.synchronize().unwrap();
    assert_eq!(values.to_vec(&stream).unwrap(), [11, 12]);
}

#[test]
fn every_listed_device_opens_and_has_the_listed_properties() {
    cuda_sim::init();
    assert!(driver_version().unwrap() >= (12, 4));
    let list = Device::list().unwrap();
    assert!(!list.is_empty() && list.len() == Device::count().unwrap());
    for properties in &list {
        let device = Device::open(properties.ordinal).unwrap();
        assert_eq!(device.properties(), properties);
        assert!(!properties.name.is_empty() && properties.uuid != [0; 16]);
        assert_eq!((properties.warp_size, properties.max_block), (32, [1024, 1024, 64]));
        assert!((1..=properties.total_memory).contains(&device.free_memory().unwrap()));
    }
    let count = list.len().to_string();
    assert_fails(Device::open(list.len()), ErrorKind::NoDevice, &[&count]);
    assert_fails(Device::open(1 << 32), ErrorKind::NoDevice, &["4294967296"]);
}

#[test]
fn every_open_shares_the_primary_context() {
    let first = device();
    let mut primary = ptr::null_mut();
    // SAFETY: the pointer is valid for a write, and the release matches the retain.
    unsafe {
        sys::cuDevicePrimaryCtxRetain(&mut primary, 0).unwrap();
        sys::cuDevicePrimaryCtxRelease_v2(0).unwrap();
    }
    assert_eq!((first.as_raw(), first), (primary, device()));
}

#[test]
fn the_current_device_is_zero_until_another_is_made_current() {
    cuda_sim::init();
    let test = || {
        assert_eq!(Device::current().unwrap().ordinal(), 0);
        let last = Device::open(Device::count().unwrap() - 1).unwrap();
        last.make_current().unwrap();
        assert_eq!((current_context(), Device::current().unwrap()), (last.as_raw(), last));
    };
    thread::spawn(test).join().unwrap();
}

#[test]
fn a_thread_with_no_current_context_can_work_and_still_has_none_afterwards() {
    let test = || {
        check_basic_work();
        assert!(current_context().is_null());
    };
    thread::spawn(test).join().unwrap();
}

#[test]
fn the_context_of_another_library_stays_current() {
    isolate(&[], || {
        let _device = device();
        let mut foreign = ptr::null_mut();
        // SAFETY: the pointer is valid for a write, and there are no affinity parameters.
        unsafe { sys::cuCtxCreate_v3(&mut foreign, ptr::null_mut(), 0, 0, 0) }.unwrap();
        check_basic_work();
        assert_eq!(current_context(), foreign);
    });
}

#[test]
fn a_global_mode_capture_by_another_library_is_not_invalidated() {
    isolate(&[], || {
        let [foreign] = streams();
        let mut graph = ptr::null_mut();
        let global = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        device().make_current().unwrap();
        // SAFETY: the stream is live, and is not used until the capture ends.
        unsafe { sys::cuStreamBeginCapture_v2(foreign.as_raw(), global) }.unwrap();
        check_basic_work();
        thread::spawn(check_basic_work).join().unwrap();
        drop((module(), PinnedBuffer::<u8>::zeros(&device(), 1).unwrap()));
        let mut mode = global;
        // SAFETY: the pointers are valid for writes, and this test owns the graph.
        unsafe {
            sys::cuStreamEndCapture(foreign.as_raw(), &mut graph).unwrap();
            sys::cuGraphDestroy(graph).unwrap();
            sys::cuThreadExchangeStreamCaptureMode(&mut mode).unwrap();
        }
        assert_eq!(mode, global, "the thread's own mode is as it was");
    });
}

#[test]
fn streams_have_the_priority_asked_for() {
    let range = device().stream_priorities().unwrap();
    assert!(*range.start() < 0 && range.contains(&0));
    for priority in range.clone() {
        let stream = device().new_stream_with_priority(priority).unwrap();
        assert_eq!(stream.priority().unwrap(), priority);
    }
    let beyond = device().new_stream_with_priority(range.start() - 1);
    assert_fails(beyond, ErrorKind::InvalidArgument, &[&format!("{range:?}")]);
}

#[test]
fn a_stream_is_idle_once_its_work_is_done() {
    let [stream] = streams();
    let gate = Gate::close(&stream);
    assert!(!stream.is_idle().unwrap());
    gate.open();
    stream.synchronize().unwrap();
    assert!(stream.is_idle().unwrap());
}

#[test]
fn a_stream_survives_into_raw_and_from_raw() {
    let [first, other] = streams();
    let mut values = Buffer::<u32>::uninit(&first, 64).unwrap();
    fill_after(&first, &mut values, 1, SLOW);
    let clone = first.clone();
    let first = first.into_raw().unwrap_err();
    drop(clone);
    let raw = first.into_raw().unwrap();
    // SAFETY: `into_raw` gave up ownership of the handle, which belongs to this device.
    let second = unsafe { Stream::from_raw(&device(), raw) };
    add(&second, &mut values, 1).unwrap();
    drop(second);
    assert_eq!(values.to_vec(&other).unwrap(), [2; 64]);
}

#[test]
fn work_on_a_borrowed_default_stream_stays_ordered_after_its_thread_exits() {
    for handle in [sys::CU_STREAM_LEGACY.addr(), sys::CU_STREAM_PER_THREAD.addr()] {
        let [ours] = streams();
        let owner = Arc::new(());
        let mut values = Buffer::<u32>::zeros(&ours, 64).unwrap();
        let borrow = || {
            let raw = ptr::without_provenance_mut(handle);
            // SAFETY: default streams always exist, and the borrowed stream stays on this thread.
            let stream = unsafe { Stream::borrow_raw(&device(), raw, owner.clone()) }.unwrap();
            fill_after(&stream, &mut values, 5, SLOW);
            assert_eq!(Arc::strong_count(&owner), 2);
        };
        thread::scope(|scope| scope.spawn(borrow).join().unwrap());
        assert_eq!(Arc::strong_count(&owner), 1);
        assert_eq!(values.to_vec(&ours).unwrap(), [5; 64]);
    }
}

#[test]
fn limits_can_be_read_and_set_but_not_set_during_a_capture() {
    cuda_sim::isolate(&[], || {
        let device = device();
        let [stream] = streams();
        for (limit, value) in [
            (Limit::StackBytes, 2048),
            (Limit::PrintfBytes, 32 << 20),
            (Limit::HeapBytes, 64 << 20),
            (Limit::PendingLaunches, 4096),
            (Limit::L2FetchBytes, 32),
            (Limit::PersistingL2Bytes, 0),
        ] {
            assert_ne!(device.limit(limit).unwrap(), value);
            device.set_limit(limit, value).unwrap();
            assert_eq!(device.limit(limit).unwrap(), value, "{limit:?}");
        }
        assert_fails(
            device.set_limit(Limit::L2FetchBytes, 4096),
            ErrorKind::InvalidArgument,
            &["L2FetchBytes", "4096"],
        );
        let (_, set) =
            captured(&stream, |_| Ok(device.set_limit(Limit::StackBytes, 4096))).unwrap();
        assert_fails(set, ErrorKind::Capture, &["limits"]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_gets_the_heap_that_was_set_on_a_gpu() {
    let source = "__global__ void take(unsigned* got, size_t bytes) { void* p = malloc(bytes); *got = p != 0; free(p); }";
    cuda_sim::isolate(&[], || {
        device().set_limit(Limit::HeapBytes, 64 * MIB).unwrap();
        let [a] = streams();
        let take = compiled::<(*mut u32, usize)>(source, "take");
        let mut got = cuda_core::Buffer::zeros(&a, 1).unwrap();
        for (bytes, expected) in [(32 * MIB, 1), (128 * MIB, 0)] {
            // SAFETY: the kernel writes one value.
            unsafe { take.launch(&a, one_thread(), (&mut got, bytes)) }.unwrap();
            assert_eq!(got.get(&a, 0).unwrap(), expected);
        }
        assert_fails(
            device().set_limit(Limit::HeapBytes, MIB),
            ErrorKind::InvalidArgument,
            &["HeapBytes"],
        );
    });
}

#[test]
#[ignore = "needs a GPU"]
fn nvml_opens_the_same_device_by_its_uuid_on_a_gpu() {
    let device = device();
    let nvml = nvml_wrapper::Nvml::init().unwrap();
    let same = nvml.device_by_uuid(device.properties().uuid_text()).unwrap();
    assert_eq!(same.name().unwrap(), device.properties().name);
}
