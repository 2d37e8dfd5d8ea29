//! From source to image, in a new process and in one that has compiled before.

use std::cell::Cell;
use std::ffi::CString;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Instant;
use std::{env, fs, ptr, thread};

use criterion::Criterion;
use cuda_core::sys::nvrtc as sys;
use cuda_core::{Cache, Installation, Program};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::contest::{Contest, OURS, Row};
use crate::{Arena, Result};

/// Tells a copy of this program which library to answer requests with.
pub(crate) const SERVE: &str = "BENCH_SERVE";
const UNCACHED: &str = "cuda-core, cache off";
const CUDARC: &str = "cudarc";

/// A name, a source that has the kernel `k`, and the rounds of misses.
const WORKS: [(&str, &str, usize); 4] = [
    (
        "no header",
        r#"extern "C" __global__ void k(float a, const float* x, float* y, unsigned n) {
            unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) y[i] += a * x[i];
        }"#,
        61,
    ),
    (
        "fp16",
        r#"#include <cuda_fp16.h>
        extern "C" __global__ void k(__half a, const __half* x, __half* y, unsigned n) {
            unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) y[i] += a * x[i];
        }"#,
        41,
    ),
    (
        "groups",
        r#"#include <cooperative_groups.h>
        #include <cooperative_groups/reduce.h>
        namespace cg = cooperative_groups;
        extern "C" __global__ void k(const float* x, float* sums) {
            auto warp = cg::tiled_partition<32>(cg::this_thread_block());
            sums[warp.meta_group_rank()] = cg::reduce(warp, x[threadIdx.x], cg::plus<float>());
        }"#,
        5,
    ),
    (
        "CUB",
        r#"#include <cub/block/block_reduce.cuh>
        extern "C" __global__ void k(const float* x, float* sum) {
            __shared__ cub::BlockReduce<float, 256>::TempStorage storage;
            *sum = cub::BlockReduce<float, 256>(storage).Sum(x[threadIdx.x]);
        }"#,
        5,
    ),
];

/// NVRTC cannot compile the CUB of CUDA 12.4.
fn works() -> Result<impl Iterator<Item = (&'static str, &'static str, usize)>> {
    let has_cub = Installation::get()?.version()?.0 >= 13;
    Ok(WORKS.into_iter().filter(move |(work, ..)| has_cub || *work != "CUB"))
}

pub(crate) fn start_up(name: &'static str, arena: &Arena, _: &mut Criterion) -> Result<Vec<Row>> {
    let (folder, mut rows) = (TempDir::new()?, Vec::new());
    for (work, source, _) in works()? {
        let request = request(arena, source, &folder)?;
        let mut contest = Contest::new(format!("{name}, {work}"), &arena.device, 1);
        for library in [OURS, UNCACHED, CUDARC].into_iter().chain(python_peer()) {
            let request = &request;
            contest.enter_timed(library, move || Server::start(library, request)?.ask(request));
        }
        // The round that is not counted fills the caches.
        rows.extend(contest.run_for(5));
    }
    Ok(rows)
}

pub(crate) fn miss(name: &'static str, arena: &Arena, _: &mut Criterion) -> Result<Vec<Row>> {
    let (folder, count, mut rows) = (TempDir::new()?, Cell::new(0), Vec::new());
    for (work, source, rounds) in works()? {
        // A comment would not do, since NVRTC's own cache looks at the code.
        let new = || {
            count.set(count.get() + 1);
            let number = format!("{}_{}", std::process::id(), count.get());
            request(arena, &format!("{source}\n__device__ int new_{number};"), &folder)
        };
        let cache = Cache::new(folder.path().join("ours"), 1 << 30);
        let mut contest = Contest::new(format!("{name}, {work}"), &arena.device, 1);
        contest.enter_timed("bare NVRTC calls", || timed(&new()?, bare));
        contest.enter_timed(OURS, || timed(&new()?, |request| ours(request, Some(&cache))));
        contest.enter_timed(CUDARC, || timed(&new()?, with_cudarc));
        if let Some(library) = python_peer() {
            let mut server = Server::start(library, &new()?)?;
            contest.enter_timed(library, move || server.ask(&new()?));
        }
        rows.extend(contest.run_for(rounds));
        assert_eq!(cache.statistics().misses, rounds as u64 + 1);
    }
    Ok(rows)
}

/// Eight programs that are mostly code and no header.
pub(crate) fn parallel(name: &'static str, arena: &Arena, _: &mut Criterion) -> Result<Vec<Row>> {
    let steps = String::from_iter((0..10).map(|n| format!("p[{n}] = sinf(p[{n} + 1]) + OFFSET;")));
    let source = format!("__global__ void k(float* p) {{ {steps} }}");
    let arch = arena.device.arch();
    let compile =
        |n: u32| Program::new(&source).define("OFFSET", n).cache(&Cache::off()).to_cubin(arch);
    let mut contest = Contest::new(name, &arena.device, 1);
    contest.enter("one thread", || Ok((0..8).try_for_each(|n| compile(n).map(drop))?));
    contest.enter(OURS, || {
        thread::scope(|scope| {
            let threads = Vec::from_iter((0..8).map(|n| scope.spawn(move || compile(n))));
            Ok(threads.into_iter().try_for_each(|each| each.join().expect("no panic").map(drop))?)
        })
    });
    Ok(contest.run_for(5))
}

fn request(arena: &Arena, source: &str, cache: &TempDir) -> Result<Value> {
    let mut folders = Installation::get()?.include_folders();
    folders.retain(|_| source.contains("#include"));
    let arch = arena.device.arch().to_string();
    Ok(json!({ "source": source, "arch": arch, "folders": folders, "cache": cache.path() }))
}

fn text<'a>(request: &'a Value, field: &str) -> &'a str {
    request[field].as_str().expect("a request has this field")
}

fn folders(request: &Value) -> impl Iterator<Item = &str> {
    request["folders"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn timed(request: &Value, compile: impl FnOnce(&Value) -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    compile(request)?;
    Ok(start.elapsed().as_nanos() as f64)
}

fn ours(request: &Value, cache: Option<&Cache>) -> Result<()> {
    let program = cache.into_iter().fold(Program::new(text(request, "source")), Program::cache);
    let image = program.kernel("k").to_cubin(text(request, "arch").parse()?)?;
    assert!(image.types("k").is_some());
    Ok(())
}

/// It makes only PTX, which is less work than a cubin.
fn with_cudarc(request: &Value) -> Result<()> {
    let options = cudarc::nvrtc::CompileOptions {
        include_paths: folders(request).map(String::from).collect(),
        options: vec![format!("-arch={}", text(request, "arch").replace("sm", "compute"))],
        ..Default::default()
    };
    cudarc::nvrtc::compile_ptx_with_opts(text(request, "source"), options)?;
    Ok(())
}

fn bare(request: &Value) -> Result<()> {
    let mut flags = vec![format!("-arch={}", text(request, "arch"))];
    flags.extend(folders(request).map(|folder| format!("-I{folder}")));
    // NVRTC's own cache would only add to its time.
    flags.extend((Installation::get()?.version()? >= (12, 9)).then(|| "--no-cache".into()));
    let flags = flags.into_iter().map(CString::new).collect::<std::result::Result<Vec<_>, _>>()?;
    let flags = Vec::from_iter(flags.iter().map(|flag| flag.as_ptr()));
    let (source, name) = (CString::new(text(request, "source"))?, c"program.cu".as_ptr());
    let (mut program, mut len, none) = (ptr::null_mut(), 0, ptr::null());
    // SAFETY: these are C strings, the program is live between its creation and its destruction,
    // and there is room for the cubin.
    unsafe {
        sys::nvrtcCreateProgram(&mut program, source.as_ptr(), name, 0, none, none)?;
        sys::nvrtcCompileProgram(program, flags.len() as i32, flags.as_ptr())?;
        sys::nvrtcGetCUBINSize(program, &mut len)?;
        sys::nvrtcGetCUBIN(program, vec![0; len].as_mut_ptr())?;
        Ok(sys::nvrtcDestroyProgram(&mut program)?)
    }
}

/// Answers one request with `library`, in a process that has done nothing else.
pub(crate) fn serve(library: &str) -> Result<()> {
    let request = serde_json::from_str(&io::stdin().lines().next().ok_or("no request")??)?;
    let time = match library {
        CUDARC => timed(&request, with_cudarc)?,
        _ => timed(&request, |request| ours(request, None))?,
    };
    let is_loaded = fs::read_to_string("/proc/self/maps")?.contains("libnvrtc");
    assert_eq!(is_loaded, library != OURS || Cache::global()?.statistics().disk_hits == 0);
    println!("{time}");
    Ok(())
}

/// NVIDIA's cuda.core, if `python3` has it.
fn python_peer() -> Option<&'static str> {
    static IS_THERE: LazyLock<bool> = LazyLock::new(|| {
        let import = "from cuda.core.utils import FileStreamProgramCache";
        let tried = Command::new("python3").args(["-c", import]).output();
        let is_there = tried.is_ok_and(|output| output.status.success());
        if !is_there {
            println!("Compiling without cuda.core, which python3 lacks.");
        }
        is_there
    });
    IS_THERE.then_some("cuda.core")
}

/// Another process, which times its own compilations.
struct Server(Child);

impl Server {
    fn start(library: &str, request: &Value) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        if Some(library) == python_peer() {
            command = Command::new("python3");
            command.args(["-c", include_str!("../shims/cuda_core_peer.py")]);
        }
        let cache = if library == UNCACHED { "off" } else { text(request, "cache") };
        command.env(SERVE, library).env("CUDA_CORE_CACHE", cache);
        Ok(Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?))
    }

    fn ask(&mut self, request: &Value) -> Result<f64> {
        writeln!(self.0.stdin.as_mut().ok_or("no pipe")?, "{request}")?;
        let mut answer = String::new();
        BufReader::new(self.0.stdout.as_mut().ok_or("no pipe")?).read_line(&mut answer)?;
        Ok(answer.trim().parse()?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes its input first, at which it ends.
        let _ = self.0.wait();
    }
}
