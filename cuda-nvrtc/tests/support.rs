//! What the tests share.

#![allow(dead_code)]

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::{env, fs};

use cuda_nvrtc::{Arch, Cache, ErrorKind, Installation, Program, Result};
use tempfile::TempDir;

pub(crate) const ARCH: Arch = Arch::new(9, 0);
pub(crate) const CLEAR: &str = r#"extern "C" __global__ void clear(int* p) { *p = 0; }"#;
/// Ends a source that defines `VALUE`.
pub(crate) const STORE: &str = "\n__global__ void store(int* p) { *p = VALUE; }";

/// One that really is compiled each time.
pub(crate) fn program(source: impl Into<String>) -> Program {
    Program::new(source).cache(&Cache::off())
}

pub(crate) fn storing(value: u32) -> Program {
    Program::new(STORE).define("VALUE", value)
}

#[track_caller]
pub(crate) fn ptx(program: Program) -> String {
    program.to_ptx(ARCH).unwrap().as_ptx().unwrap().into()
}

/// The `VALUE` that [`STORE`] was compiled with.
#[track_caller]
pub(crate) fn stored(program: &Program) -> u32 {
    let text = ptx(program.clone());
    let line = text.lines().find(|line| line.trim().starts_with("mov.")).expect(&text);
    line.rsplit(' ').next().unwrap().trim_end_matches(';').parse().unwrap()
}

/// Asserts that `result` is an error of `kind` whose message has each of `words`.
#[track_caller]
pub(crate) fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error = result.expect_err("it should fail");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?}: {error}");
}

pub(crate) fn nvrtc_is_at_least(major: u32, minor: u32) -> bool {
    Installation::get().unwrap().version().unwrap() >= (major, minor)
}

/// Misses, disk hits and memory hits.
pub(crate) fn counts(cache: &Cache) -> [u64; 3] {
    let statistics = cache.statistics();
    [statistics.misses, statistics.disk_hits, statistics.memory_hits]
}

/// A folder that lasts as long as the test. The processes that a test starts get the same one.
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    _owner: Option<TempDir>,
}

impl Folder {
    const VARIABLE: &str = "TEST_FOLDER";

    pub(crate) fn new() -> Self {
        if let Some(path) = env::var_os(Self::VARIABLE) {
            return Self { path: path.into(), _owner: None };
        }
        let owner = TempDir::with_prefix("größe (1) ").unwrap();
        Self { path: owner.path().into(), _owner: Some(owner) }
    }

    pub(crate) fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// A new handle, with nothing in memory, as a new process would have.
    pub(crate) fn cache(&self) -> Cache {
        Cache::new(self.join("cache"), 1 << 30)
    }

    /// The cache's files, but for its ledger.
    pub(crate) fn entries(&self) -> Vec<PathBuf> {
        let files = self.join("cache/v1").read_dir().into_iter().flatten();
        files.map(|file| file.unwrap().path()).filter(|file| !file.ends_with("ledger")).collect()
    }

    /// Runs `part` in a new process that has `variables`, and whose global cache is this folder's.
    #[track_caller]
    pub(crate) fn isolate(&self, variables: &[(&str, &Path)], part: impl FnOnce()) {
        let cache = self.join("cache");
        let ours = [(Self::VARIABLE, self.path.as_path()), ("CUDA_CORE_CACHE", &cache)];
        let all = ours.iter().chain(variables).map(|(name, value)| (*name, value.as_os_str()));
        cuda_sim::isolate(&Vec::from_iter(all), part);
    }

    /// Whether this is the test's first process.
    pub(crate) fn is_ours(&self) -> bool {
        self._owner.is_some()
    }
}

pub(crate) fn is_loaded(library: &str) -> bool {
    fs::read_to_string("/proc/self/maps").unwrap().contains(library)
}
