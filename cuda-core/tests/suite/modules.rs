//! Building and loading modules, and accessing their global variables.

use cuda_core::{
    Buffer, ErrorKind, Grid, Image, Launch, Module, Program, driver_version, supported_archs,
};

use crate::errors::assert_fails;
use crate::fixture::*;

const TEMPLATE: &str = "template <int N> __global__ void set(int* p) { *p = N; }
                        extern \"C\" __global__ void plain() {}";

#[test]
fn a_kernel_is_found_by_its_cpp_name_and_an_unknown_name_lists_the_kernels() {
    let [stream] = streams();
    let module = cuda_core::build(&device(), &Program::new(TEMPLATE).kernel("set<42>")).unwrap();
    let set = module.kernel::<(*mut i32,)>("set<42>").unwrap();
    let mut value = Buffer::zeros(&stream, 1).unwrap();
    // SAFETY: the kernel writes one value.
    unsafe { set.launch(&stream, one_thread(), (&mut value,)) }.unwrap();
    assert_eq!(value.to_vec(&stream).unwrap(), [42]);

    assert_fails(
        module.kernel::<()>("sett"),
        ErrorKind::NotFound,
        &["`sett`", r#"["plain", "set<42>"]"#],
    );
    assert_fails(module.kernel::<()>("a\0b"), ErrorKind::InvalidArgument, &["NUL"]);
}

#[test]
fn an_older_architectures_ptx_loads_and_its_cubin_does_not() {
    let oldest = supported_archs().unwrap()[0];
    assert!(oldest.major() < device().arch().major(), "the test needs a newer device");
    let program = Program::new(TEMPLATE);
    let cubin = program.to_cubin(oldest).unwrap();
    assert_fails(Module::load(&device(), &cubin), ErrorKind::IncompatibleImage, &["a cubin"]);

    let ptx = program.to_ptx(oldest).unwrap();
    assert_eq!(Module::load(&device(), &ptx).unwrap().kernel_names().unwrap(), ["plain"]);
}

#[test]
fn the_error_for_ptx_newer_than_the_driver_has_both_versions_and_the_log() {
    let device = device();
    let image = Image::from_ptx(".version 99.9\n.target sm_75\n.address_size 64\n").unwrap();
    let (major, minor) = driver_version().unwrap();
    let words = ["PTX 99.9", &format!("CUDA {major}.{minor}"), "Unsupported .version 99.9"];
    assert_fails(Module::load(&device, &image), ErrorKind::IncompatibleImage, &words);
}

#[test]
fn the_error_for_malformed_ptx_has_the_log() {
    let text = ".version 8.0\n.target sm_75\n.address_size 64\n.entry k() { nonsense; }";
    let loaded = Module::load(&device(), &Image::from_ptx(text).unwrap());
    assert_fails(loaded, ErrorKind::InvalidImage, &["line 4", "nonsense"]);
}

#[test]
fn a_global_must_have_the_size_asked_for() {
    let [stream] = streams();
    let module = module();
    let whole = module.global::<[u32; 4]>("constants").unwrap();
    assert_eq!(whole.to_vec(&stream).unwrap(), [[1, 2, 3, 4]]);
    assert_eq!(whole.cast::<u32>().unwrap().to_vec(&stream).unwrap(), [1, 2, 3, 4]);
    assert_eq!(module.global::<[u16]>("constants").unwrap().len(), 8);

    let kind = ErrorKind::TypeMismatch;
    assert_fails(module.global::<u32>("constants"), kind, &["16 bytes", "`u32` has 4"]);
    assert_fails(module.global::<[u32; 5]>("constants"), kind, &["16 bytes", "has 20"]);
    assert_fails(module.global::<[u64]>("counter"), kind, &["4 bytes", "has 8"]);
    assert_fails(module.global::<u32>("absent"), ErrorKind::NotFound, &["`absent`"]);
}

#[test]
fn a_global_keeps_its_module_loaded_and_dropping_its_handle_frees_nothing() {
    let [stream] = streams();
    let module = module();
    module.global::<[u32]>("constants").unwrap().fill(&stream, 8).unwrap();
    let mut constants = module.global::<[u32]>("constants").unwrap();
    drop(module);
    constants.slice_mut(..2).unwrap().fill(&stream, 9).unwrap();
    assert_eq!(constants.to_vec(&stream).unwrap(), [9, 9, 8, 8]);
}

#[test]
fn two_handles_to_one_global_cannot_overlap_in_a_copy() {
    let [stream] = streams();
    let module = module();
    let [mut one, other] = [(); 2].map(|()| module.global::<[u32]>("constants").unwrap());
    let copied = one.slice_mut(..2).unwrap().copy_from(&stream, &other.slice(1..3).unwrap());
    assert_fails(copied, ErrorKind::InvalidArgument, &["overlaps"]);
}

#[test]
fn launches_and_writes_to_a_global_wait_for_each_other() {
    let [a, b] = streams();
    let module = module();
    let read = module.kernel::<(*mut u32, u32)>("read_constants").unwrap();
    let mut constants = module.global::<[u32]>("constants").unwrap();
    let [mut delay, mut seen] = [(); 2].map(|()| Buffer::zeros(&b, 4).unwrap());

    fill_after(&a, &mut delay, 0, 2 * SLOW);
    constants.fill(&a, 7).unwrap();
    // SAFETY: there are four constants and four values.
    unsafe { read.launch(&b, Grid::new([1], [4]), (&mut seen, SLOW)) }.unwrap();
    constants.fill(&a, 8).unwrap();
    assert_eq!(seen.to_vec(&b).unwrap(), [7; 4]);
}

#[test]
fn a_kernel_can_be_declared_to_write_a_global() {
    let [a, b] = streams();
    let module = module();
    let count = module.kernel::<(u32,)>("count").unwrap();
    let mut counter = module.global::<u32>("counter").unwrap();
    let launch = Launch::new(Grid::new([2], [32])).writes(&mut counter);
    // SAFETY: the kernel accesses only the counter, and the launch declares that write.
    unsafe { count.launch(&a, launch, (SLOW,)) }.unwrap();
    assert_eq!(counter.to_vec(&b).unwrap(), [64]);
}

/// Writes `bytes` to a file, loads the file as a module, and returns the value that the module's
/// kernel `set` writes.
fn run_from_file(bytes: &[u8]) -> cuda_core::Result<i32> {
    let [stream] = streams();
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    // SAFETY: the bytes are a compiler's output, or a prefix of it.
    let set = Module::load(&device(), &unsafe { Image::from_file(&file) }?)?
        .kernel::<(*mut i32,)>("set")?;
    let mut value = Buffer::zeros(&stream, 1)?;
    // SAFETY: the kernel writes one value.
    unsafe { set.launch(&stream, one_thread(), (&mut value,)) }?;
    value.get(&stream, 0)
}

/// Returns the kernel `set` as PTX, as a cubin and as a fatbin.
fn images() -> [Vec<u8>; 3] {
    let program = Program::new(include_str!("../../../cuda-nvrtc/tests/compile/nvcc/set.cu"));
    let arch = device().arch();
    let fatbin = include_bytes!("../../../cuda-nvrtc/tests/compile/nvcc/set.fatbin");
    let [ptx, cubin] = [program.to_ptx(arch), program.to_cubin(arch)].map(Result::unwrap);
    [ptx.as_bytes(), cubin.as_bytes(), fatbin].map(Vec::from)
}

#[test]
fn a_truncated_file_is_an_error() {
    let images = images();
    assert_eq!(run_from_file(&images[0]).unwrap(), 42);
    for image in images {
        for len in [0, 3, 40, image.len() / 2, image.len() - 16] {
            let error = run_from_file(&image[..len]).unwrap_err();
            // PTX that ends between two declarations is valid, but lacks the kernel.
            assert!(
                matches!(error.kind(), ErrorKind::InvalidImage | ErrorKind::NotFound),
                "{len}: {error}"
            );
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn each_format_runs_from_a_file_on_a_gpu() {
    assert_eq!(images().map(|image| run_from_file(&image).unwrap()), [42; 3]);
}
