//! The budget's limit, its counters and its pressure callback.

use std::sync::atomic::Ordering::Release;
use std::sync::{Arc, Mutex};
use std::thread;

use cuda_core::{
    DeviceMemory, HolderUsage, Pool, Shortage, ShortageKind, Signal, Until, VirtualMemory,
};

use super::*;

#[test]
fn the_limit_covers_every_holder_and_the_error_names_them() {
    with_budget(Some(64 * MIB), |budget, stream| {
        let own_pool = pool();
        let mut steps = Steps::new(&device());
        let _buffer = allocate(&stream, 8 * MIB).unwrap();
        let _in_own_pool = Buffer::<u8>::uninit_in(&stream, 4 * MIB, own_pool.clone()).unwrap();
        let _in_arena = steps.run(&stream, |stream| allocate(stream, 16 * MIB)).unwrap();
        let mut cache = vector(20 * MIB).unwrap();
        let direct = |bytes| Buffer::<u8>::uninit_in(&stream, bytes, DeviceMemory::new(&device()));
        let _direct = direct(2 * MIB).unwrap();

        let errors = [
            allocate(&stream, 16 * MIB).map(drop),
            Buffer::<u8>::uninit_in(&stream, 16 * MIB, own_pool).map(drop),
            step_with_temporary(&mut steps, &stream, 16 * MIB),
            cache.grow_uninit(36 * MIB),
            direct(16 * MIB).map(drop),
            VirtualMemory::new(&device()).unwrap().create(16 * MIB).map(drop),
        ];
        for error in errors {
            let Shortage { kind, held, limit, .. } =
                *error.as_ref().unwrap_err().shortage().unwrap();
            assert_eq!((kind, held, limit), (ShortageKind::Budget, 50 * MIB, 64 * MIB));
            let words = [
                "memory budget has no room",
                "holds 50.0 MiB under a limit of 64.0 MiB",
                "8.0 MiB in the default pool (8.0 MiB live)",
                "4.0 MiB in other pools",
                "16.0 MiB in arenas",
                "20.0 MiB in vectors",
                "2.0 MiB in direct allocations",
            ];
            assert_fails(error, ErrorKind::OutOfMemory, &words);
        }
        allocate(&stream, 14 * MIB).unwrap();
        assert_eq!(budget.usage().peak_held_bytes, 64 * MIB);

        budget.set_limit(None);
        cache.grow_uninit(100 * MIB).unwrap();
    });
}

#[test]
fn holders_take_turns_at_the_whole_limit() {
    with_budget(Some(64 * MIB), |budget, stream| {
        let own_pool = pool();
        let mut all_steps = [(); 2].map(|()| Steps::new(&device()));
        for _ in 0..3 {
            Buffer::<u8>::zeros(&stream, 64 * MIB).unwrap();
            for steps in &mut all_steps {
                step_with_temporary(steps, &stream, 64 * MIB).unwrap();
            }
            vector(64 * MIB).unwrap();
            Buffer::<u8>::zeros_in(&stream, 64 * MIB, own_pool.clone()).unwrap();
            Buffer::<u8>::zeros_in(&stream, 64 * MIB, DeviceMemory::new(&device())).unwrap();
        }
        assert_eq!(budget.usage().peak_held_bytes, 64 * MIB);
    });
}

#[test]
fn usage_follows_each_holder_and_its_peaks_can_be_reset() {
    with_budget(None, |budget, stream| {
        drop(allocate(&stream, 32 * MIB).unwrap());
        let buffer = allocate(&stream, 3 * MIB).unwrap();
        let mut cache = vector(6 * MIB).unwrap();
        cache.truncate(MIB);
        let memory = VirtualMemory::new(&device()).unwrap();
        let mapping = memory.reserve(2 * MIB).unwrap().map(0, &memory.create(1).unwrap()).unwrap();

        let figures = |it: HolderUsage| {
            [it.live_bytes, it.held_bytes, it.peak_live_bytes, it.peak_held_bytes].map(|b| b / MIB)
        };
        let usage = budget.usage();
        assert_eq!(figures(usage.default_pool), [3, 32, 32, 32]);
        assert_eq!(figures(usage.vectors), [1, 6, 6, 6]);
        assert_eq!(figures(usage.direct), [2, 2, 2, 2]);
        assert_eq!((usage.live_bytes, usage.held_bytes, usage.limit), (6 * MIB, 40 * MIB, None));

        drop((buffer, cache, mapping));
        budget.trim();
        assert_eq!((budget.usage().held_bytes, budget.usage().peak_held_bytes), (0, 40 * MIB));
        budget.reset_peaks();
        drop(allocate(&stream, 5 * MIB).unwrap());
        let usage = budget.usage();
        assert_eq!(figures(usage.default_pool), [0, 6, 5, 6]);
        assert_eq!((figures(usage.vectors), usage.peak_held_bytes), ([0; 4], 6 * MIB));
    });
}

#[test]
fn lowering_the_limit_releases_idle_memory_and_keeps_live_memory() {
    with_budget(None, |budget, stream| {
        let live = Buffer::<u8>::zeros(&stream, 16 * MIB).unwrap();
        drop(Buffer::<u8>::zeros(&stream, 48 * MIB).unwrap());
        budget.set_limit(Some(8 * MIB));
        assert_eq!(budget.usage().held_bytes, 16 * MIB);
        assert_fails(allocate(&stream, 2 * MIB), ErrorKind::OutOfMemory, &["limit of 8.0 MiB"]);
        assert_eq!(live.get(&stream, 0).unwrap(), 0);

        // The pool does not keep the live memory for reuse once it has been freed.
        drop(live);
        stream.synchronize().unwrap();
        assert_fails(allocate(&stream, 16 * MIB), ErrorKind::OutOfMemory, &[]);
        assert_eq!(budget.usage().held_bytes, 0);
    });
}

#[test]
fn the_pressure_callback_serves_every_holder_and_no_hopeless_request() {
    with_budget(Some(32 * MIB), |budget, stream| {
        let cache = Arc::new(Mutex::new(Vec::new()));
        let evictable = cache.clone();
        let callback_stream = stream.clone();
        budget.on_pressure(move |shortage| {
            assert_eq!((shortage.kind, shortage.limit), (ShortageKind::Budget, 32 * MIB));
            // This would recurse if the callback were called for its own allocations.
            assert!(allocate(&callback_stream, 32 * MIB).is_err());
            evictable.lock().unwrap().pop().is_some()
        });
        let slabs =
            Pool::builder(&device()).upstream(DeviceMemory::new(&device())).build().unwrap();
        let requests: [&dyn Fn(usize) -> Result<()>; 4] = [
            &|bytes| allocate(&stream, bytes).map(drop),
            &|bytes| vector(bytes).map(drop),
            &|bytes| Steps::new(&device()).run(&stream, |s| allocate(s, bytes).map(drop)),
            &|bytes| Buffer::<u8>::uninit_in(&stream, bytes, slabs.clone()).map(drop),
        ];
        for request in requests {
            cache.lock().unwrap().clear();
            let full = [(); 4].map(|()| Buffer::<u8>::zeros(&stream, 8 * MIB).unwrap());
            cache.lock().unwrap().extend(full);
            assert_fails(request(34 * MIB), ErrorKind::OutOfMemory, &[]);
            assert_eq!(cache.lock().unwrap().len(), 4);
            request(16 * MIB).unwrap();
            assert_eq!(cache.lock().unwrap().len(), 2);
        }
    });
}

#[test]
fn threads_whose_live_bytes_fit_never_run_out() {
    with_budget(Some(64 * MIB), |budget, _| {
        let work = |seed: u64| {
            let [stream] = streams();
            let own_pool = pool();
            let mut all_steps = [(); 2].map(|()| Steps::new(&device()));
            for round in 0..500 {
                match scramble(2 * round + seed) % 4 {
                    0 => drop(allocate(&stream, 24 * MIB).unwrap()),
                    1 => {
                        drop(Buffer::<u8>::uninit_in(&stream, 24 * MIB, own_pool.clone()).unwrap())
                    }
                    other => {
                        let steps = &mut all_steps[other as usize - 2];
                        let step = |s: &Stream| allocate(s, 24 * MIB)?.slice_mut(..4)?.fill(s, 1);
                        steps.run(&stream, step).unwrap();
                    }
                }
            }
        };
        thread::scope(|scope| [0, 1].map(|seed| scope.spawn(move || work(seed))).map(drop));
        assert!(budget.usage().peak_held_bytes <= 64 * MIB);
    });
}

#[test]
fn making_room_waits_for_other_work_but_not_for_a_signal() {
    with_budget(Some(256 * MIB), |budget, stream| {
        let [waiting] = streams();
        let slabs =
            Pool::builder(&device()).upstream(DeviceMemory::new(&device())).build().unwrap();
        drop([(); 2].map(|()| Buffer::<u8>::uninit_in(&stream, 64 * MIB, slabs.clone()).unwrap()));
        let mut busy = Buffer::<u32>::uninit(&stream, 24 * MIB).unwrap();
        fill_after(&stream, &mut busy.slice_mut(..4).unwrap(), 1, SLOW);
        let signal = Signal::new(&device()).unwrap();
        waiting.wait_value(&signal, Until::Equal(1)).unwrap();

        drop(busy);
        let mut cache = vector(0).unwrap();
        let after_other_work = cache.grow_uninit(96 * MIB);
        // Freeing the slabs would wait for the whole device, and so for the signal.
        budget.trim();
        let behind_the_signal = cache.grow_uninit(192 * MIB);
        signal.on_host().unwrap().store(1, Release);

        after_other_work.unwrap();
        assert_fails(behind_the_signal, ErrorKind::OutOfMemory, &["waiting for a signal"]);
        waiting.synchronize().unwrap();
        cache.grow_uninit(192 * MIB).unwrap();
    });
}
