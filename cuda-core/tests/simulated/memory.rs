//! The kinds of memory on odd machines, on two devices, and with each driver call failing.

use cuda_core::{
    Batch, Buffer, Device, DriverPool, ErrorKind, ManagedMemory, MemoryResource, PinnedBuffer,
    PinnedMemory, Pool, Region, Registered, Result, Stream, VirtualMemory, VirtualVec,
    default_resource, set_copy_threads,
};
use cuda_sim::{CUdevice_attribute as Attribute, CUresult, Machine, Sim};

use crate::errors::assert_fails;
use crate::fixture::*;

const ANYWHERE: Attribute = Attribute::CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED;
const ON_NODES: Attribute = Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED;

fn host_pool() -> Result<DriverPool> {
    DriverPool::builder(&device()).on_host(None).build()
}

#[test]
fn a_host_pool_goes_on_a_node_where_it_cannot_be_anywhere() {
    for machine in [Machine::new().attribute(ANYWHERE, 0), Machine::new().driver_version(12, 4)] {
        machine.run(|_| {
            let x =
                Buffer::<u32>::zeros_in(&device().new_stream().unwrap(), 4, host_pool().unwrap())
                    .unwrap();
            assert_eq!(*x.read().unwrap(), [0; 4]);
        });
    }
}

#[test]
fn what_a_device_lacks_fails_at_construction_and_names_the_alternative() {
    let lacking = [
        ANYWHERE,
        ON_NODES,
        Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
        Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
        Attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
        Attribute::CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES,
    ];
    lacking.into_iter().fold(Machine::new(), |machine, it| machine.attribute(it, 0)).run(|_| {
        let (device, kind) = (device(), ErrorKind::Unsupported);
        assert_fails(host_pool(), kind, &["page-locked `PinnedMemory`"]);
        assert_fails(
            DriverPool::builder(&device).on_host(Some(0)).build(),
            kind,
            &["`PinnedMemory`"],
        );
        assert_fails(DriverPool::builder(&device).shareable().build(), kind, &["`VirtualVec`"]);
        assert_fails(ManagedMemory::new(&device), kind, &["`PinnedMemory`"]);
        assert_fails(VirtualMemory::on_host(&device, None), kind, &["`Buffer`"]);
        let rejected = Registered::new(&device, vec![1, 2]).unwrap_err();
        assert_eq!((rejected.error().kind(), rejected.into_inner()), (kind, vec![1, 2]));
        assert_eq!(PinnedBuffer::<u8>::zeros(&device, 16 * MIB).unwrap().read().unwrap()[0], 0);
    });
}

#[test]
fn a_driver_pool_is_reached_by_just_the_devices_that_were_granted() {
    Machine::new().devices(3).run(|_| {
        let ([a], devices) = (streams(), [0, 1, 2].map(|ordinal| Device::open(ordinal).unwrap()));
        let b = devices[1].new_stream().unwrap();
        for pool in [DriverPool::new(&device()).unwrap(), host_pool().unwrap()] {
            let mut x = Buffer::<u32>::zeros_in(&a, 4, pool.clone()).unwrap();
            assert_eq!(
                devices.each_ref().map(|it| pool.is_reachable_from(it)),
                [true, false, false]
            );
            assert_fails(x.fill(&b, 1), ErrorKind::InvalidArgument, &["device 1"]);
            pool.grant_access(&devices[1]).unwrap();
            assert_eq!(devices.each_ref().map(|it| x.is_reachable_from(it)), [true, true, false]);
            let module = cuda_core::build(
                &devices[1],
                &cuda_core::Program::new(include_str!("../support/kernels.cu")),
            )
            .unwrap();
            let add = module.kernel::<(*mut u32, u32, u32)>("add").unwrap();
            // SAFETY: the kernel touches four values.
            unsafe { add.launch(&b, cuda_core::Grid::cover(4, 4), (&mut x, 2, 4)) }.unwrap();
            assert_eq!(x.to_vec(&a).unwrap(), [2; 4]);
        }
    });
}

#[test]
fn boxes_and_batches_go_between_devices() {
    Machine::new().devices(2).run(|sim| {
        let ([a], b) = (streams(), Device::open(1).unwrap().new_stream().unwrap());
        let (x, mut y) =
            (Buffer::from_slice(&a, &counting(4)).unwrap(), Buffer::zeros(&b, 4).unwrap());
        y.copy_region(&b, &x, Region::new([1, 2]).source([1, 0], [2, 2])).unwrap();
        let mut batch = Batch::new();
        batch.copy_parts(&mut y, &x, [(3, 2..3)]).and_then(|()| batch.queue(&a)).unwrap();
        assert_eq!(y.to_vec(&b).unwrap(), [1, 3, 0, 2]);
        assert_eq!(
            copies(sim),
            [
                "cuMemcpyHtoDAsync_v2",
                "cuMemcpy3DPeerAsync",
                "cuMemcpyPeerAsync",
                "cuMemcpyDtoHAsync_v2"
            ]
        );
    });
}

fn copies(sim: &Sim) -> Vec<&'static str> {
    sim.take_calls().into_iter().filter(|call| call.starts_with("cuMemcpy")).collect()
}

#[test]
fn a_batch_is_one_call_where_the_driver_has_that() {
    for ((major, minor), calls) in [
        ((13, 0), &["cuMemcpyBatchAsync_v2"][..]),
        ((12, 8), &["cuMemcpyBatchAsync"]),
        ((12, 4), &["cuMemcpyAsync"; 2]),
    ] {
        Machine::new().driver_version(major, minor).run(|sim| {
            let a = device().new_stream().unwrap();
            let (x, mut y) = (
                PinnedBuffer::from_slice(&device(), &[1, 2]).unwrap(),
                Buffer::uninit(&a, 2).unwrap(),
            );
            let mut batch = Batch::new();
            batch
                .copy_parts(&mut y, &x, [(0, 1..2), (1, 0..1)])
                .and_then(|()| batch.queue(&a))
                .unwrap();
            assert_eq!((&copies(sim)[..], y.to_vec(&a).unwrap()), (calls, vec![2, 1]));
        });
    }
}

#[test]
fn a_full_device_trims_its_pools_for_every_kind_of_request_and_no_pool_of_host_memory() {
    Machine::new().memory(64 * MIB).run(|_| {
        let ([a], driver) = (streams(), DriverPool::new(&device()).unwrap());
        let pinned = Pool::builder(&device())
            .upstream(PinnedMemory::new(&device()))
            .initial_size(MIB)
            .build()
            .unwrap();
        let fill_the_default = || drop(Buffer::<u8>::uninit(&a, 48 * MIB).unwrap());
        fill_the_default();
        VirtualVec::<u8>::new(&device(), 0).unwrap().grow_uninit(48 * MIB).unwrap();
        fill_the_default();
        Buffer::<u8>::uninit_in(&a, 48 * MIB, driver).unwrap();
        assert_eq!(pinned.statistics().held_bytes, MIB);
    });
}

/// Runs `work` with each of its driver calls failing in turn, and then checks that nothing is left.
/// Returns how many of the failures were errors.
fn sweep(sim: &Sim, work: impl Fn(&Stream, &dyn Fn()) -> Result<()>) -> usize {
    let mut errors = 0;
    for nth in 1.. {
        let stream = device().new_stream().unwrap();
        let outcome = work(&stream, &|| {
            sim.take_calls();
            sim.fail_any(nth, CUresult::CUDA_ERROR_UNKNOWN);
        });
        let calls = sim.take_calls();
        // A failure that is left over must land somewhere.
        (calls.len()..nth).for_each(|_| _ = cuda_core::driver_version());
        drop(stream);
        device().synchronize().unwrap();
        default_resource(&device()).unwrap().trim();
        set_copy_threads(0).unwrap();
        assert_eq!(
            (sim.take_reports(), sim.leaks()),
            (vec![], vec![]),
            "after call {nth} of {calls:?}"
        );
        errors += usize::from(outcome.is_err());
        if calls.len() < nth {
            outcome.unwrap();
            break;
        }
    }
    errors
}

#[test]
fn a_growth_that_fails_at_any_call_changes_nothing() {
    for reserved in [0, 64 * MIB] {
        Machine::new().run(|sim| {
            let errors = sweep(sim, |stream, arm| {
                let mut x = VirtualVec::<u8>::new(&device(), reserved).unwrap();
                x.extend_from_slice(stream, &[1, 2, 3]).unwrap();
                let state = |x: &VirtualVec<u8>| (x.address(), x.len(), x.capacity(), x.reserved());
                let before = state(&x);
                arm();
                x.grow_uninit(5 * MIB).inspect_err(|_| {
                    assert_eq!((state(&x), x.to_vec(stream).unwrap()), (before, vec![1, 2, 3]));
                })
            });
            assert!(errors >= 10);
        });
    }
}

#[test]
fn host_memory_and_driver_pools_leave_nothing_when_any_call_fails() {
    Machine::new().run(|sim| {
        let errors = sweep(sim, |stream, arm| {
            arm();
            drop(Buffer::<u8>::zeros_in(stream, 8, host_pool()?)?);
            drop(Buffer::<u8>::zeros_in(stream, 8, PinnedMemory::write_combined(&device()))?);
            drop(Buffer::<u8>::uninit_in(stream, 8 * MIB, PinnedMemory::new(&device()))?);
            Ok(Registered::new(&device(), vec![1])?.into_vec().map(drop)?)
        });
        assert!(errors >= 30);
    });
}

#[test]
fn a_staged_copy_that_fails_at_any_call_is_an_error_or_right() {
    Machine::new().run(|sim| {
        let errors = sweep(sim, |stream, arm| {
            set_copy_threads(1).unwrap();
            let mut x = Buffer::<u8>::uninit(stream, 4 * MIB).unwrap();
            x.fill(stream, 7).unwrap();
            arm();
            x.to_vec(stream).map(|values| assert!(values == vec![7; 4 * MIB]))
        });
        assert!(errors >= 30);
    });
}

#[test]
fn staging_is_bounded_reused_and_left_out_for_pinned_slices() {
    Machine::new().run(|sim| {
        let (a, count) = (device().new_stream().unwrap(), |calls: &[&str], name| {
            calls.iter().filter(|call| **call == name).count()
        });
        set_copy_threads(2).unwrap();
        let (x, mut pinned) = (
            Buffer::<u8>::zeros(&a, 8 * MIB).unwrap(),
            PinnedBuffer::zeros(&device(), 8 * MIB).unwrap(),
        );
        sim.take_calls();
        (0..6).for_each(|_| drop(x.to_vec(&a).unwrap()));
        let calls = sim.take_calls();
        assert!(
            (1..=3).contains(&count(&calls, "cuMemHostAlloc"))
                && count(&calls, "cuMemcpyDtoHAsync_v2") > 6
        );
        x.copy_to_slice(&a, &mut pinned.write().unwrap()).unwrap();
        assert_eq!(copies(sim), ["cuMemcpyDtoHAsync_v2"]);
    });
}
