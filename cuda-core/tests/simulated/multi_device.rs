//! Machines with two and four devices.

use std::sync::Arc;

use cuda_core::{
    Buffer, Device, DeviceMemory, DeviceSlice, ErrorKind, Grid, Kernel, Module, OwnedSlice,
    Program, Result, Signal, Steps, Stream, Until, VirtualMemory, VirtualVec,
};
use cuda_sim::{CUresult, Machine};

use crate::errors::assert_fails;
use crate::fixture::{MIB, SLOW};

struct Gpu {
    device: Device,
    stream: Stream,
    copy: Kernel<(*const u32, *mut u32, u32, u32)>,
}

impl Gpu {
    fn open(ordinal: usize) -> Self {
        let device = Device::open(ordinal).unwrap();
        let image =
            Program::new(include_str!("../support/kernels.cu")).to_ptx(device.arch()).unwrap();
        let copy = Module::load(&device, &image).unwrap().kernel("slow_copy").unwrap();
        Self { stream: device.new_stream().unwrap(), device, copy }
    }

    /// Copies the first 32 values with a kernel.
    fn copy(&self, from: &DeviceSlice<u32>, to: &mut DeviceSlice<u32>) -> Result<()> {
        // SAFETY: all of the tests' memory has that many.
        unsafe { self.copy.launch(&self.stream, Grid::cover(32, 32), (from, to, 32, SLOW)) }
    }

    fn filled(&self, len: usize, value: u32) -> Buffer<u32> {
        let mut buffer = Buffer::uninit(&self.stream, len).unwrap();
        buffer.fill(&self.stream, value).unwrap();
        buffer
    }

    fn read(&self, from: &DeviceSlice<u32>) -> Result<Vec<u32>> {
        let mut own = self.filled(32, 0);
        self.copy(from, &mut own).and_then(|()| own.to_vec(&self.stream))
    }
}

#[test]
fn peer_access_covers_old_and_new_memory_of_every_kind_one_way() {
    Machine::new().devices(2).run(|_| {
        let [a, b] = [0, 1].map(Gpu::open);
        let each_kind = |len| {
            let plain =
                Buffer::uninit_in(&a.stream, len, Arc::new(DeviceMemory::new(&a.device))).unwrap();
            let mut growing = VirtualVec::new(&a.device, len).unwrap();
            growing.extend_from_slice(&a.stream, &vec![0; len]).unwrap();
            let all: [Box<dyn std::ops::DerefMut<Target = DeviceSlice<u32>>>; 4] = [
                Box::new(a.filled(len, 0)),
                Box::new(plain),
                Box::new(OwnedSlice::uninit(&a.device, len).unwrap()),
                Box::new(growing),
            ];
            all
        };
        let old = each_kind(32);
        old.iter().for_each(|memory| {
            assert_fails(b.read(memory), ErrorKind::InvalidArgument, &["device 0"])
        });
        (0..2).for_each(|_| b.device.enable_peer_access(&a.device).unwrap());

        for (value, mut memory) in (1..).zip(old.into_iter().chain(each_kind(2 * MIB))) {
            memory.slice_mut(..32).unwrap().fill(&a.stream, value).unwrap();
            assert_eq!(b.read(&memory).unwrap(), [value; 32]);
            b.copy(&b.filled(32, 99), &mut memory).unwrap();
            assert_eq!(a.read(&memory).unwrap(), [99; 32]);
        }
        assert_fails(a.read(&b.filled(32, 0)), ErrorKind::InvalidArgument, &["device 1"]);
        let foreign = Gpu { copy: a.copy.clone(), ..b };
        assert_fails(
            foreign.read(&foreign.filled(32, 0)),
            ErrorKind::InvalidArgument,
            &["device 0"],
        );
    });
}

#[test]
fn four_devices_pass_values_round_by_kernels_and_copies_with_no_events() {
    for seed in 0..4 {
        Machine::new().devices(4).seed(seed).run(|_| {
            let gpus = [0, 1, 2, 3].map(Gpu::open);
            gpus[1].device.enable_peer_access(&gpus[0].device).unwrap();
            gpus[3].device.enable_peer_access(&gpus[2].device).unwrap();
            let results = [1, 2, 3].map(|round| {
                let mut carried = gpus[0].filled(32, round);
                for gpu in gpus.iter().cycle().skip(1).take(4) {
                    let mut next = gpu.filled(32, 0);
                    match carried.is_reachable_from(&gpu.device) {
                        true => gpu.copy(&carried, &mut next).unwrap(),
                        false => next.copy_from(&gpu.stream, &carried).unwrap(),
                    }
                    // Its pool hands it out again while the peer is still reading it.
                    carried = next;
                }
                carried
            });
            assert_eq!(
                results.map(|result| result.to_vec(&gpus[2].stream).unwrap()),
                [1, 2, 3].map(|n| [n; 32])
            );
        });
    }
}

#[test]
fn without_a_path_copies_still_work() {
    Machine::new().devices(2).without_peer_access().run(|_| {
        let [a, b] = [0, 1].map(Gpu::open);
        assert!(
            a.device.can_access_peer(&a.device).unwrap()
                && !a.device.can_access_peer(&b.device).unwrap()
        );
        assert_fails(b.device.enable_peer_access(&a.device), ErrorKind::Unsupported, &["copy it"]);
        let mut own = b.filled(32, 0);
        own.copy_from(&b.stream, &a.filled(32, 5)).unwrap();
        assert_eq!(b.read(&own).unwrap(), [5; 32]);
    });
}

#[test]
fn access_that_fails_midway_is_not_given_and_can_be_tried_again() {
    Machine::new().devices(2).run(|sim| {
        let [a, b] = [0, 1].map(Gpu::open);
        let memory = a.filled(32, 4);
        sim.fail("cuMemSetAccess", 1, CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        assert_fails(b.device.enable_peer_access(&a.device), ErrorKind::OutOfMemory, &["access"]);
        assert!(!memory.is_reachable_from(&b.device));
        b.device.enable_peer_access(&a.device).unwrap();
        assert_eq!(b.read(&memory).unwrap(), [4; 32]);
    });
}

#[test]
fn steps_events_and_signals_cross_devices() {
    Machine::new().devices(2).run(|sim| {
        let [a, b] = [0, 1].map(Gpu::open);
        b.device.enable_peer_access(&a.device).unwrap();
        let (mut from, mut to, mut steps) =
            (a.filled(32, 0), b.filled(32, 0), Steps::new(&b.device));
        for round in 1..4 {
            from.fill(&a.stream, round).unwrap();
            let step = |s: &Stream| b.copy(&from, &mut to).and_then(|()| from.copy_from(s, &to));
            steps.run(&b.stream, step).unwrap();
            assert_eq!(to.to_vec(&a.stream).unwrap(), [round; 32]);
        }

        let signal = Signal::new(&a.device).unwrap();
        for by_signal in [false, true] {
            let hold = sim.hold(a.stream.as_raw());
            match by_signal {
                true => a
                    .stream
                    .write_value(&signal, 1)
                    .and(b.stream.wait_value(&signal, Until::Equal(1))),
                false => b.stream.follow(&a.stream),
            }
            .unwrap();
            assert!((0..50).all(|_| !b.stream.is_idle().unwrap()));
            drop(hold);
            b.stream.synchronize().unwrap();
        }
    });
}

#[test]
fn a_mapping_in_the_addresses_of_another_device_is_forgotten_when_it_goes() {
    Machine::new().devices(2).run(|_| {
        let [a, b] = [0, 1].map(Gpu::open);
        let addresses = VirtualMemory::new(&a.device).unwrap().reserve(2 * MIB).unwrap();
        let memory = VirtualMemory::new(&b.device).unwrap().create(2 * MIB).unwrap();
        drop(addresses.map(0, &memory).unwrap());
        a.device.enable_peer_access(&b.device).unwrap();
        assert_eq!(a.read(&b.filled(32, 7)).unwrap(), [7; 32]);
    });
}

#[test]
fn a_graph_copies_between_devices_once_either_reaches_the_other() {
    Machine::new().devices(2).run(|_| {
        let ([a, b], mut steps) = ([0, 1].map(Gpu::open), Steps::new(&Device::open(0).unwrap()));
        let (mut here, mut there) = (a.filled(32, 1), b.filled(32, 2));
        let whole = cuda_core::Region::new([16, 2]);
        let refused = |s: &Stream| {
            let mut batch = cuda_core::Batch::new();
            batch.copy(&mut there, &here)?;
            let batched = batch.queue(s);
            for copy in [batched, here.copy_from(s, &there), here.copy_region(s, &there, whole)] {
                assert_fails(copy, ErrorKind::Capture, &["enable_peer_access"]);
            }
            here.fill(s, 3)
        };
        steps.run(&a.stream, refused).unwrap();
        b.device.enable_peer_access(&a.device).unwrap();
        let there_and_back = |s: &Stream| {
            there.copy_from(s, &here).and(here.fill(s, 0)).and(here.copy_region(s, &there, whole))
        };
        steps.run(&a.stream, there_and_back).unwrap();
        assert_eq!([a.read(&here).unwrap(), b.read(&there).unwrap()], [[3; 32]; 2]);
    });
}
