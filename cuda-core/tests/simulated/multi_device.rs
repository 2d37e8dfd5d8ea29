//! Checks peer access and the ordering of work between devices, on machines with two and four.

use std::ops::DerefMut;
use std::sync::Arc;

use cuda_core::adaptors::Counted;
use cuda_core::{
    Batch, Buffer, Device, DeviceMemory, DeviceSlice, DriverPool, ErrorKind, Grid, Kernel,
    MemoryBudget, MemoryResource, Module, OwnedSlice, Pool, Program, Region, Result, Signal, Steps,
    Stream, Until, VirtualMemory, VirtualVec, set_default_resource,
};
use cuda_sim::{CUresult, Machine};

use crate::errors::assert_fails;
use crate::fixture::{MIB, SLOW};

/// The number of values that the kernel copies. Every buffer in this file has at least that many.
const LEN: usize = 32;

/// A device with a stream, and a slow kernel that copies.
struct Gpu {
    device: Device,
    stream: Stream,
    slow_copy: Kernel<(*const u32, *mut u32, u32, u32)>,
}

impl Gpu {
    fn open(ordinal: usize) -> Self {
        let device = Device::open(ordinal).unwrap();
        let image =
            Program::new(include_str!("../support/kernels.cu")).to_ptx(device.arch()).unwrap();
        let slow_copy = Module::load(&device, &image).unwrap().kernel("slow_copy").unwrap();
        Self { stream: device.new_stream().unwrap(), device, slow_copy }
    }

    /// Copies the first `LEN` values with a kernel, which needs direct access to both slices.
    fn copy_with_kernel(&self, from: &DeviceSlice<u32>, to: &mut DeviceSlice<u32>) -> Result<()> {
        let grid = Grid::cover(LEN, LEN as u32);
        // SAFETY: every buffer in this file has at least `LEN` values.
        unsafe { self.slow_copy.launch(&self.stream, grid, (from, to, LEN as u32, SLOW)) }
    }

    /// Returns the first `LEN` values of `from`, as a kernel on this device reads them.
    fn read_with_kernel(&self, from: &DeviceSlice<u32>) -> Result<Vec<u32>> {
        let mut local = self.filled(LEN, 0);
        self.copy_with_kernel(from, &mut local)?;
        local.to_vec(&self.stream)
    }

    /// Returns a buffer from this device's default pool, filled with `value`.
    fn filled(&self, len: usize, value: u32) -> Buffer<u32> {
        let mut buffer = Buffer::uninit(&self.stream, len).unwrap();
        buffer.fill(&self.stream, value).unwrap();
        buffer
    }

    /// Allocates `len` values in each way that gives device memory.
    fn each_kind_of_memory(&self, len: usize) -> [Box<dyn DerefMut<Target = DeviceSlice<u32>>>; 4] {
        let device_memory = Arc::new(DeviceMemory::new(&self.device));
        let unpooled = Buffer::uninit_in(&self.stream, len, device_memory).unwrap();
        let mut vector = VirtualVec::new(&self.device, len).unwrap();
        vector.extend_from_slice(&self.stream, &vec![0; len]).unwrap();
        [
            Box::new(self.filled(len, 0)),
            Box::new(unpooled),
            Box::new(OwnedSlice::uninit(&self.device, len).unwrap()),
            Box::new(vector),
        ]
    }
}

#[test]
fn peer_access_covers_old_and_new_memory_of_every_kind_in_one_direction() {
    Machine::new().devices(2).run(|_| {
        let [a, b] = [0, 1].map(Gpu::open);
        let old = a.each_kind_of_memory(LEN);
        for memory in &old {
            assert_fails(b.read_with_kernel(memory), ErrorKind::InvalidArgument, &["device 0"]);
        }
        b.device.enable_peer_access(&a.device).unwrap();
        // Enabling it a second time is not an error.
        b.device.enable_peer_access(&a.device).unwrap();

        let new = a.each_kind_of_memory(2 * MIB);
        for (value, mut memory) in (1..).zip(old.into_iter().chain(new)) {
            memory.slice_mut(..LEN).unwrap().fill(&a.stream, value).unwrap();
            assert_eq!(b.read_with_kernel(&memory).unwrap(), [value; LEN]);
            b.copy_with_kernel(&b.filled(LEN, 99), &mut memory).unwrap();
            assert_eq!(a.read_with_kernel(&memory).unwrap(), [99; LEN]);
        }

        // The access does not go in the other direction, and does not cover the peer's kernels.
        let kind = ErrorKind::InvalidArgument;
        assert_fails(a.read_with_kernel(&b.filled(LEN, 0)), kind, &["device 1"]);
        let b = Gpu { slow_copy: a.slow_copy.clone(), ..b };
        assert_fails(b.read_with_kernel(&b.filled(LEN, 0)), kind, &["device 0"]);
    });
}

#[test]
fn values_pass_around_four_devices_in_order_without_explicit_events() {
    for seed in 0..4 {
        Machine::new().devices(4).seed(seed).run(|_| {
            let gpus = [0, 1, 2, 3].map(Gpu::open);
            gpus[1].device.enable_peer_access(&gpus[0].device).unwrap();
            gpus[3].device.enable_peer_access(&gpus[2].device).unwrap();
            let pass_around = |value| {
                let mut current = gpus[0].filled(LEN, value);
                for gpu in [&gpus[1], &gpus[2], &gpus[3], &gpus[0]] {
                    let mut next = gpu.filled(LEN, 0);
                    if current.is_reachable_from(&gpu.device) {
                        gpu.copy_with_kernel(&current, &mut next).unwrap();
                    } else {
                        next.copy_from(&gpu.stream, &current).unwrap();
                    }
                    // This frees the source. Its pool can reuse it while the peer is still reading.
                    current = next;
                }
                current
            };
            let values = [1, 2, 3];
            let results = values.map(pass_around);
            for (result, value) in results.into_iter().zip(values) {
                assert_eq!(result.to_vec(&gpus[2].stream).unwrap(), [value; LEN]);
            }
        });
    }
}

#[test]
fn copies_work_between_devices_that_cannot_have_peer_access() {
    Machine::new().devices(2).without_peer_access().run(|_| {
        let [a, b] = [0, 1].map(Gpu::open);
        assert!(a.device.can_access_peer(&a.device).unwrap());
        assert!(!a.device.can_access_peer(&b.device).unwrap());
        assert_fails(b.device.enable_peer_access(&a.device), ErrorKind::Unsupported, &["copy it"]);
        let mut on_b = b.filled(LEN, 0);
        on_b.copy_from(&b.stream, &a.filled(LEN, 5)).unwrap();
        assert_eq!(b.read_with_kernel(&on_b).unwrap(), [5; LEN]);
    });
}

#[test]
fn enabling_peer_access_grants_nothing_if_it_fails_and_can_be_retried() {
    Machine::new().devices(2).run(|sim| {
        let [a, b] = [0, 1].map(Gpu::open);
        let memory = a.filled(LEN, 4);
        sim.fail("cuMemSetAccess", 1, CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        assert_fails(b.device.enable_peer_access(&a.device), ErrorKind::OutOfMemory, &["access"]);
        assert!(!memory.is_reachable_from(&b.device));
        b.device.enable_peer_access(&a.device).unwrap();
        assert_eq!(b.read_with_kernel(&memory).unwrap(), [4; LEN]);
    });
}

#[test]
fn steps_events_and_signals_order_work_across_devices() {
    Machine::new().devices(2).run(|sim| {
        let [a, b] = [0, 1].map(Gpu::open);
        b.device.enable_peer_access(&a.device).unwrap();
        let mut on_a = a.filled(LEN, 0);
        let mut on_b = b.filled(LEN, 0);
        let mut steps = Steps::new(&b.device);
        for round in 1..4 {
            on_a.fill(&a.stream, round).unwrap();
            let step = |stream: &Stream| {
                b.copy_with_kernel(&on_a, &mut on_b)?;
                on_a.copy_from(stream, &on_b)
            };
            steps.run(&b.stream, step).unwrap();
            assert_eq!(on_b.to_vec(&a.stream).unwrap(), [round; LEN]);
        }

        let signal = Signal::new(&a.device).unwrap();
        for uses_signal in [false, true] {
            let hold = sim.hold(a.stream.as_raw());
            if uses_signal {
                a.stream.write_value(&signal, 1).unwrap();
                b.stream.wait_value(&signal, Until::Equal(1)).unwrap();
            } else {
                b.stream.follow(&a.stream).unwrap();
            }
            for _ in 0..50 {
                assert!(!b.stream.is_idle().unwrap());
            }
            drop(hold);
            b.stream.synchronize().unwrap();
        }
    });
}

#[test]
fn enabling_peer_access_skips_a_dropped_mapping_in_another_devices_address_range() {
    Machine::new().devices(2).run(|_| {
        let [a, b] = [0, 1].map(Gpu::open);
        let addresses = VirtualMemory::new(&a.device).unwrap().reserve(2 * MIB).unwrap();
        let memory = VirtualMemory::new(&b.device).unwrap().create(2 * MIB).unwrap();
        drop(addresses.map(0, &memory).unwrap());
        a.device.enable_peer_access(&b.device).unwrap();
        assert_eq!(a.read_with_kernel(&b.filled(LEN, 7)).unwrap(), [7; LEN]);
    });
}

#[test]
fn a_graph_can_copy_between_devices_once_either_has_access_to_the_other() {
    Machine::new().devices(2).run(|_| {
        let [a, b] = [0, 1].map(Gpu::open);
        let mut steps = Steps::new(&a.device);
        let mut on_a = a.filled(LEN, 1);
        let mut on_b = b.filled(LEN, 2);
        let whole = Region::new([LEN / 2, 2]);
        let without_access = |stream: &Stream| {
            let mut batch = Batch::new();
            batch.copy(&mut on_b, &on_a)?;
            let results = [
                batch.queue(stream),
                on_a.copy_from(stream, &on_b),
                on_a.copy_region(stream, &on_b, whole),
            ];
            for result in results {
                assert_fails(result, ErrorKind::Capture, &["enable_peer_access"]);
            }
            on_a.fill(stream, 3)
        };
        steps.run(&a.stream, without_access).unwrap();

        b.device.enable_peer_access(&a.device).unwrap();
        let there_and_back = |stream: &Stream| {
            on_b.copy_from(stream, &on_a)?;
            on_a.fill(stream, 0)?;
            on_a.copy_region(stream, &on_b, whole)
        };
        steps.run(&a.stream, there_and_back).unwrap();
        assert_eq!(a.read_with_kernel(&on_a).unwrap(), [3; LEN]);
        assert_eq!(b.read_with_kernel(&on_b).unwrap(), [3; LEN]);
    });
}

#[test]
fn another_devices_resource_is_refused_as_the_default_even_with_peer_access() {
    Machine::new().devices(2).run(|_| {
        let [own, other] = [0, 1].map(|ordinal| Device::open(ordinal).unwrap());
        own.enable_peer_access(&other).unwrap();
        let driver_pool = DriverPool::new(&other).unwrap();
        driver_pool.grant_access(&own).unwrap();
        let resources: [Arc<dyn MemoryResource>; 4] = [
            Arc::new(Pool::new(&other).unwrap()),
            Arc::new(Counted::new(Pool::new(&other).unwrap())),
            Arc::new(DeviceMemory::new(&other)),
            Arc::new(driver_pool),
        ];
        for resource in resources {
            let refused = set_default_resource(&own, resource).map(drop);
            assert_fails(refused, ErrorKind::InvalidArgument, &["for another device"]);
        }
        Buffer::<u8>::zeros(&own.new_stream().unwrap(), 4).unwrap();
    });
}

#[test]
fn each_device_has_a_budget_of_its_own() {
    Machine::new().devices(2).run(|_| {
        let streams = [0, 1].map(|ordinal| Device::open(ordinal).unwrap().new_stream().unwrap());
        MemoryBudget::of(streams[0].device()).set_limit(Some(2 << 20));
        let buffers = streams.each_ref().map(|stream| Buffer::<u8>::uninit(stream, 4 << 20));
        assert_eq!(buffers.each_ref().map(Result::is_ok), [false, true]);
        let held = streams.map(|stream| MemoryBudget::of(stream.device()).usage().held_bytes);
        assert_eq!(held, [0, 4 << 20]);
    });
}
