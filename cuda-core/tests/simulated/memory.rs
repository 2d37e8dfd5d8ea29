//! Checks the kinds of memory and their copies on devices that lack features, on several devices,
//! and when each driver call fails in turn.

use cuda_core::{
    Batch, Buffer, Device, DriverPool, ErrorKind, Grid, ManagedMemory, MemoryResource,
    PinnedBuffer, PinnedMemory, Pool, Program, Region, Registered, Result, Stream, VirtualMemory,
    VirtualVec, default_resource, set_copy_threads,
};
use cuda_sim::{CUdevice_attribute as Attribute, Machine, Sim};

use crate::errors::assert_fails;
use crate::fixture::*;
use crate::helpers::{INJECTED, count_calls, stream_on, use_up_injected_failure};

const HOST_POOLS: Attribute = Attribute::CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED;
const NUMA_POOLS: Attribute = Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED;

/// Creates a pool of the driver's in host memory, on no particular NUMA node.
fn host_pool() -> Result<DriverPool> {
    DriverPool::builder(&device()).on_host(None).build()
}

/// Takes the simulator's calls, and returns the copies among them.
fn take_copy_calls(sim: &Sim) -> Vec<&'static str> {
    sim.take_calls().into_iter().filter(|call| call.starts_with("cuMemcpy")).collect()
}

#[test]
fn a_host_pool_falls_back_to_a_numa_node_if_the_driver_requires_one() {
    for machine in [Machine::new().attribute(HOST_POOLS, 0), Machine::new().driver_version(12, 4)] {
        machine.run(|_| {
            let stream = device().new_stream().unwrap();
            let x = Buffer::<u32>::zeros_in(&stream, 4, host_pool().unwrap()).unwrap();
            assert_eq!(*x.read().unwrap(), [0; 4]);
        });
    }
}

#[test]
fn an_unsupported_kind_of_memory_fails_at_construction_and_names_an_alternative() {
    let mut machine = Machine::new();
    for missing_feature in [
        HOST_POOLS,
        NUMA_POOLS,
        Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
        Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
        Attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
        Attribute::CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES,
    ] {
        machine = machine.attribute(missing_feature, 0);
    }
    machine.run(|_| {
        let device = device();
        let kind = ErrorKind::Unsupported;
        assert_fails(host_pool(), kind, &["page-locked `PinnedMemory`"]);
        let numa_pool = DriverPool::builder(&device).on_host(Some(0)).build();
        assert_fails(numa_pool, kind, &["`PinnedMemory`"]);
        assert_fails(DriverPool::builder(&device).shareable().build(), kind, &["`VirtualVec`"]);
        assert_fails(ManagedMemory::new(&device), kind, &["`PinnedMemory`"]);
        assert_fails(VirtualMemory::on_host(&device, None), kind, &["`Buffer`"]);
        let rejected = Registered::new(&device, vec![1, 2]).unwrap_err();
        assert_eq!(rejected.error().kind(), kind);
        assert_eq!(rejected.into_inner(), [1, 2]);
        // A pinned buffer this large is normally made by registering, but must work without that.
        assert_eq!(PinnedBuffer::<u8>::zeros(&device, 16 * MIB).unwrap().read().unwrap()[0], 0);
    });
}

#[test]
fn a_driver_pool_is_reachable_only_from_the_devices_that_were_granted_access() {
    Machine::new().devices(3).run(|_| {
        let [a] = streams();
        let devices = [0, 1, 2].map(|ordinal| Device::open(ordinal).unwrap());
        let b = devices[1].new_stream().unwrap();
        for pool in [DriverPool::new(&device()).unwrap(), host_pool().unwrap()] {
            let mut x = Buffer::<u32>::zeros_in(&a, 4, pool.clone()).unwrap();
            let can_reach = devices.each_ref().map(|device| pool.is_reachable_from(device));
            assert_eq!(can_reach, [true, false, false]);
            assert_fails(x.fill(&b, 1), ErrorKind::InvalidArgument, &["device 1"]);

            pool.grant_access(&devices[1]).unwrap();
            let can_reach = devices.each_ref().map(|device| x.is_reachable_from(device));
            assert_eq!(can_reach, [true, true, false]);
            let program = Program::new(include_str!("../support/kernels.cu"));
            let module = cuda_core::build(&devices[1], &program).unwrap();
            let add = module.kernel::<(*mut u32, u32, u32)>("add").unwrap();
            // SAFETY: the kernel touches four values.
            unsafe { add.launch(&b, Grid::cover(4, 4), (&mut x, 2, 4)) }.unwrap();
            assert_eq!(x.to_vec(&a).unwrap(), [2; 4]);
        }
    });
}

#[test]
fn regions_and_batches_are_copied_between_devices_with_peer_calls() {
    Machine::new().devices(2).run(|sim| {
        let [a] = streams();
        let b = stream_on(1);
        let x = Buffer::from_slice(&a, &counting(4)).unwrap();
        let mut y = Buffer::zeros(&b, 4).unwrap();
        y.copy_region(&b, &x, Region::new([1, 2]).source([1, 0], [2, 2])).unwrap();
        let mut batch = Batch::new();
        batch.copy_parts(&mut y, &x, [(3, 2..3)]).unwrap();
        batch.queue(&a).unwrap();
        assert_eq!(y.to_vec(&b).unwrap(), [1, 3, 0, 2]);
        assert_eq!(
            take_copy_calls(sim),
            [
                "cuMemcpyHtoDAsync_v2",
                "cuMemcpy3DPeerAsync",
                "cuMemcpyPeerAsync",
                "cuMemcpyDtoHAsync_v2"
            ]
        );
    });
}

#[test]
fn a_batch_makes_one_call_if_the_driver_has_batched_copies() {
    for ((major, minor), expected_calls) in [
        ((13, 0), &["cuMemcpyBatchAsync_v2"][..]),
        ((12, 8), &["cuMemcpyBatchAsync"]),
        ((12, 4), &["cuMemcpyAsync"; 2]),
    ] {
        Machine::new().driver_version(major, minor).run(|sim| {
            let stream = device().new_stream().unwrap();
            let x = PinnedBuffer::from_slice(&device(), &[1, 2]).unwrap();
            let mut y = Buffer::uninit(&stream, 2).unwrap();
            let mut batch = Batch::new();
            batch.copy_parts(&mut y, &x, [(0, 1..2), (1, 0..1)]).unwrap();
            batch.queue(&stream).unwrap();
            assert_eq!(take_copy_calls(sim), expected_calls);
            assert_eq!(y.to_vec(&stream).unwrap(), [2, 1]);
        });
    }
}

#[test]
fn any_request_on_a_full_device_trims_pools_of_device_memory_but_not_of_host_memory() {
    Machine::new().memory(64 * MIB).run(|_| {
        let [stream] = streams();
        let driver_pool = DriverPool::new(&device()).unwrap();
        let pinned_pool = Pool::builder(&device())
            .upstream(PinnedMemory::new(&device()))
            .initial_size(MIB)
            .build()
            .unwrap();
        let fill_default_pool = || drop(Buffer::<u8>::uninit(&stream, 48 * MIB).unwrap());
        fill_default_pool();
        VirtualVec::<u8>::new(&device(), 0).unwrap().grow_uninit(48 * MIB).unwrap();
        fill_default_pool();
        Buffer::<u8>::uninit_in(&stream, 48 * MIB, driver_pool).unwrap();
        assert_eq!(pinned_pool.statistics().held_bytes, MIB);
    });
}

/// Runs `work` again and again, with each of its driver calls failing in turn, and checks after
/// each run that nothing was misused or leaked. Returns how many runs ended in an error.
///
/// `work` gets a stream and a function. It calls the function when its preparation is done, and
/// only driver calls after that point are made to fail.
fn fail_each_call(sim: &Sim, work: impl Fn(&Stream, &dyn Fn()) -> Result<()>) -> usize {
    let mut errors = 0;
    for nth in 1.. {
        let stream = device().new_stream().unwrap();
        let outcome = work(&stream, &|| {
            sim.take_calls();
            sim.fail_any(nth, INJECTED);
        });
        let calls = sim.take_calls();
        use_up_injected_failure(nth, calls.len());

        // Release what the library caches, so that only leaks remain.
        drop(stream);
        device().synchronize().unwrap();
        default_resource(&device()).unwrap().trim();
        set_copy_threads(0).unwrap();
        assert_eq!(sim.take_reports(), [], "after call {nth} of {calls:?}");
        assert_eq!(sim.leaks(), [], "after call {nth} of {calls:?}");

        if calls.len() < nth {
            // The work ended before the failure, so every call has had its turn.
            outcome.unwrap();
            break;
        }
        errors += usize::from(outcome.is_err());
    }
    errors
}

#[test]
fn a_vector_is_unchanged_if_any_call_of_its_growth_fails() {
    let state = |x: &VirtualVec<u8>| (x.address(), [x.len(), x.capacity(), x.reserved()]);
    for reserved in [0, 64 * MIB] {
        Machine::new().run(|sim| {
            let errors = fail_each_call(sim, |stream, start_failing| {
                let mut x = VirtualVec::<u8>::new(&device(), reserved).unwrap();
                x.extend_from_slice(stream, &[1, 2, 3]).unwrap();
                let before = state(&x);
                start_failing();
                let grown = x.grow_uninit(5 * MIB);
                if grown.is_err() {
                    assert_eq!(state(&x), before);
                    assert_eq!(x.to_vec(stream).unwrap(), [1, 2, 3]);
                }
                grown
            });
            assert!(errors >= 10);
        });
    }
}

#[test]
fn host_memory_and_driver_pools_leak_nothing_if_any_call_fails() {
    Machine::new().run(|sim| {
        let errors = fail_each_call(sim, |stream, start_failing| {
            start_failing();
            drop(Buffer::<u8>::zeros_in(stream, 8, host_pool()?)?);
            drop(Buffer::<u8>::zeros_in(stream, 8, PinnedMemory::write_combined(&device()))?);
            drop(Buffer::<u8>::uninit_in(stream, 8 * MIB, PinnedMemory::new(&device()))?);
            drop(Registered::new(&device(), vec![1])?.into_vec()?);
            Ok(())
        });
        assert!(errors >= 30);
    });
}

#[test]
fn a_staged_download_gives_an_error_or_the_right_values_if_any_call_fails() {
    Machine::new().run(|sim| {
        let errors = fail_each_call(sim, |stream, start_failing| {
            set_copy_threads(1).unwrap();
            let mut x = Buffer::<u8>::uninit(stream, 4 * MIB).unwrap();
            x.fill(stream, 7).unwrap();
            start_failing();
            let values = x.to_vec(stream)?;
            // `assert_eq` would print all of the values.
            assert!(values == vec![7; 4 * MIB]);
            Ok(())
        });
        assert!(errors >= 30);
    });
}

#[test]
fn downloads_reuse_a_few_staging_buffers_and_skip_them_for_pinned_slices() {
    const DOWNLOADS: usize = 6;
    Machine::new().run(|sim| {
        let stream = device().new_stream().unwrap();
        set_copy_threads(2).unwrap();
        let x = Buffer::<u8>::zeros(&stream, 8 * MIB).unwrap();
        let mut pinned = PinnedBuffer::zeros(&device(), 8 * MIB).unwrap();
        sim.take_calls();
        for _ in 0..DOWNLOADS {
            x.to_vec(&stream).unwrap();
        }
        let calls = sim.take_calls();
        assert!((1..=3).contains(&count_calls(&calls, "cuMemHostAlloc")));
        // A staged download is copied in several pieces.
        assert!(count_calls(&calls, "cuMemcpyDtoHAsync_v2") > DOWNLOADS);

        x.copy_to_slice(&stream, &mut pinned.write().unwrap()).unwrap();
        assert_eq!(take_copy_calls(sim), ["cuMemcpyDtoHAsync_v2"]);
    });
}
