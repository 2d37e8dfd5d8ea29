//! What the cache keeps, and for how long.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::Barrier;
use std::thread;

use cuda_nvrtc::{Arch, Cache, CompileOption, ErrorKind, Image, Program};

use crate::support::*;

#[test]
fn a_hit_keeps_the_code_warnings_names_and_types() {
    let (folder, source) =
        (Folder::new(), "template <class T> __global__ void k(const T* p) { int unused; }");
    let program = Program::new(source).kernel("k<float>");
    let summary = |image: Image| {
        assert_eq!(image.types("k<float>"), Some(vec!["const float*"]));
        assert_eq!(image.diagnostics()[0].number(), Some(177));
        let names = format!("{:?}", Vec::from_iter(image.names()));
        (image.format(), image.as_bytes().to_vec(), image.log().to_owned(), names)
    };
    for compile in [Program::to_cubin, Program::to_ptx, Program::to_lto_ir] {
        let (first, second) = (folder.cache(), folder.cache());
        let caches = [&first, &first, &second, &second];
        let images = caches.map(|c| summary(compile(&program.clone().cache(c), ARCH).unwrap()));
        assert!(images.iter().all(|image| *image == images[0]));
        assert_eq!((counts(&first), counts(&second)), ([1, 0, 1], [0, 1, 1]));
    }
}

#[test]
fn every_part_of_a_program_is_in_its_key() {
    let (folder, source) = (Folder::new(), format!("__device__ int g;{CLEAR}"));
    let (cache, base) = (folder.cache(), Program::new(&source));
    let programs = [
        base.clone(),
        Program::new(source + " "),
        base.clone().file_name("other.cu"),
        base.clone().kernel("clear"),
        base.clone().global("g"),
        base.clone().define("A", 1),
        base.clone().define("A", 2),
        base.clone().header("a", "b"),
        base.clone().header("a", "c"),
        base.clone().header("ab", ""),
        base.clone().include_folder("a"),
        base.clone().option(CompileOption::FastMath),
        base.clone().flag("-w"),
    ];
    for _ in 0..2 {
        for (program, arch) in programs.iter().flat_map(|p| [(p, ARCH), (p, Arch::new(8, 0))]) {
            program.clone().cache(&cache).to_ptx(arch).unwrap();
        }
    }
    assert_eq!(counts(&cache), [26, 0, 26]);
}

#[test]
fn a_failure_is_not_kept() {
    let folder = Folder::new();
    let cache = folder.cache();
    for _ in 0..2 {
        assert_fails(
            Program::new("oops").cache(&cache).to_ptx(ARCH),
            ErrorKind::Compile,
            &["oops"],
        );
    }
    assert_eq!((counts(&cache), folder.entries().len()), ([2, 0, 0], 0));
}

#[test]
fn threads_that_want_one_program_compile_it_once() {
    let (cache, start) = (Cache::in_memory(1 << 20), Barrier::new(8));
    let ask = |value| {
        start.wait();
        assert_eq!(stored(&storing(value).cache(&cache)), value);
    };
    thread::scope(|scope| (0..8).for_each(|n| _ = scope.spawn(move || ask(1 + n % 2))));
    assert_eq!(counts(&cache), [2, 0, 6]);
}

fn make_pipe_of(file: &Path) {
    fs::remove_file(file).unwrap();
    assert!(Command::new("mkfifo").arg(file).status().unwrap().success());
}

#[test]
fn the_least_recently_used_go_first_from_the_disk() {
    const LIMIT: u64 = 10 * 4096;
    let folder = Folder::new();
    let open = || Cache::new(folder.join("cache"), LIMIT);
    let is_a_hit = |value| {
        let cache = open();
        assert_eq!(stored(&storing(value).cache(&cache)), value);
        counts(&cache)[0] == 0
    };
    let in_memory = storing(2).cache(&open());
    for value in 3..30 {
        // One is kept in use from the disk, and one from memory.
        assert_eq!((is_a_hit(1), stored(&in_memory), is_a_hit(value)), (value > 3, 2, false));
        let bytes = folder
            .entries()
            .iter()
            .map(|file| file.metadata().unwrap().blocks() * 512)
            .sum::<u64>();
        assert!(bytes <= LIMIT, "{bytes}");
    }
    assert_eq!([1, 2, 29, 28, 27, 26, 25].map(is_a_hit), [true; 7]);
    assert_eq!([3, 4].map(is_a_hit), [false; 2]);
}

#[test]
fn the_least_recently_used_go_first_from_memory() {
    let cache = Cache::in_memory(10_000);
    let is_a_hit = |value| {
        let before = counts(&cache)[0];
        assert_eq!(stored(&storing(value).cache(&cache)), value);
        counts(&cache)[0] == before
    };
    for value in 2..20 {
        assert_eq!((is_a_hit(1), is_a_hit(value)), (value > 2, false));
    }
    assert_eq!([19, 18, 2].map(is_a_hit), [true, true, false]);
}

#[test]
fn an_image_larger_than_the_cache_evicts_nothing() {
    let folder = Folder::new();
    let cache = Cache::new(folder.join("cache"), 8192);
    stored(&storing(1).cache(&cache));
    let large = Program::new(format!("/* {} */{STORE}", "long ".repeat(2000))).define("VALUE", 2);
    assert_eq!((stored(&large.cache(&cache)), stored(&storing(1).cache(&cache))), (2, 1));
    assert_eq!((counts(&cache), folder.entries().len()), ([2, 0, 1], 1));
    assert!(cache.statistics().disk_error.unwrap().to_string().contains("too large"));
}

#[test]
fn a_damaged_entry_is_a_miss_and_is_replaced() {
    let folder = Folder::new();
    stored(&storing(2).cache(&folder.cache()));
    let another = fs::read(&folder.entries()[0]).unwrap();
    fs::remove_file(&folder.entries()[0]).unwrap();
    stored(&storing(1).cache(&folder.cache()));
    let file = folder.entries().remove(0);
    let good = fs::read(&file).unwrap();

    let flipped = (0..good.len())
        .step_by(37)
        .map(|at| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat());
    let cut = [0, 7, 16, 100, good.len() - 16, good.len() - 1].map(|len| good[..len].to_vec());
    let others = [vec![0; good.len()], good.repeat(2), another];
    for damaged in flipped.chain(cut).chain(others) {
        fs::write(&file, damaged).unwrap();
        let cache = folder.cache();
        assert_eq!((stored(&storing(1).cache(&cache)), counts(&cache)), (1, [1, 0, 0]));
        assert_eq!(fs::read(&file).unwrap(), good);
    }
}

#[test]
fn a_damaged_ledger_is_counted_again() {
    let folder = Folder::new();
    for (value, ledger) in (1..).zip([&b""[..], &[0; 16], b"short", &[0xff; 99]].repeat(3)) {
        let cache = Cache::new(folder.join("cache"), 5 * 4096);
        stored(&storing(value).cache(&cache));
        assert!(cache.statistics().disk_error.is_none());
        assert!((1..=5).contains(&folder.entries().len()));
        fs::write(folder.join("cache/v1/ledger"), ledger).unwrap();
    }
}

#[test]
fn entries_are_private_and_no_others_are_trusted() {
    let folder = Folder::new();
    let is_a_hit = || {
        let cache = folder.cache();
        assert_eq!(stored(&storing(1).cache(&cache)), 1);
        counts(&cache)[0] == 0
    };
    assert!(!is_a_hit());
    let file = folder.entries().remove(0);
    let paths = [folder.join("cache"), folder.join("cache/v1"), file.clone()];
    assert_eq!(paths.map(|path| path.metadata().unwrap().mode() & 0o777), [0o700, 0o700, 0o600]);

    fs::set_permissions(&file, Permissions::from_mode(0o620)).unwrap();
    assert_eq!([is_a_hit(), is_a_hit()], [false, true]);
    fs::rename(&file, folder.join("elsewhere")).unwrap();
    symlink(folder.join("elsewhere"), &file).unwrap();
    assert_eq!([is_a_hit(), is_a_hit()], [false, true]);
    make_pipe_of(&file);
    assert_eq!([is_a_hit(), is_a_hit()], [false, true]);
}

#[test]
fn a_folder_that_is_unusable_or_deleted_fails_nothing() {
    let folder = Folder::new();
    let cache = Cache::new(folder.write("a file", "").join("cache"), 1 << 20);
    assert_eq!([1, 1].map(|value| stored(&storing(value).cache(&cache))), [1, 1]);
    assert_eq!(counts(&cache), [1, 0, 1]);
    assert!(cache.statistics().disk_error.unwrap().to_string().contains("a file"));

    let cache = folder.cache();
    for value in [1, 2] {
        assert_eq!((stored(&storing(value).cache(&cache)), folder.entries().len()), (value, 1));
        fs::remove_dir_all(cache.folder().unwrap()).unwrap();
    }
}

#[test]
fn a_writer_that_never_lets_go_fails_nothing() {
    let folder = Folder::new();
    let cache = folder.cache();
    stored(&storing(1).cache(&cache));
    let ledger = File::open(folder.join("cache/v1/ledger")).unwrap();
    ledger.lock().unwrap();
    assert_eq!(stored(&storing(2).cache(&cache)), 2);
    assert!(cache.statistics().disk_error.unwrap().to_string().contains("lock"));
}

#[test]
fn eviction_deletes_only_the_caches_own_files() {
    let folder = Folder::new();
    let foreign =
        ["cache/notes.txt", "cache/v1/notes.txt", "cache/v2/0123456789abcdef0123456789abcdef"];
    let foreign = foreign.map(|name| folder.write(name, [0; 9000]));
    let cache = Cache::new(folder.join("cache"), 3 * 4096);
    (1..8).for_each(|value| assert_eq!(stored(&storing(value).cache(&cache)), value));
    assert!(foreign.iter().all(|file| file.exists()) && folder.entries().len() <= 4);
}

#[test]
fn a_program_that_mentions_the_time_is_compiled_each_time() {
    let folder = Folder::new();
    folder.write("stamp.h", "#define STAMP __DATE__");
    let source = "__device__ char stamp[] = STAMP;";
    let programs = [
        Program::new(source.replace("STAMP", "__TIME__")),
        Program::new(source).define("STAMP", "__TIME__"),
        Program::new(format!("#include <stamp.h>\n{source}")).include_folder(&folder.path),
    ];
    for program in programs {
        let cache = folder.cache();
        (0..2).for_each(|_| _ = ptx(program.clone().cache(&cache)));
        assert_eq!(counts(&cache), [2, 0, 0]);
    }
}
