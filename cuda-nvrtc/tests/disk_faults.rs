//! The cache on a disk that fails. This program defines `write` and `open64`, so the standard
//! library calls those in place of the C library's, and a test can make them fail.

mod support;

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};

use cuda_nvrtc::Cache;
use support::*;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    ReadOnly,
    /// Writing fails after this many bytes.
    FullAfter(usize),
    /// The process is killed after this many.
    KilledAfter(usize),
}

thread_local! {
    static FAULT: Cell<Fault> = const { Cell::new(Fault::None) };
}

fn fail(code: c_int) -> c_int {
    // SAFETY: the pointer is this thread's `errno`.
    unsafe { *libc::__errno_location() = code };
    -1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(file: c_int, bytes: *const c_void, mut len: usize) -> isize {
    match FAULT.get() {
        _ if file <= libc::STDERR_FILENO => {}
        Fault::FullAfter(0) => return fail(libc::ENOSPC) as isize,
        // SAFETY: it has no requirements.
        Fault::KilledAfter(0) => _ = unsafe { libc::raise(libc::SIGKILL) },
        Fault::FullAfter(room) => (len, _) = (len.min(room), FAULT.set(Fault::FullAfter(0))),
        Fault::KilledAfter(room) => (len, _) = (len.min(room), FAULT.set(Fault::KilledAfter(0))),
        Fault::None | Fault::ReadOnly => {}
    }
    // SAFETY: these are the caller's arguments, but for a shorter length.
    unsafe { libc::syscall(libc::SYS_write, file, bytes, len) as isize }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int {
    if FAULT.get() == Fault::ReadOnly && flags & libc::O_ACCMODE != libc::O_RDONLY {
        return fail(libc::EROFS);
    }
    // SAFETY: these are the caller's arguments.
    unsafe { libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path, flags, mode) as c_int }
}

/// Compiles with a new handle to the cache, and says whether that was a hit, and any error.
fn compile(folder: &Folder, value: u32, fault: Fault) -> (bool, String) {
    let cache = Cache::new(folder.join("cache"), 4 * 4096);
    FAULT.set(fault);
    assert_eq!(stored(&storing(value).cache(&cache)), value);
    FAULT.set(Fault::None);
    (
        counts(&cache)[0] == 0,
        cache.statistics().disk_error.map(|e| e.to_string()).unwrap_or_default(),
    )
}

#[test]
fn a_full_disk_fails_nothing_and_leaves_nothing() {
    let folder = Folder::new();
    for room in [0, 1, 300] {
        let (is_a_hit, error) = compile(&folder, 1, Fault::FullAfter(room));
        assert!(!is_a_hit && error.contains("No space left"), "{error}");
        assert!(folder.entries().is_empty());
    }
    assert_eq!([(); 2].map(|()| compile(&folder, 1, Fault::None).0), [false, true]);
}

#[test]
fn a_read_only_disk_still_serves() {
    let folder = Folder::new();
    compile(&folder, 1, Fault::None);
    assert_eq!(compile(&folder, 1, Fault::ReadOnly), (true, String::new()));
    let (is_a_hit, error) = compile(&folder, 2, Fault::ReadOnly);
    assert!(!is_a_hit && error.contains("Read-only"), "{error}");
}

#[test]
fn a_killed_writer_leaves_no_entry_and_no_lock_and_its_draft_is_cleared() {
    let folder = Folder::new();
    let killed = || folder.isolate(&[], || _ = compile(&folder, 1, Fault::KilledAfter(300)));
    let death = std::panic::catch_unwind(killed).unwrap_err();
    assert!(death.downcast::<String>().unwrap().contains("SIGKILL"));
    let [draft] = &folder.entries()[..] else { panic!("{:?}", folder.entries()) };
    assert_eq!(draft.metadata().unwrap().len(), 300);

    assert_eq!(compile(&folder, 1, Fault::None), (false, String::new()));
    assert!(compile(&folder, 1, Fault::None).0);
    (2..5).for_each(|value| _ = compile(&folder, value, Fault::None));
    assert!(!draft.exists());
}
