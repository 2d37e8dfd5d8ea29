//! Checks the library on the simulator's strict mode, in which the driver does no more than NVIDIA
//! documents. `cargo xtask test` also runs all of `tests/suite` in that mode.

use cuda_core::sys::driver as sys;
use std::sync::Arc;

use cuda_core::{Buffer, Device, DeviceMemory, MemoryResource, Pool};
use cuda_sim::Machine;

use crate::demo;

#[test]
fn the_demo_runs_where_every_call_needs_a_current_context() {
    Machine::new().strict(true).run(|_| {
        let device = Device::open(0).unwrap();
        let stream = device.new_stream().unwrap();
        // SAFETY: the stream is live.
        let raw = unsafe { sys::cuStreamSynchronize(stream.as_raw()) };
        assert_eq!(raw.unwrap_err().code(), Some(sys::CUresult::CUDA_ERROR_INVALID_CONTEXT.0));
        demo::run(&device, 64, &mut |_| ()).unwrap();
    });
}

#[test]
fn more_can_be_allocated_than_the_driver_estimates_to_be_free() {
    Machine::new().strict(true).memory(256 << 20).run(|_| {
        let device = Device::open(0).unwrap();
        let stream = device.new_stream().unwrap();
        assert!(device.free_memory().unwrap() < 240 << 20);
        assert_eq!(Buffer::<u8>::uninit(&stream, 240 << 20).unwrap().len(), 240 << 20);
    });
}

#[test]
fn room_is_made_for_a_request_that_the_estimate_says_cannot_fit() {
    Machine::new().strict(true).memory(256 << 20).run(|_| {
        let device = Device::open(0).unwrap();
        let stream = device.new_stream().unwrap();
        let direct = DeviceMemory::new(&device);
        let slabs = Pool::builder(&device).upstream(direct.clone()).build().unwrap();
        let resources: [Arc<dyn MemoryResource>; 2] = [Arc::new(direct), Arc::new(slabs)];
        for resource in resources {
            drop(Buffer::<u8>::uninit(&stream, 32 << 20).unwrap());
            drop(Buffer::<u8>::uninit_in(&stream, 32 << 20, resource.clone()).unwrap());
            Buffer::<u8>::uninit_in(&stream, 250 << 20, resource).unwrap();
        }
    });
}
