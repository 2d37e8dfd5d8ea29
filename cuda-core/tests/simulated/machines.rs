//! A second device, an old driver, a small device and recycled handles.

use cuda_core::sys::driver::CUdevice_attribute as Attribute;
use cuda_core::{
    Array, Buffer, CompileOption, Device, ErrorKind, Grid, Image, Module, Program, Sampling,
    TensorLayout, TensorMap, Texture,
};
use cuda_sim::Machine;

use crate::errors::assert_fails;
use crate::fixture::*;

#[test]
fn copies_between_devices_are_ordered() {
    Machine::new().devices(2).run(|sim| {
        let ([a], b) = (streams(), Device::open(1).unwrap().new_stream().unwrap());
        let [mut x, mut y] = [&a, &b].map(|stream| Buffer::<u32>::zeros(stream, 64).unwrap());
        let hold = sim.hold(a.as_raw());
        x.fill(&a, 1).unwrap();
        y.copy_from(&b, &x).unwrap();
        assert!(sim.take_calls().contains(&"cuMemcpyPeerAsync"));
        x.fill(&a, 2).unwrap();
        assert!(!b.is_idle().unwrap());
        drop(hold);
        assert_eq!([y.to_vec(&b).unwrap(), x.to_vec(&b).unwrap()], [[1; 64], [2; 64]]);
    });
}

#[test]
fn what_belongs_to_another_device_is_refused_before_the_driver_sees_it() {
    Machine::new().devices(2).run(|_| {
        let ([a], b) = (streams(), Device::open(1).unwrap().new_stream().unwrap());
        let [mut x, mut y] = [&a, &b].map(|stream| Buffer::<u32>::zeros(stream, 64).unwrap());
        let (graph, ()) = captured(&a, |s| add(s, &mut x, 1)).unwrap();
        let results = [
            add(&a, &mut y, 1),
            add(&b, &mut y, 1),
            x.fill(&b, 1),
            graph.launch(&b),
            device().new_event().unwrap().record(&b),
        ];
        for result in results {
            assert_fails(result, ErrorKind::InvalidArgument, &["device 0", "device 1"]);
        }
    });
}

#[test]
fn the_oldest_supported_driver_has_every_function_that_is_needed() {
    const SET: &str = ".version 8.4\n.target sm_75\n.address_size 64
        .entry set(.param .u64 p) { .reg .u64 %p; ld.param.u64 %p, [p]; st.u32 [%p], 7; }";
    Machine::new().driver_version(12, 4).run(|_| {
        let (device, image) = (device(), Image::from_ptx(SET).unwrap());
        let (stream, module) =
            (device.new_stream().unwrap(), Module::load(&device, &image).unwrap());
        let set = module.kernel::<(*mut u32,)>(&module.kernel_names().unwrap()[0]).unwrap();
        let (mut x, event) =
            (Buffer::zeros(&stream, 1).unwrap(), device.new_timing_event().unwrap());
        // SAFETY: the kernel writes one value.
        let work = |s: &_| unsafe { set.launch(s, Grid::cover(1, 1), (&mut x,)) };
        captured(&stream, work).unwrap().0.launch(&stream).unwrap();
        event.record(&stream).unwrap();
        assert_eq!(x.to_vec(&stream).unwrap(), [7]);
        assert!(event.elapsed_since(&event).unwrap().is_zero());
    });
}

#[test]
fn a_full_device_is_an_error_until_something_is_dropped() {
    Machine::new().memory(16 << 20).run(|_| {
        let [stream] = streams();
        let first = Buffer::<u8>::zeros(&stream, 10 << 20).unwrap();
        assert_fails(Buffer::<u8>::zeros(&stream, 12 << 20), ErrorKind::OutOfMemory, &[]);
        drop(first);
        assert_eq!(Buffer::<u8>::zeros(&stream, 12 << 20).unwrap().len(), 12 << 20);
    });
}

#[test]
fn a_stream_with_a_dead_ones_handle_still_waits_for_it() {
    Machine::new().recycle_handles().run(|sim| {
        let [a] = streams();
        let (handle, hold) = (a.as_raw(), sim.hold(a.as_raw()));
        let mut x = Buffer::zeros(&a, 64).unwrap();
        drop(a);
        let [b] = streams();
        add(&b, &mut x, 1).unwrap();
        assert_eq!((b.as_raw(), b.is_idle().unwrap()), (handle, false));
        drop(hold);
        assert_eq!(x.to_vec(&b).unwrap(), [1; 64]);
    });
}

#[test]
fn a_device_that_nvrtc_does_not_know_gets_ptx_if_it_is_newer() {
    let program = Program::new("__global__ void k() {}").kernel("k");
    let machine = |major| {
        Machine::new().attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, major)
    };
    machine(25).run(|_| {
        assert_eq!(cuda_core::build(&device(), &program).unwrap().kernel_names().unwrap(), ["k"]);
        let tuned = program.clone().option(CompileOption::MaxRegisters(32));
        assert_fails(cuda_core::build(&device(), &tuned), ErrorKind::InvalidArgument, &["PTX"]);
    });
    machine(3).run(|_| {
        assert_fails(
            cuda_core::build(&device(), &program),
            ErrorKind::Unsupported,
            &["sm_30", "sm_90"],
        );
    });
}

#[test]
fn hardware_that_is_missing_is_named() {
    Machine::new().driver_version(12, 4).run(|_| {
        let (device, kind) = (device(), ErrorKind::Unsupported);
        let memory = Buffer::<f32>::zeros(&device.new_stream().unwrap(), 64).unwrap();
        assert_fails(Array::<f32>::uninit(&device, [8]), kind, &["no textures"]);
        assert_fails(Texture::of_slice(&memory, Sampling::new()), kind, &["no textures"]);
        assert_fails(
            TensorMap::new(&device, &memory, &TensorLayout::tiled(&[64], &[16])),
            kind,
            &["no tensor maps"],
        );
        assert_fails(device.partition(&[2]).unwrap()[0].new_stream(), kind, &["12.5"]);
    });
}
