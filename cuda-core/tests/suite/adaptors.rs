//! The behaviour that each resource adaptor adds, and replacing a device's default resource.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, OnceLock};
use std::{fs, mem};

use cuda_core::adaptors::*;
use cuda_core::{
    Buffer, ErrorKind, MemoryResource, PageableMemory, Result, Stream, default_resource,
    set_default_resource,
};
use cuda_mem::AllocationLog;

use crate::errors::assert_fails;
use crate::fixture::*;

fn allocate(
    stream: &Stream,
    bytes: usize,
    resource: &(impl MemoryResource + Clone),
) -> Result<Buffer<u8>> {
    Buffer::uninit_in(stream, bytes, resource.clone())
}

#[test]
fn a_limit_can_be_reached_exactly_but_not_exceeded() {
    let [a] = streams();
    let limited = Limited::new(pool(), 1000);
    let first = allocate(&a, 600, &limited).unwrap();
    let _second = allocate(&a, 400, &limited).unwrap();
    let shortage = *allocate(&a, 1, &limited).unwrap_err().shortage().unwrap();
    assert_eq!(shortage.requested, 1);
    assert_eq!(shortage.live, 1000);
    assert_eq!(shortage.limit, 1000);
    drop(first);
    assert_eq!((allocate(&a, 600, &limited).unwrap().len(), limited.live_bytes()), (600, 1000));

    let outer = Limited::new(limited, 5000);
    assert_fails(allocate(&a, 2000, &outer), ErrorKind::OutOfMemory, &["limit is 1000"]);
    assert_eq!(outer.live_bytes(), 0);
}

#[test]
fn the_aligned_adaptor_aligns_addresses_and_pads_sizes() {
    let [a] = streams();
    let counted = Counted::new(pool());
    let aligned = Aligned::new(counted.clone(), 1 << 16).unwrap();
    let buffers = [1, 70_000].map(|bytes| allocate(&a, bytes, &aligned).unwrap());
    assert_eq!(buffers.each_ref().map(|buffer| buffer.address() % (1 << 16)), [0; 2]);
    assert_eq!(counted.counts().live_bytes, 3 << 16);
    drop(buffers);
    assert_eq!(counted.counts().live_bytes, 0);
    for alignment in [0, 300] {
        assert_fails(
            Aligned::new(pool(), alignment),
            ErrorKind::InvalidArgument,
            &["power of two"],
        );
    }
}

#[test]
fn counts_follow_allocations_frees_and_failures() {
    let [a] = streams();
    let counted = Counted::new(Limited::new(pool(), 1000));
    drop([100, 200, 300].map(|bytes| allocate(&a, bytes, &counted).unwrap()));
    let _kept = allocate(&a, 50, &counted).unwrap();
    allocate(&a, 2000, &counted).unwrap_err();
    let counts = counted.counts();
    assert_eq!(counts.live_bytes, 50);
    assert_eq!(counts.peak_live_bytes, 600);
    assert_eq!(counts.total_bytes, 650);
    assert_eq!(counts.live_blocks, 1);
    assert_eq!(counts.peak_live_blocks, 3);
    assert_eq!(counts.total_blocks, 4);
    assert_eq!(counts.failures, 1);
    counted.reset_peaks();
    assert_eq!((counted.counts().peak_live_bytes, counted.counts().peak_live_blocks), (50, 1));
}

#[test]
fn a_forgotten_buffer_is_listed_with_a_backtrace_on_request() {
    let [a] = streams();
    for (tracked, has_backtrace) in [
        (Tracked::new(PageableMemory::new()), false),
        (Tracked::with_backtraces(PageableMemory::new()), true),
    ] {
        let [freed, leaked] = [10, 20].map(|bytes| allocate(&a, bytes, &tracked).unwrap());
        let expected = format!("20 bytes at {:#x}", leaked.address());
        drop(freed);
        mem::forget(leaked);
        let [leak] = &tracked.live_blocks()[..] else { panic!("{:?}", tracked.live_blocks()) };
        assert!(leak.to_string().starts_with(&expected));
        let is_captured = |trace: &Arc<std::backtrace::Backtrace>| {
            trace.status() == std::backtrace::BacktraceStatus::Captured
        };
        assert_eq!(leak.backtrace.as_ref().is_some_and(is_captured), has_backtrace);
    }
}

#[test]
fn the_failure_callback_is_called_until_there_is_room_but_never_recursively() {
    let [a] = streams();
    let cache = Arc::new(Mutex::new(Vec::new()));
    let requested_sizes = Arc::new(Mutex::new(Vec::new()));
    let limited = Limited::new(pool(), 300);
    let itself = Arc::new(OnceLock::<OnFailure>::new());
    let evict = {
        let a = a.clone();
        let cache = cache.clone();
        let requested_sizes = requested_sizes.clone();
        let itself = Arc::downgrade(&itself);
        move |size, _: &_| {
            requested_sizes.lock().unwrap().push(size);
            // This allocation fails inside the callback, and must not call the callback again.
            allocate(&a, 999, itself.upgrade().unwrap().get().unwrap()).unwrap_err();
            cache.lock().unwrap().pop().is_some()
        }
    };
    let resource = itself.get_or_init(|| OnFailure::new(limited.clone(), evict));
    *cache.lock().unwrap() = [100; 3].map(|bytes| allocate(&a, bytes, &limited).unwrap()).into();
    let _fits = allocate(&a, 150, resource).unwrap();
    assert_fails(allocate(&a, 200, resource), ErrorKind::OutOfMemory, &[]);
    assert_eq!(*requested_sizes.lock().unwrap(), [150, 150, 200, 200]);
}

#[test]
fn a_log_has_the_columns_of_rmm_and_can_be_read_back() {
    let [a, b] = streams();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("log.csv");
    let logged = Logged::to_file(Limited::new(pool(), 1000), &file).unwrap();
    let mut x = allocate(&a, 100, &logged).unwrap();
    let _kept = allocate(&a, 200, &logged).unwrap();
    let address = format!("{:#x}", x.address());
    allocate(&b, 900, &logged).unwrap_err();
    x.fill(&b, 0).unwrap();
    drop(x);

    let text = fs::read_to_string(&file).unwrap();
    let rows = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split(','))));
    assert_eq!(rows[0], ["Thread", "Time", "Action", "Pointer", "Size", "Stream"]);
    assert_eq!(
        [&rows[1][2..5], &rows[3][2..5], &rows[4][2..5]],
        [
            ["allocate", &address, "100"],
            ["allocate failure", "0x0", "900"],
            ["free", &address, "100"]
        ]
    );
    assert_eq!(rows[1][1].replace(|c: char| c.is_ascii_digit(), "0"), "00:00:00.000000");

    let log = AllocationLog::read(text.as_bytes()).unwrap();
    let operations =
        Vec::from_iter(log.operations().iter().map(|op| (op.size, op.stream, op.is_free)));
    assert_eq!(operations, vec![(100, 0, false), (200, 0, false), (100, 1, true)]);
    assert_eq!(log.failures(), 1);
}

#[test]
fn a_log_write_failure_is_reported_by_flush_and_fails_no_allocation() {
    type Failure = fn() -> io::Result<usize>;
    /// A writer that fails when it is given the log line of a free.
    struct FailsToFree(Failure);
    impl Write for FailsToFree {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            if str::from_utf8(bytes).unwrap().contains("free") { self.0() } else { Ok(bytes.len()) }
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let failures: [(Failure, _); 2] = [
        (|| Err(io::ErrorKind::StorageFull.into()), "storage"),
        (|| std::panic::resume_unwind(Box::new(())), "panicked"),
    ];
    for (failure, cause) in failures {
        let [a] = streams();
        let pool = pool();
        let logged = Logged::new(pool.clone(), FailsToFree(failure)).unwrap();
        logged.flush().unwrap();
        for _ in 0..2 {
            drop(allocate(&a, 100, &logged).unwrap());
        }
        assert_fails(logged.flush(), ErrorKind::Io, &["allocation log", cause]);
        assert_eq!(pool.statistics().live_bytes, 0);
    }
    assert_fails(Logged::to_file(pool(), "/no/such/log.csv"), ErrorKind::Io, &["/no/such/log.csv"]);
}

#[test]
fn a_replacement_default_resource_serves_new_buffers_and_lives_as_long_as_they_do() {
    let [a] = streams();
    let counted = Counted::new(pool());
    let replacement: Arc<dyn MemoryResource> = Arc::new(counted.clone());
    let weak = Arc::downgrade(&replacement);
    let mut before = Buffer::<u8>::zeros(&a, 1).unwrap();
    let first = set_default_resource(&device(), replacement).unwrap();
    let mut during = Buffer::<u8>::zeros(&a, 20).unwrap();
    before.resize(&a, 300, 0).unwrap();
    set_default_resource(&device(), first.clone()).unwrap();
    assert!(Arc::ptr_eq(&default_resource(&device()).unwrap(), &first));

    let _after = Buffer::<u8>::zeros(&a, 4000).unwrap();
    during.resize(&a, 50, 0).unwrap();
    assert_eq!((counted.counts().total_bytes, weak.strong_count()), (70, 1));
    drop(during);
    assert_eq!(weak.strong_count(), 0);

    let refused = set_default_resource(&device(), Arc::new(PageableMemory::new())).map(drop);
    assert_fails(refused, ErrorKind::InvalidArgument, &["pageable memory", "default"]);
}

#[test]
fn a_limit_loses_no_quota_when_its_upstream_panics() {
    let [a] = streams();
    let full = Limited::new(PageableMemory::new(), 0);
    let limited = Limited::new(OnFailure::new(full, |_, _| panic!("in the upstream")), 100);
    let allocate = || Buffer::<u8>::uninit_in(&a, 100, limited.clone());
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(allocate)).is_err());
    assert_eq!(limited.live_bytes(), 0);
}
