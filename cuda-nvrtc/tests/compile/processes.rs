//! The cache between processes, and its variables.

use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;
use std::{env, thread};

use cuda_nvrtc::{Cache, CompileOption, ErrorKind, Installation, Linker, Program};

use crate::link::{LIBRARY, USERS};
use crate::support::*;

fn global() -> [u64; 3] {
    counts(Cache::global().unwrap())
}

#[test]
fn a_second_process_finds_a_template_and_loads_no_library() {
    let folder = Folder::new();
    let build = || {
        let library =
            Program::new(format!("#include <cuda_fp16.h>\n{LIBRARY}")).kernel("map<float>");
        let image =
            Linker::new().program(library).program(Program::new(USERS)).to_cubin(ARCH).unwrap();
        assert_eq!(Vec::from_iter(image.names()), [("map<float>", "_Z3mapIfEvPT_")]);
        assert_eq!(image.types("map<float>"), Some(vec!["float*"]));
        (global(), ["libnvrtc", "libnvJitLink", "libcuda.so"].map(is_loaded))
    };
    // Choosing between two installed NVRTCs would load the driver.
    let named = [("CUDA_CORE_NVRTC", Installation::get().unwrap().path())];
    folder.isolate(&named, || assert_eq!(build(), ([3, 0, 0], [true, true, false])));
    folder.isolate(&named, || assert_eq!(build(), ([0, 3, 0], [false; 3])));
}

#[test]
fn nvrtc_on_the_loaders_path_is_not_loaded_for_a_hit() {
    let (folder, nvrtc) = (Folder::new(), Installation::get().unwrap().path());
    let name = nvrtc.file_name().unwrap().to_str().unwrap();
    let variables =
        [("CUDA_CORE_NVRTC", Path::new(name)), ("LD_LIBRARY_PATH", nvrtc.parent().unwrap())];
    for is_needed in [true, false] {
        folder.isolate(&variables, || {
            assert_eq!((stored(&storing(1)), is_loaded("libnvrtc")), (1, is_needed))
        });
    }
}

#[test]
fn another_compiler_is_a_miss() {
    let folder = Folder::new();
    let copy = folder.join("lib/libnvrtc.so");
    if folder.is_ours() {
        fs::copy(Installation::get().unwrap().path(), folder.write("lib/libnvrtc.so", "")).unwrap();
    }
    let builtins = Installation::get().unwrap().path().parent().unwrap();
    let variables = [("CUDA_CORE_NVRTC", copy.as_path()), ("LD_LIBRARY_PATH", builtins)];
    let expect = |counts| move || assert_eq!((stored(&storing(1)), global()), (1, counts));
    folder.isolate(&[], expect([1, 0, 0]));
    folder.isolate(&variables, expect([1, 0, 0]));
    folder.isolate(&variables, expect([0, 1, 0]));
    if folder.is_ours() {
        File::open(&copy).unwrap().set_modified(SystemTime::now()).unwrap();
    }
    folder.isolate(&variables, expect([1, 0, 0]));
    folder.isolate(&[("NVRTC_APPEND_FLAGS", "-w".as_ref())], expect([1, 0, 0]));
}

#[test]
fn the_working_directory_counts_only_where_it_matters() {
    let folder = Folder::new();
    folder.isolate(&[], || {
        let relative = Program::new(format!("#include \"v.h\"{STORE}"));
        let with_lines = storing(9).option(CompileOption::LineInfo);
        for value in [1, 2] {
            let header = folder.write(&format!("dir{value}/v.h"), format!("#define VALUE {value}"));
            env::set_current_dir(header.parent().unwrap()).unwrap();
            assert_eq!((stored(&relative), stored(&storing(9))), (value, 9));
            assert!(ptx(with_lines.clone()).contains(&format!("dir{value}/program.cu")));
        }
        assert_eq!(global(), [5, 0, 1]);
    });
}

#[test]
fn sixteen_processes_share_a_cache_that_is_too_small() {
    let folder = Folder::new();
    let work = || {
        for round in 0..12 {
            let (cache, value) = (Cache::new(folder.join("cache"), 6 * 4096), 1 + round % 8);
            assert_eq!(stored(&storing(value).cache(&cache)), value);
        }
    };
    if !folder.is_ours() {
        return folder.isolate(&[], work);
    }
    let test = thread::current().name().unwrap().to_owned();
    thread::scope(|scope| {
        for _ in 0..16 {
            let starter = thread::Builder::new().name(test.clone());
            starter.spawn_scoped(scope, || folder.isolate(&[], work)).unwrap();
        }
    });
    let entries = folder.entries();
    assert!(
        (1..=6).contains(&entries.len()) && entries.iter().all(|file| file.extension().is_none())
    );
}

#[test]
fn the_variables_move_bound_or_disable_the_cache() {
    let folder = Folder::new();
    let assert_kept_in = |place: &str| {
        assert_eq!(
            (stored(&storing(1)), Cache::global().unwrap().folder()),
            (1, Some(&*folder.join(place)))
        );
        assert_eq!(folder.join(place).join("v1").read_dir().unwrap().count(), 2);
    };
    let (unset, xdg) = (Path::new(""), folder.join("xdg"));
    folder.isolate(&[], || assert_kept_in("cache"));
    folder.isolate(&[("CUDA_CORE_CACHE", unset), ("XDG_CACHE_HOME", &xdg)], || {
        assert_kept_in("xdg/cuda-core")
    });
    let at_home = [("CUDA_CORE_CACHE", unset), ("XDG_CACHE_HOME", unset), ("HOME", &folder.path)];
    folder.isolate(&at_home, || assert_kept_in(".cache/cuda-core"));

    let assert_nothing_kept =
        || assert_eq!(([2, 2].map(|v| stored(&storing(v))), global()), ([2, 2], [2, 0, 0]));
    for off in [("CUDA_CORE_CACHE", "off"), ("CUDA_CORE_CACHE", "0"), ("CUDA_CORE_CACHE_MIB", "0")]
    {
        folder.isolate(&[(off.0, off.1.as_ref())], assert_nothing_kept);
    }
    folder.isolate(&[("CUDA_CORE_CACHE_MIB", "1GB".as_ref())], || {
        assert_fails(
            storing(1).to_ptx(ARCH),
            ErrorKind::InvalidArgument,
            &["CUDA_CORE_CACHE_MIB", "1GB"],
        );
    });
}

#[test]
fn a_limit_on_file_sizes_does_not_kill_the_process() {
    let folder = Folder::new();
    folder.isolate(&[], || {
        // SAFETY: the pointer is valid for a read.
        unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
        assert_eq!((stored(&storing(1)), folder.entries().len()), (1, 0));
    });
}
