//! Compiles programs for a list of architectures, in parallel.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use cuda_nvrtc::ext::Recipe;
use cuda_nvrtc::{Arch, Image, ImageSet, Program, Result};
use cuda_sys::ext;

use crate::cargo;

/// One image that each program is compiled to.
#[derive(Clone, Copy)]
enum Target {
    Cubin(Arch),
    Ptx(Arch),
}

/// Returns a cubin for each of `archs`, which are sorted, and PTX for some of them. Of those without
/// a suffix, the oldest one's PTX runs on the most devices, and the newest one's runs best on the
/// devices of the future. If the very oldest has a suffix, its PTX is there for the simulator.
fn targets(archs: &[Arch]) -> Vec<Target> {
    let is_portable = |arch: &&Arch| **arch == Arch::new(arch.major(), arch.minor());
    let mut for_ptx = Vec::from_iter(archs.first());
    for_ptx.extend(archs.iter().find(is_portable));
    for_ptx.extend(archs.iter().rfind(is_portable));
    for_ptx.dedup();
    let cubins = archs.iter().copied().map(Target::Cubin);
    cubins.chain(for_ptx.into_iter().copied().map(Target::Ptx)).collect()
}

impl Target {
    fn arch(self) -> Arch {
        let (Self::Cubin(arch) | Self::Ptx(arch)) = self;
        arch
    }

    fn compile(self, program: &Program) -> Result<Image> {
        let image = match self {
            Self::Cubin(arch) => program.to_cubin(arch),
            Self::Ptx(arch) => {
                let mut program = program.clone();
                program.remove_assembler_options();
                program.to_ptx(arch)
            }
        };
        image.map_err(|error| error.context(format!("for {}", self.arch())))
    }
}

/// Compiles each program for `archs`, which are sorted, and passes the compiler's warnings to cargo.
pub(crate) fn all(programs: &[&Program], archs: &[Arch]) -> Result<Vec<ImageSet>> {
    let targets = targets(archs);
    let tasks = programs.iter().flat_map(|&program| targets.iter().map(move |&it| (program, it)));
    let images = in_parallel(&Vec::from_iter(tasks), |(program, target)| target.compile(program))?;

    let mut logs = Vec::from_iter(images.iter().map(Image::log));
    logs.sort();
    logs.dedup();
    logs.into_iter().for_each(cargo::warn);

    // The log names this machine's files, and is of no use to the program's users.
    let images = Vec::from_iter(images.into_iter().map(|image| {
        let names = ext::names(&image).into();
        ext::with_names_and_log(image, names, String::new())
    }));
    let into_set = |images| ImageSet::new(targets.iter().map(|it| it.arch()).zip::<&[_]>(images));
    Ok(images.chunks(targets.len()).map(into_set).collect())
}

/// Runs each task on one of the threads that cargo allows. No task starts after one has failed.
fn in_parallel<T: Sync>(
    tasks: &[T],
    run: impl Fn(&T) -> Result<Image> + Sync,
) -> Result<Vec<Image>> {
    let results = Vec::from_iter(tasks.iter().map(|_| OnceLock::new()));
    let next = AtomicUsize::new(0);
    let has_failed = AtomicBool::new(false);
    let work = || {
        while !has_failed.load(Relaxed) {
            let index = next.fetch_add(1, Relaxed);
            let Some(task) = tasks.get(index) else { break };
            has_failed.fetch_or(results[index].get_or_init(|| run(task)).is_err(), Relaxed);
        }
    };
    thread::scope(|scope| {
        for _ in 0..cargo::jobs().min(tasks.len()) {
            scope.spawn(work);
        }
    });
    // A task has no result only if another has failed.
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
