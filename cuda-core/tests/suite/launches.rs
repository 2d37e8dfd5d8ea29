//! Looking up kernels by signature, and launching them with grids, shared memory and declared uses.

use std::ptr;

use cuda_core::{Buffer, ErrorKind, Grid, Launch, Value};

use crate::errors::assert_fails;
use crate::fixture::*;

#[test]
fn a_signature_mismatch_names_the_parameter() {
    let module = module();
    let kind = ErrorKind::TypeMismatch;
    let too_wide = module.kernel::<(*mut f64, i8, f64, i16, bool, f64, *const i32)>("mixed");
    assert_fails(too_wide, kind, &["`mixed`", "parameter 6 has 4 bytes", "`f64` has 8"]);
    let too_few = module.kernel::<(*mut u32, u32)>("add");
    assert_fails(too_few, kind, &["(*mut u32, u32)", "3 parameters", "parameter 3, of 4 bytes"]);
    let too_many = module.kernel::<(*mut u32, u32, u32, f32)>("add");
    assert_fails(too_many, kind, &["no parameter 4 for `f32`"]);
    assert_eq!(module.kernel::<()>("fault").unwrap().name(), "fault");
}

#[test]
fn arguments_of_every_size_reach_the_kernel() {
    let [stream] = streams();
    let mixed =
        module().kernel::<(*mut f64, i8, f64, i16, bool, f32, *const i32)>("mixed").unwrap();
    let mut sums = Buffer::zeros(&stream, 2).unwrap();
    let (mut first, mut second) = sums.split_at_mut(1).unwrap();
    let extra = Buffer::from_slice(&stream, &[7000]).unwrap();
    // SAFETY: the kernel writes one value, and reads one unless the pointer is null.
    unsafe {
        mixed
            .launch(&stream, one_thread(), (&mut first, 20, 0.5, 300, true, 0.25, &extra))
            .unwrap();
        mixed
            .launch(&stream, one_thread(), (&mut second, 1, 0.0, -3, false, 0.0, ptr::null()))
            .unwrap();
    }
    assert_eq!(sums.to_vec(&stream).unwrap(), [7321.75, -1002.0]);
}

#[test]
fn a_grid_has_three_axes() {
    let [stream] = streams();
    let coordinates = module().kernel::<(*mut u32,)>("coordinates").unwrap();
    let mut values = Buffer::zeros(&stream, 8 * 6 * 4).unwrap();
    // SAFETY: there is a value for each thread.
    unsafe { coordinates.launch(&stream, Grid::tile([8, 6, 4], [4, 2, 1]), (&mut values,)) }
        .unwrap();
    let expected = Vec::from_iter((0..192).map(|i| i / 48 * 100 + i / 8 % 6 * 10 + i % 8));
    assert_eq!(values.to_vec(&stream).unwrap(), expected);
}

#[test]
fn a_grid_beyond_the_limits_gives_an_error_that_states_them() {
    let [stream] = streams();
    let mut values = Buffer::zeros(&stream, 1).unwrap();
    for grid in [
        Grid::cover(1, 2048),
        Grid::cover(1, 0),
        Grid::cover(1 << 32, 1),
        Grid::new([1, 70_000], [1, 1]),
    ] {
        // SAFETY: the kernel touches one value.
        let launched = unsafe { KERNELS.add.launch(&stream, grid, (&mut values, 1, 1)) };
        assert_fails(
            launched,
            ErrorKind::InvalidArgument,
            &["`add`", "1 to 1024 threads", "65535"],
        );
    }
    assert_eq!(values.to_vec(&stream).unwrap(), [0]);
}

#[test]
fn dynamic_shared_memory_goes_up_to_the_devices_limit() {
    let [stream] = streams();
    let reverse = module().kernel::<(*mut u32, u32)>("reverse").unwrap();
    let max_bytes = device().properties().max_shared_bytes_per_block;
    let launch = |bytes| Launch::new(Grid::new([1], [256])).shared_bytes(bytes);
    for bytes in [1024, max_bytes.min(96 << 10), max_bytes] {
        let n = bytes / 4;
        let mut values = Buffer::from_slice(&stream, &Vec::from_iter(0..n)).unwrap();
        // SAFETY: there are `n` values, and shared memory for as many.
        unsafe { reverse.launch(&stream, launch(bytes), (&mut values, n)) }.unwrap();
        assert!(values.to_vec(&stream).unwrap().into_iter().eq((0..n).rev()));
    }
    // SAFETY: with no values, the kernel touches nothing.
    let launched = unsafe { reverse.launch(&stream, launch(max_bytes + 1), (ptr::null_mut(), 0)) };
    assert_fails(launched, ErrorKind::InvalidArgument, &[&format!("at most {max_bytes} bytes")]);
}

#[test]
fn declared_uses_are_ordered_like_arguments() {
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Table {
        from: u64,
        to: u64,
        scale: f64,
    }
    impl Value for Table {}

    let [a, b, c] = streams();
    let kernel = module().kernel::<(Table, u32)>("through_table").unwrap();
    let [mut from, mut to] = [(); 2].map(|()| Buffer::<u32>::zeros(&a, 32).unwrap());
    fill_after(&a, &mut from, 10, 2 * SLOW);
    let table = Table { from: from.address(), to: to.address(), scale: 2.5 };
    let launch = Launch::new(Grid::new([1], [32])).reads(&from).writes(&mut to);
    // SAFETY: both buffers have an element for each thread, and the launch declares their use.
    unsafe { kernel.launch(&b, launch, (table, SLOW)) }.unwrap();
    assert_eq!(to.to_vec(&c).unwrap(), [25; 32]);
}
