//! Exiting and forking while another thread compiles or links.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use cuda_nvrtc::{Cache, CompileOption, ErrorKind, Image, Linker, Result, supported_archs};

use crate::link::{LIBRARY, USERS};
use crate::support::*;

fn compile(cache: &Cache) -> Result<Image> {
    program([LIBRARY, USERS].concat()).kernel("map<float>").cache(cache).to_cubin(ARCH)
}

fn link(cache: &Cache) -> Result<Image> {
    let library = program(LIBRARY).kernel("map<float>");
    Linker::new().program(library).program(program(USERS)).cache(cache).to_cubin(ARCH)
}

/// Repeats `work` on another thread until the process exits.
fn repeat_in_background(mut work: impl FnMut() -> Result<Image> + Send + 'static) {
    thread::spawn(move || {
        let error = std::iter::repeat_with(&mut work).find_map(Result::err).unwrap();
        if error.kind() != ErrorKind::Forbidden {
            eprintln!("{error}");
            std::process::abort();
        }
    });
}

/// Stands for another library's exit handler. The compiler's destructors run before it.
fn add_slow_exit_handler() {
    extern "C" fn slow() {
        thread::sleep(Duration::from_millis(200));
    }
    // SAFETY: the handler does not unwind.
    unsafe { libc::atexit(slow) };
}

/// Runs `part` in a forked child, which then calls `exit`, and asserts that the child succeeds.
#[track_caller]
fn in_child(part: impl FnOnce()) {
    // SAFETY: the child runs only `part`. If that hangs on an inherited lock, the alarm ends it.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(60);
            libc::exit(catch_unwind(AssertUnwindSafe(part)).is_err().into());
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

#[track_caller]
fn assert_works_or_names_the_fork<T: std::fmt::Debug>(result: Result<T>) {
    if result.is_err() {
        assert_fails(result, ErrorKind::Forbidden, &["`fork`"]);
    }
}

/// Each isolated part ends by calling `exit` on the test's thread, and fails unless the status is 0.
#[test]
fn exit_succeeds_during_the_first_compilation() {
    let folder = Folder::new();
    for milliseconds in [10, 25, 40, 55, 70, 100] {
        folder.isolate(&[], || {
            add_slow_exit_handler();
            supported_archs().unwrap();
            repeat_in_background(|| compile(&Cache::off()));
            thread::sleep(Duration::from_millis(milliseconds));
        });
    }
}

#[test]
fn exit_succeeds_during_a_link() {
    let folder = Folder::new();
    for milliseconds in [3, 10, 30] {
        folder.isolate(&[], || {
            add_slow_exit_handler();
            let inputs = [program(LIBRARY).kernel("map<float>"), program(USERS)];
            let images = inputs.map(|input| input.to_lto_ir(ARCH).unwrap());
            let linker = images.into_iter().fold(Linker::new(), Linker::image).cache(&Cache::off());
            linker.to_cubin(ARCH).unwrap();
            repeat_in_background(move || linker.to_cubin(ARCH));
            thread::sleep(Duration::from_millis(milliseconds));
        });
    }
}

/// Each new process ends by returning from the test, and so its harness returns from `main`.
#[test]
fn main_can_return_while_the_compiler_is_being_loaded() {
    const VARIABLE: &str = "TEST_MILLISECONDS";
    if let Ok(milliseconds) = std::env::var(VARIABLE) {
        add_slow_exit_handler();
        repeat_in_background(|| link(&Cache::off()));
        return thread::sleep(Duration::from_millis(milliseconds.parse().unwrap()));
    }
    for milliseconds in 1..=12 {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", thread::current().name().unwrap()]);
        let output = command.env(VARIABLE, milliseconds.to_string()).output().unwrap();
        assert!(output.status.success(), "after {milliseconds} ms: {output:?}");
    }
}

#[test]
fn a_child_forked_during_a_compilation_or_a_link_gets_an_image_or_an_error() {
    let folder = Folder::new();
    for work in [compile, link] {
        folder.isolate(&[], || {
            // The children ask for the image that the other thread is making, in the same cache.
            let (cache, (started, has_started)) = (Cache::in_memory(0), mpsc::channel());
            let shared = cache.clone();
            repeat_in_background(move || {
                let _ = started.send(());
                work(&shared)
            });
            has_started.recv().unwrap();
            for milliseconds in 0..20 {
                thread::sleep(Duration::from_millis(milliseconds));
                in_child(|| {
                    assert_works_or_names_the_fork(work(&cache));
                    assert_works_or_names_the_fork(supported_archs());
                    assert_works_or_names_the_fork(Cache::global());
                    assert!(cache.statistics().disk_error.is_none());
                });
            }
        });
    }
}

#[test]
fn a_child_forked_between_compilations_compiles_and_links() {
    Folder::new().isolate(&[], || {
        let work = || {
            link(&Cache::off()).unwrap();
            let split = program(LIBRARY).kernels(["map<float>", "map<double>"]);
            split.option(CompileOption::SplitCompile(2)).to_lto_ir(ARCH).unwrap();
        };
        work();
        in_child(|| {
            work();
            in_child(work);
        });
    });
}

#[test]
fn a_child_cannot_link_once_a_thread_of_its_parent_keeps_the_linkers_lock() {
    Folder::new().isolate(&[], || {
        let users = program(USERS).option(CompileOption::Relocatable);
        let mut cubin = users.to_cubin(ARCH).unwrap().as_bytes().to_vec();
        // This byte is the size of an address.
        cubin[4] = 1;
        // SAFETY: every offset in the cubin is still right.
        let odd = unsafe { Image::from_bytes(cubin) }.unwrap();
        let refused = Linker::new().image(odd).cache(&Cache::off()).to_cubin(ARCH);
        assert_fails(refused, ErrorKind::Compile, &["input 1"]);
        in_child(|| {
            assert_works_or_names_the_fork(link(&Cache::off()));
            compile(&Cache::off()).unwrap();
        });
    });
}
