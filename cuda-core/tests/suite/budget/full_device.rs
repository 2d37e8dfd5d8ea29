//! Making room on a device that is really full.

use cuda_core::{Array, DriverPool, Module, OwnedSlice, Program, ShortageKind};

use super::*;

/// Makes the default pool take all of the device's memory, and hold it idle.
fn fill_device_with_idle_memory(stream: &Stream) {
    let mut blocks = Vec::new();
    let mut size = device().properties().total_memory.next_power_of_two();
    while size >= 2 * MIB {
        match allocate(stream, size) {
            Ok(block) => blocks.push(block),
            Err(_) => size /= 2,
        }
    }
}

#[test]
fn what_the_driver_allocates_gets_the_memory_that_the_pool_holds_idle() {
    with_budget(None, |budget, stream| {
        let source = "__device__ char table[128 << 20]; __global__ void touch() { table[0] = 1; }";
        let image = Program::new(source).kernel("touch").to_ptx(device().arch()).unwrap();
        let driver_pool = DriverPool::new(&device()).unwrap();
        let requests: [&dyn Fn() -> Result<()>; 2] =
            [&|| Module::load(&device(), &image)?.kernel::<()>("touch").map(drop), &|| {
                Buffer::<u8>::uninit_in(&stream, 128 * MIB, driver_pool.clone()).map(drop)
            }];
        for request in requests {
            fill_device_with_idle_memory(&stream);
            request().unwrap();
            assert_eq!(budget.usage().held_bytes, 0);
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn an_array_gets_the_memory_that_the_pool_holds_idle_on_a_gpu() {
    with_budget(None, |_, stream| {
        fill_device_with_idle_memory(&stream);
        Array::<u32>::uninit(&device(), [4096, 4096]).unwrap();
    });
}

#[test]
fn the_pool_gets_the_memory_that_a_driver_pool_holds_idle() {
    with_budget(None, |_, stream| {
        let bytes = device().free_memory().unwrap() / 4 * 3;
        let driver_pool = DriverPool::new(&device()).unwrap();
        drop(Buffer::<u8>::uninit_in(&stream, bytes, driver_pool.clone()).unwrap());
        device().synchronize().unwrap();
        assert!(device().free_memory().unwrap() < bytes / 2);
        allocate(&stream, bytes / 3 * 2).unwrap();
    });
}

#[test]
fn after_a_step_has_filled_the_device_the_error_says_so_and_the_memory_is_back() {
    with_budget(None, |budget, stream| {
        let tenth = device().free_memory().unwrap() / 10;
        let _outside = allocate(&stream, 2 * tenth).unwrap();
        let mut steps = Steps::new(&device());
        let failed = steps.run(&stream, |stream| {
            std::iter::repeat_with(|| allocate(stream, tenth)).collect::<Result<Vec<_>>>()
        });
        assert_eq!(failed.as_ref().unwrap_err().shortage().unwrap().kind, ShortageKind::Device);
        let words = ["the device is full", "in the default pool", "in arenas", "other processes"];
        assert_fails(failed, ErrorKind::OutOfMemory, &words);
        assert_eq!(budget.usage().arenas.held_bytes, 0);

        let _most = allocate(&stream, 6 * tenth).unwrap();
        let words = ["the device is full", "in the default pool"];
        assert_fails(allocate(&stream, 3 * tenth), ErrorKind::OutOfMemory, &words);
    });
}

#[test]
fn memory_that_the_budget_does_not_count_is_not_judged_by_its_limit() {
    with_budget(None, |budget, stream| {
        let fifth = device().free_memory().unwrap() / 5;
        budget.set_limit(Some(3 * fifth));
        drop(allocate(&stream, 2 * fifth).unwrap());
        Buffer::<u8>::uninit_in(&stream, 4 * fifth, DriverPool::new(&device()).unwrap()).unwrap();
    });
}

#[test]
fn a_request_for_more_than_the_device_has_takes_nothing_from_others() {
    with_budget(None, |budget, stream| {
        budget.on_pressure(|_| panic!("no callback can help"));
        drop(allocate(&stream, 8 * MIB).unwrap());
        let too_much = 2 * device().properties().total_memory;
        let errors = [
            OwnedSlice::<u8>::uninit(&device(), too_much).map(drop),
            allocate(&stream, too_much).map(drop),
            vector(too_much).map(drop),
            Steps::new(&device()).run(&stream, |stream| allocate(stream, too_much).map(drop)),
        ];
        for error in errors {
            assert_fails(error, ErrorKind::OutOfMemory, &["the device is full"]);
        }
        assert_eq!(budget.usage().held_bytes, 8 * MIB);
    });
}
