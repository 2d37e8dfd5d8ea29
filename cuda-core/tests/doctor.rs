//! `cuda-doctor` as a program, on machines that are in order and ones that are not.

#[path = "support/c.rs"]
mod c;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use cuda_core::Installation;
use serde_json::Value;
use tempfile::TempDir;

/// Cargo builds it beside the tests, which depend on its crate.
fn simulator() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libcuda_sim.so")
}

struct Report {
    text: String,
    json: Value,
}

/// Runs it for text and for JSON, and checks that both agree on whether all `is_well`.
#[track_caller]
fn doctor(variables: &[(&str, &str)], is_well: bool) -> Report {
    let [text, json] = [&[][..], &["--json"]].map(|arguments| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cuda-doctor"));
        let output = command.env("CUDA_CORE_DRIVER", simulator()).envs(variables.iter().copied());
        let output = output.args(arguments).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert_eq!(output.status.code(), Some((!is_well).into()), "{text}");
        text
    });
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["ok"], is_well);
    Report { text, json }
}

impl Report {
    /// Asserts a check's status and a part of its message, and returns its facts.
    #[track_caller]
    fn says(&self, check: &str, status: &str, words: &str) -> &Value {
        let checks = self.json["checks"].as_array().unwrap();
        let found = checks.iter().find(|found| found["check"] == check).expect(&self.text);
        assert!(
            found["status"] == status && found["message"].as_str().unwrap().contains(words),
            "{found:#}"
        );
        assert!(self.text.contains(words), "{}", self.text);
        &found["facts"]
    }
}

#[test]
fn a_machine_in_order_is_described_and_tried() {
    let (report, nvrtc) =
        (doctor(&[("CUDA_SIM_DEVICES", "2")], true), Installation::get().unwrap());
    let driver = report.says("driver", "ok", "CUDA 13.0");
    assert_eq!(driver["path"], simulator().canonicalize().unwrap().to_str().unwrap());
    assert_eq!(report.says("NVRTC", "ok", "libnvrtc")["path"], nvrtc.path().to_str().unwrap());
    let header = report.says("cuda_fp16.h", "ok", "include")["path"].as_str().unwrap();
    assert!(fs::metadata(header).unwrap().is_file());
    assert!(report.says("versions", "ok", "fit")["headers"].is_string());
    let device = report.says("device 1", "ok", "sm_90, 8 SMs");
    assert_eq!(device["uuid"], "GPU-63756461-2d73-696d-2064-657669636501");
    report.says("launch 1", "ok", "right values");
}

#[test]
fn what_is_missing_is_named_with_what_to_install() {
    let report = doctor(&[("CUDA_CORE_DRIVER", "/nowhere/libcuda.so.1")], false);
    report.says("driver", "failed", "Install NVIDIA's driver");
    report.says("NVRTC", "ok", "libnvrtc");
    report.says("devices", "skipped", "the driver");

    let report = doctor(&[("CUDA_CORE_NVRTC", "/nowhere/libnvrtc.so.13")], false);
    report.says("NVRTC", "failed", "pip install nvidia-cuda-nvrtc");
    report.says("device 0", "ok", "cuda-sim");
    report.says("launch 0", "skipped", "NVRTC");

    doctor(&[("CUDA_SIM_DEVICES", "0")], false).says("devices", "failed", "nvidia-smi");
    doctor(&[("CUDA_SIM_MEMORY_MIB", "0")], false).says("launch 0", "failed", "memory");
}

#[test]
fn an_nvrtc_with_no_headers_fails() {
    let (folder, nvrtc) = (TempDir::new().unwrap(), Installation::get().unwrap().path());
    let alone = folder.path().join("a/b/lib");
    fs::create_dir_all(&alone).unwrap();
    for file in fs::read_dir(nvrtc.parent().unwrap()).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        if file.path() == nvrtc || name.starts_with("libnvrtc-builtins.so") {
            fs::copy(file.path(), alone.join(name)).unwrap();
        }
    }
    let file = alone.join(nvrtc.file_name().unwrap());
    let report = doctor(&[("CUDA_CORE_NVRTC", file.to_str().unwrap())], false);
    report.says("cuda_fp16.h", "failed", "pip install nvidia-cuda-runtime");
    report.says("nvJitLink", "warning", "pip install nvidia-nvjitlink");
    report.says("launch 0", "ok", "right values");
}

#[test]
fn versions_that_do_not_fit_say_what_to_change() {
    let folder = TempDir::new().unwrap();
    let source = "int nvrtcVersion(int* major, int* minor) { *major = 13; *minor = 1; return 0; }";
    let nvrtc = c::library(&folder, "libnvrtc.so.13", source);
    for (driver, status, words) in [
        ("12.2", "failed", "driver 550"),
        ("12.8", "failed", "install NVRTC 12"),
        ("13.0", "warning", "For PTX, update the driver"),
    ] {
        let variables =
            [("CUDA_SIM_DRIVER_VERSION", driver), ("CUDA_CORE_NVRTC", nvrtc.to_str().unwrap())];
        doctor(&variables, false).says("versions", status, words);
    }
}

/// Builds a driver in `folder` that is the simulator, except that its devices report `sm_70`.
fn driver_of_a_volta(folder: &TempDir) -> PathBuf {
    let source = r#"
        #include <dlfcn.h>
        int cuDeviceGetAttribute(int* value, int attribute, int device) {
            int (*simulated)(int*, int, int) = dlsym(dlopen(SIMULATOR, RTLD_LAZY), __func__);
            int status = simulated(value, attribute, device);
            if (attribute == 75) *value = 7;  /* The major compute capability. */
            return status;
        }"#;
    let source = format!("#define SIMULATOR {:?}\n{source}", simulator());
    c::library_over(folder, "libcuda.so.1", &source, &[simulator()])
}

#[test]
fn a_device_that_nvrtc_13_has_dropped_needs_nvrtc_12() {
    let folder = TempDir::new().unwrap();
    let driver = driver_of_a_volta(&folder);
    let wheels = Path::new(env!("CARGO_MANIFEST_DIR")).join("../.cuda").canonicalize().unwrap();
    let [new, old] =
        ["cuda13/nvidia/cu13", "cuda12/nvidia/cuda_nvrtc"].map(|root| wheels.join(root));
    let on_volta = ("CUDA_CORE_DRIVER", driver.to_str().unwrap());

    let both = [
        on_volta,
        ("CUDA_CORE_NVRTC", ""),
        ("CUDA_PATH", new.to_str().unwrap()),
        ("CUDA_HOME", old.to_str().unwrap()),
    ];
    let report = doctor(&both, true);
    report.says("NVRTC", "ok", "libnvrtc.so.12");
    report.says("nvJitLink", "ok", "libnvJitLink.so.12");
    report.says("device 0", "ok", "sm_70");
    report.says("launch 0", "ok", "right values");

    let only_13 = new.join("lib/libnvrtc.so.13");
    let report = doctor(&[on_volta, ("CUDA_CORE_NVRTC", only_13.to_str().unwrap())], false);
    report.says("versions", "failed", "cannot compile for a device of sm_70");
    report.says("launch 0", "failed", "pip install nvidia-cuda-nvrtc-cu12");
}
