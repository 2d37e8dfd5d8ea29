//! Checkpointing and restoring processes. Each test does that only to a process of its own.

use std::io::{BufRead, BufReader, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, io, process, thread};

use cuda_core::ProcessState::{Checkpointed, Locked, Running};
use cuda_core::{
    Buffer, Device, DeviceMemory, DeviceSlice, DriverPool, ErrorKind, ManagedMemory, PinnedBuffer,
    PinnedMemory, Process, Steps, VirtualMemory, VirtualVec,
};

use crate::errors::assert_fails;
use crate::fixture::*;

const TIMEOUT: Duration = Duration::from_secs(5);
/// How long a test's own process may live.
const LIFETIME: Duration = Duration::from_secs(20);

fn abort_after_lifetime() {
    thread::spawn(|| {
        thread::sleep(LIFETIME);
        process::abort();
    });
}

/// Runs `test` in a new process, which it may checkpoint.
#[track_caller]
fn in_own_process(test: impl FnOnce(Process)) {
    cuda_sim::isolate(&[], || {
        abort_after_lifetime();
        device();
        test(Process::current());
    });
}

#[test]
fn memory_kernels_and_graphs_survive_a_checkpoint() {
    in_own_process(|process| {
        let [a] = streams();
        let mut x = Buffer::<u32>::zeros(&a, 1000).unwrap();
        let pinned = PinnedBuffer::from_slice(&device(), &[9u32; 1000]).unwrap();
        let (graph, ()) = captured(&a, |s| add(s, &mut x, 1)).unwrap();
        let mut steps = Steps::new(&device());
        steps.run(&a, |s| add(s, &mut x, 1)).unwrap();
        fill_after(&a, &mut x, 5, SLOW);
        let on_host = pinned.read().unwrap();

        assert_eq!(process.state().unwrap(), Running);
        assert!(process.restore_thread_id().unwrap() > 0);
        let locked = process.lock(TIMEOUT).unwrap();
        assert_eq!(process.state().unwrap(), Locked);
        let checkpointed = locked.checkpoint().unwrap();
        assert_eq!(process.state().unwrap(), Checkpointed);
        assert_eq!(*on_host, [9; 1000]);
        let locked = checkpointed.restore().unwrap();
        assert_eq!(process.state().unwrap(), Locked);
        locked.unlock().unwrap();
        assert_eq!(process.state().unwrap(), Running);

        graph.launch(&a).unwrap();
        steps.run(&a, |s| add(s, &mut x, 10)).unwrap();
        add(&a, &mut x, 100).unwrap();
        assert_eq!(x.to_vec(&a).unwrap(), [116; 1000]);
        drop(on_host);
        x.copy_from(&a, &pinned).unwrap();
        assert_eq!(x.to_vec(&a).unwrap(), [9; 1000]);
    });
}

#[test]
fn other_threads_and_the_librarys_own_wait_for_the_end_of_a_checkpoint() {
    in_own_process(|process| {
        let [a, b] = streams();
        let plain = || Buffer::<u32>::zeros_in(&a, 1000, DeviceMemory::new(&device())).unwrap();
        let is_over = AtomicBool::new(false);
        thread::scope(|threads| {
            let worker = threads.spawn(|| {
                let mut rounds = 0;
                while rounds == 0 || !is_over.load(Relaxed) {
                    let mut x = Buffer::from_slice(&b, &[rounds; 100]).unwrap();
                    add(&b, &mut x, 1).unwrap();
                    rounds += 1;
                    assert_eq!(x.to_vec(&b).unwrap(), [rounds; 100]);
                }
            });
            let dropped_meanwhile = plain();
            // This is dropped in a callback, so the library's thread frees it a little later.
            let mut freed_in_background = Some(plain());
            a.host_callback(move || drop(freed_in_background.take())).unwrap();

            let checkpointed = process.lock(TIMEOUT).unwrap().checkpoint().unwrap();
            drop(dropped_meanwhile);
            assert_fails(a.synchronize(), ErrorKind::Forbidden, &["locked its own process"]);
            assert_fails(process.lock(TIMEOUT), ErrorKind::InvalidArgument, &["already"]);
            thread::sleep(Duration::from_millis(500));
            is_over.store(true, Relaxed);
            drop(checkpointed);
            worker.join().unwrap();
        });
        assert_eq!(plain().to_vec(&a).unwrap(), [0; 1000]);
    });
}

#[test]
fn no_failure_leaves_the_process_locked() {
    in_own_process(|process| {
        let [a] = streams();
        let assert_runs = || {
            assert_eq!(process.state().unwrap(), Running);
            assert_eq!(Buffer::from_slice(&a, &[7]).unwrap().to_vec(&a).unwrap(), [7]);
        };
        drop(process.lock(Duration::MAX).unwrap());
        assert_runs();

        let panics = || {
            let _checkpointed = process.lock(TIMEOUT).unwrap().checkpoint().unwrap();
            std::panic::resume_unwind(Box::new(()));
        };
        assert!(catch_unwind(AssertUnwindSafe(panics)).unwrap_err().is::<()>());
        assert_runs();

        let gate = Gate::close(&a);
        assert_fails(process.lock(Duration::ZERO), ErrorKind::NotReady, &["in time"]);
        gate.open();
        assert_runs();

        assert_fails(captured(&a, |_| process.lock(TIMEOUT)), ErrorKind::Capture, &["lock itself"]);
        assert_fails(process.adopt_lock(), ErrorKind::InvalidArgument, &["is running, not locked"]);
        // The scope cannot wait for its copy, but the lock has done so.
        let escaped = cuda_core::scope(|scope| {
            Buffer::<u32>::zeros(&a, 4)?.copy_from(&a, &scope.lend(&[1, 2, 3, 4]))?;
            process.lock(TIMEOUT)
        });
        drop(escaped);
        assert_runs();

        let _managed = Buffer::<u8>::zeros_in(&a, 64, ManagedMemory::new(&device()).unwrap());
        let refused = process.lock(TIMEOUT).unwrap().checkpoint();
        assert_fails(refused, ErrorKind::Unsupported, &["checkpointing process", "managed"]);
        assert_runs();
    });
    for id in [0, u32::MAX] {
        assert_fails(Process::new(id), ErrorKind::InvalidArgument, &["not the id"]);
    }
}

#[test]
fn a_process_refuses_a_checkpoint_while_it_has_host_memory_that_would_not_survive() {
    in_own_process(|process| {
        let [a] = streams();
        let checkpoint = || process.lock(TIMEOUT).unwrap().checkpoint();
        let assert_refused = |memory: &DeviceSlice<u32>| {
            // This frees what the case before has dropped.
            device().synchronize().unwrap();
            assert_fails(checkpoint(), ErrorKind::Unsupported, &["on the host"]);
            assert_eq!(memory.to_vec(&a).unwrap(), counting(1000));
        };

        let source = VirtualMemory::on_host(&device(), None).unwrap();
        let mut vector = VirtualVec::new_in(1000, &source).unwrap();
        vector.extend_from_slice(&a, &counting(1000)).unwrap();
        drop(source);
        assert_refused(&vector);
        drop(vector);

        for node in [None, Some(0)] {
            let pool = DriverPool::builder(&device()).on_host(node).build().unwrap();
            assert_refused(&Buffer::from_slice_in(&a, &counting(1000), pool).unwrap());
        }
        let write_combined = PinnedMemory::write_combined(&device());
        assert_refused(&Buffer::from_slice_in(&a, &counting(1000), write_combined).unwrap());

        device().synchronize().unwrap();
        checkpoint().unwrap().restore().unwrap().unlock().unwrap();
        assert_eq!(Buffer::from_slice(&a, &[7]).unwrap().to_vec(&a).unwrap(), [7]);
    });
}

#[test]
fn a_checkpoint_can_be_left_adopted_and_restored_at_the_second_try() {
    in_own_process(|process| {
        let [a] = streams();
        let x = Buffer::from_slice(&a, &counting(1000)).unwrap();
        let stay = Vec::from_iter(Device::list().unwrap().iter().map(|gpu| (gpu.uuid, gpu.uuid)));
        process.lock(TIMEOUT).unwrap().checkpoint().unwrap().leave();
        assert_eq!(process.state().unwrap(), Checkpointed);

        let adopted = process.adopt_checkpoint().unwrap();
        let rejected = adopted.restore_onto(&[([1; 16], [2; 16])]).unwrap_err();
        assert_eq!(rejected.error().kind(), ErrorKind::InvalidArgument);
        rejected.into_inner().restore_onto(&stay).unwrap().unlock().unwrap();
        assert_eq!(x.to_vec(&a).unwrap(), counting(1000));
    });
}

/// The environment variable that makes the test below play the process that is checkpointed.
const ROLE: &str = "CUDA_CORE_TEST_CHECKPOINT_TARGET";
const TARGET_BYTES: usize = 512 * MIB;

/// Answers each line of standard input with a value from device memory.
fn serve() {
    abort_after_lifetime();
    let [a] = streams();
    let mut x = Buffer::<u32>::zeros(&a, TARGET_BYTES / 4).unwrap();
    for _ in io::stdin().lines() {
        add(&a, &mut x, 1).unwrap();
        println!("\nanswer {}", x.get(&a, x.len() - 1).unwrap());
    }
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "the simulator checkpoints only the calling process"]
fn another_process_gives_up_its_memory_and_goes_on_on_a_gpu() {
    if env::var_os(ROLE).is_some() {
        return serve();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", thread::current().name().unwrap(), "--include-ignored", "--nocapture"])
        .env(ROLE, "1");
    let mut child =
        KillOnDrop(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let mut questions = child.0.stdin.take().unwrap();
    let lines = BufReader::new(child.0.stdout.take().unwrap()).lines().map_while(Result::ok);
    let (sender, answers) = mpsc::channel();
    thread::spawn(move || {
        lines.filter(|line| line.starts_with("answer")).try_for_each(|line| sender.send(line))
    });
    writeln!(questions).unwrap();
    assert_eq!(answers.recv_timeout(LIFETIME).unwrap(), "answer 1");

    let process = Process::new(child.0.id()).unwrap();
    let free_before = device().free_memory().unwrap();
    let locked = process.lock(TIMEOUT).unwrap();
    assert_fails(process.lock(TIMEOUT), ErrorKind::InvalidArgument, &["not in the state"]);
    locked.checkpoint().unwrap().leave();
    assert!(device().free_memory().unwrap() >= free_before + TARGET_BYTES);
    writeln!(questions).unwrap();
    assert!(answers.recv_timeout(Duration::from_millis(300)).is_err());

    std::mem::forget(process.adopt_checkpoint().unwrap().restore().unwrap());
    drop(process.adopt_lock().unwrap());
    assert_eq!(answers.recv_timeout(TIMEOUT).unwrap(), "answer 2");

    drop(child);
    assert_fails(process.state(), ErrorKind::NotFound, &["does not exist"]);
    let without_cuda = KillOnDrop(Command::new("sleep").arg("10").spawn().unwrap());
    let refused = Process::new(without_cuda.0.id()).unwrap().lock(TIMEOUT);
    assert_fails(refused, ErrorKind::NotFound, &["has not started CUDA"]);
}
