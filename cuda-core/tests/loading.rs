//! Finding the libraries, and what is said when they are missing or odd. Needs no GPU.

#[path = "support/c.rs"]
mod c;
#[path = "support/errors.rs"]
mod errors;

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use cuda_core::{
    Arch, Cache, Device, ErrorKind, Installation, Linker, Module, Program, driver_version,
    supported_archs, sys,
};
use cuda_sim::isolate;
use errors::assert_fails;
use tempfile::TempDir;

/// Where pip puts NVRTC 13, under a Python's prefix.
const WHEEL: &str = "lib/python3.12/site-packages/nvidia/cu13/lib";

/// Runs `test` on a driver that is nothing but this C source.
fn with_driver(source: &str, test: impl FnOnce()) {
    let folder = TempDir::new().unwrap();
    let library = c::library(&folder, "libcuda.so.1", source);
    isolate(&[("CUDA_CORE_DRIVER", library.as_ref())], test);
}

#[test]
fn no_driver_says_what_was_tried_and_what_to_install() {
    isolate(&[("CUDA_CORE_DRIVER", "/nowhere/libcuda.so.1".as_ref())], || {
        let words = ["Install NVIDIA's driver", "/nowhere/libcuda.so.1"];
        assert_fails(Device::open(0), ErrorKind::DriverNotFound, &words);
        assert_fails(Device::current(), ErrorKind::DriverNotFound, &words);
    });
}

#[test]
fn a_driver_with_no_gpu_is_another_error() {
    with_driver("int cuInit(unsigned flags) { return 100; }", || {
        assert_fails(Device::open(0), ErrorKind::NoDevice, &["cuInit", "nvidia-smi"]);
        assert_fails(Device::list(), ErrorKind::NoDevice, &["cuInit"]);
    });
}

#[test]
fn a_library_that_is_no_driver_is_refused() {
    with_driver("int unrelated(void) { return 0; }", || {
        assert_fails(Device::open(0), ErrorKind::DriverNotFound, &["has no cuInit"]);
    });
}

#[test]
fn a_missing_function_fails_alone_and_names_its_version() {
    let source = "int cuInit(unsigned flags) { return 0; }
                  int cuDriverGetVersion(int* version) { *version = 12040; return 0; }";
    with_driver(source, || {
        let none = std::ptr::null_mut();
        // SAFETY: the driver lacks the function, so nothing is called.
        let missing = unsafe { sys::driver::cuEventElapsedTime_v2(&mut 0.0, none, none) };
        assert_fails(missing, ErrorKind::Unsupported, &["cuEventElapsedTime_v2", "12.8"]);
        assert_eq!(driver_version().unwrap(), (12, 4));
    });
}

#[test]
fn an_unknown_code_is_carried() {
    with_driver("int cuInit(unsigned flags) { return 31337; }", || {
        let error = Device::open(0).unwrap_err();
        assert_eq!((error.call(), error.code()), (Some("cuInit"), Some(31337)));
        assert_fails::<()>(Err(error), ErrorKind::Other, &["31337"]);
    });
}

#[test]
fn no_nvrtc_says_what_was_tried_and_what_to_install() {
    isolate(&[("CUDA_CORE_NVRTC", "/nowhere/libnvrtc.so".as_ref())], || {
        let words = ["pip install", "/nowhere/libnvrtc.so"];
        assert_fails(Program::new("").to_ptx(Arch::new(9, 0)), ErrorKind::CompilerNotFound, &words);
    });
}

/// Runs `test` with the pinned NVRTC 13 linked into `folder` of a tree that `variable` names, under
/// its versioned name alone, and with no other place to look.
fn with_nvrtc_in(variable: &str, folder: &str, test: impl FnOnce()) {
    let root = TempDir::new().unwrap();
    link(&root.path().join(folder), "libnvrtc.so.13", &pinned_nvrtc());
    with_only(variable, root.path(), test);
}

fn link(folder: &Path, name: &str, target: &Path) {
    fs::create_dir_all(folder).unwrap();
    symlink(target, folder.join(name)).unwrap();
}

/// Runs `test` with every variable that leads to an NVRTC empty, but for `variable`.
fn with_only(variable: &str, path: &Path, test: impl FnOnce()) {
    with_only_these(&[(variable, path.as_ref())], test);
}

fn with_only_these(variables: &[(&str, &OsStr)], test: impl FnOnce()) {
    let places = [
        "CUDA_CORE_NVRTC",
        "CUDA_PATH",
        "CUDA_HOME",
        "VIRTUAL_ENV",
        "CONDA_PREFIX",
        "PYTHONPATH",
        "HOME",
        "PATH",
    ];
    // A later value replaces an earlier one.
    isolate(&[&places.map(|name| (name, "".as_ref()))[..], variables].concat(), test);
}

fn pinned_nvrtc() -> PathBuf {
    let file = "../.cuda/cuda13/nvidia/cu13/lib/libnvrtc.so.13";
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(file)
        .canonicalize()
        .expect("run `cargo xtask setup`")
}

fn assert_pinned_nvrtc_compiles() {
    assert_eq!(Installation::get().unwrap().path(), pinned_nvrtc());
    let image = Program::new("__global__ void k() {}").to_cubin(Arch::new(9, 0)).unwrap();
    assert!(image.as_bytes().starts_with(b"\x7fELF"));

    let (mut major, mut minor) = (0, 0);
    // SAFETY: the pointers are valid for writes.
    unsafe { sys::nvjitlink::nvJitLinkVersion(&mut major, &mut minor) }.unwrap();
    assert_eq!(
        (major, minor),
        Installation::get().unwrap().version().unwrap(),
        "the linker is its own"
    );
}

#[test]
fn a_toolkit_with_no_unversioned_link_is_found() {
    with_nvrtc_in("CUDA_PATH", "lib64", assert_pinned_nvrtc_compiles);
}

#[test]
fn a_wheel_off_the_loaders_path_is_found() {
    with_nvrtc_in("VIRTUAL_ENV", WHEEL, assert_pinned_nvrtc_compiles);
}

/// The wheel is installed in `prefix`, and the `python3` in `on_path` is a link to `program`.
fn assert_wheel_is_found(prefix: &str, on_path: &str, program: &str) {
    let root = TempDir::new().unwrap();
    let [prefix, on_path, program] = [prefix, on_path, program].map(|path| root.path().join(path));
    link(&prefix.join(WHEEL), "libnvrtc.so.13", &pinned_nvrtc());
    fs::create_dir_all(program.parent().unwrap()).unwrap();
    fs::write(&program, "").unwrap();
    link(&on_path, "python3", &program);
    with_only("PATH", &on_path, assert_pinned_nvrtc_compiles);
}

#[test]
fn a_wheel_behind_pyenvs_shim_is_found() {
    assert_wheel_is_found("pyenv/versions/3.12.1", "pyenv/shims", "bin/manager");
}

#[test]
fn a_wheel_behind_a_shim_of_mise_or_asdf_is_found() {
    assert_wheel_is_found("mise/installs/python/3.12.1", "mise/shims", "bin/manager");
}

#[test]
fn a_wheel_of_a_linked_python_is_found() {
    assert_wheel_is_found("opt/python", "bin", "opt/python/bin/python3.12");
}

#[test]
fn a_wheel_of_an_environment_that_is_only_on_the_path_is_found() {
    assert_wheel_is_found("venv", "venv/bin", "usr/bin/python3.12");
}

/// The folder `nvidia` of the pinned wheels of CUDA `major`.
fn pinned_wheels(major: u32) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../.cuda/cuda{major}/nvidia"));
    folder.canonicalize().expect("run `cargo xtask setup`")
}

/// Fills `to` with a link for each file in `from`. NVRTC is first copied to `store`, so that nothing
/// else of its installation lies beside the real file.
fn link_each_file(from: &Path, to: &Path, store: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), entry.file_name().into_string().unwrap());
        if path.is_dir() {
            link_each_file(&path, &to.join(name), store);
        } else if name.starts_with("libnvrtc.so") {
            fs::create_dir_all(store).unwrap();
            fs::copy(&path, store.join(&name)).unwrap();
            link(to, &name, &store.join(&name));
        } else {
            link(to, &name, &path);
        }
    }
}

#[test]
fn wheels_that_are_installed_as_links_have_their_headers_builtins_and_linker() {
    for (major, folder) in [(13, "cu13"), (12, "cuda_nvrtc")] {
        let root = TempDir::new().unwrap();
        let [venv, store, elsewhere] = ["venv", "store/lib", "a/b"].map(|f| root.path().join(f));
        let wheels = venv.join("lib/python3.12/site-packages/nvidia");
        // The new processes run this test too, but have their parent's tree.
        if env::var_os("PATH").is_some_and(|path| !path.is_empty()) {
            link_each_file(&pinned_wheels(major), &wheels, &store);
            let nvrtc = wheels.join(format!("{folder}/lib/libnvrtc.so.{major}"));
            link(&elsewhere, "libnvrtc.so", &nvrtc);
        }
        let assert_complete = || {
            let source = "#include <cuda_fp16.h>\n#include <cuda/std/cstdint>
                __global__ void k(__half* p, cuda::std::int32_t n) { *p = n; }";
            let linker = Linker::new().program(Program::new(source)).cache(&Cache::off());
            linker.to_cubin(Arch::new(9, 0)).unwrap();
            assert_eq!(Installation::get().unwrap().version().unwrap().0, major);
        };
        with_only("VIRTUAL_ENV", &venv, assert_complete);
        with_only("CUDA_CORE_NVRTC", &elsewhere.join("libnvrtc.so"), assert_complete);
    }
}

/// Runs `test` where NVRTC 13 is found first and NVRTC 12 after it, on the simulator as a library
/// file that serves CUDA `driver`.
fn with_both_nvrtcs(driver: &str, test: impl FnOnce()) {
    let sites = [13, 12].map(|major| pinned_wheels(major).parent().unwrap().to_owned());
    let sites = env::join_paths(sites).unwrap();
    let simulator = env::current_exe().unwrap().with_file_name("libcuda_sim.so");
    let variables = [
        ("PYTHONPATH", sites.as_os_str()),
        ("CUDA_CORE_DRIVER", simulator.as_os_str()),
        ("CUDA_SIM_DRIVER_VERSION", driver.as_ref()),
        ("CUDA_CORE_CACHE", "off".as_ref()),
    ];
    with_only_these(&variables, test);
}

fn half_kernel() -> Program {
    Program::new("#include <cuda_fp16.h>\n__global__ void k(__half* p) { *p = 1; }").kernel("k")
}

#[test]
fn a_driver_of_cuda_12_gets_nvrtc_12_whatever_is_called_first() {
    with_both_nvrtcs("12.8", || {
        let newest = *supported_archs().unwrap().last().unwrap();
        let image = half_kernel().to_ptx(newest).unwrap();
        let device = Device::open(0).unwrap();
        Module::load(&device, &image).unwrap();
        cuda_core::build(&device, &half_kernel()).unwrap();
        // Only NVRTC 13 knows this one, and the image may be meant for another machine.
        assert_eq!(half_kernel().to_ptx(Arch::new(12, 0)).unwrap().ptx_version(), Some("9.0"));
    });
}

#[test]
fn one_process_compiles_and_links_for_old_and_new_architectures() {
    with_both_nvrtcs("13.0", || {
        let (volta, hopper) = (Arch::new(7, 0), Arch::new(9, 0));
        let archs = supported_archs().unwrap();
        assert!(archs.contains(&volta) && archs.is_sorted_by(|a, b| a < b), "{archs:?}");
        let linker = Linker::new().program(half_kernel());
        for (arch, version) in [(hopper, "9.0"), (volta, "8.4"), (hopper, "9.0")] {
            assert_eq!(half_kernel().to_ptx(arch).unwrap().ptx_version(), Some(version));
            assert_eq!(linker.to_ptx(arch).unwrap().ptx_version(), Some(version));
        }
    });
}
