//! Tells the user what to do about a header that NVRTC could not find.

use cuda_sys::nvrtc::Installation;

/// One of NVIDIA's Python packages that contain headers.
#[derive(PartialEq)]
struct Wheel {
    name: &'static str,
    name_for_cuda_12: &'static str,
    /// The beginnings of the names of the wheel's headers.
    header_prefixes: &'static [&'static str],
}

const CRT: Wheel = Wheel {
    name: "nvidia-cuda-crt",
    name_for_cuda_12: "nvidia-cuda-nvcc-cu12",
    header_prefixes: &["crt/"],
};
const CCCL: Wheel = Wheel {
    name: "nvidia-cuda-cccl",
    name_for_cuda_12: "nvidia-cuda-cccl-cu12",
    header_prefixes: &["cuda/", "nv/", "cub/", "thrust/"],
};
const CURAND: Wheel = Wheel {
    name: "nvidia-curand",
    name_for_cuda_12: "nvidia-curand-cu12",
    header_prefixes: &["curand"],
};
const RUNTIME: Wheel = Wheel {
    name: "nvidia-cuda-runtime",
    name_for_cuda_12: "nvidia-cuda-runtime-cu12",
    header_prefixes: &[
        "cuda_fp",
        "cuda_bf16",
        "cuda_pipeline",
        "cuda_awbarrier",
        "cuda_runtime",
        "cooperative_groups",
        "cuComplex.h",
        "mma.h",
        "math_constants.h",
        "vector_types.h",
    ],
};

/// The standard headers that libcu++ also provides, without the prefix `c` or the suffix `.h`.
const STANDARD_HEADERS: &str = "stdint stddef math float limits assert stdlib string complex \
    type_traits utility tuple array atomic functional";

/// Returns a note to append to the log of a failed compilation, or an empty string.
pub(crate) fn for_log(log: &str, installation: &Installation) -> String {
    let Some(header) = missing_header(log) else { return String::new() };
    let advice = what_to_install(header, installation).or_else(|| what_to_include_instead(header));
    advice.map(|advice| format!("\nnote: {advice}")).unwrap_or_default()
}

fn missing_header(log: &str) -> Option<&str> {
    let (_, rest) = log.split_once(" open source file \"")?;
    Some(rest.split_once('"')?.0)
}

fn what_to_install(header: &str, installation: &Installation) -> Option<String> {
    let wheel = [&CRT, &CCCL, &CURAND, &RUNTIME]
        .into_iter()
        .find(|wheel| wheel.header_prefixes.iter().any(|prefix| header.starts_with(prefix)))?;
    // The runtime's headers include headers from these two wheels. Naming them now saves the user
    // two more failures.
    let mut wheels = vec![wheel];
    wheels.extend([&CRT, &CCCL].into_iter().filter(|&other| other != wheel));

    let (major, _) = installation.version().ok()?;
    let name = |wheel: &Wheel| if major < 13 { wheel.name_for_cuda_12 } else { wheel.name };
    let names: Vec<_> = wheels.into_iter().map(name).collect();
    Some(format!(
        "{header} is not installed with {installation:?}. Run `pip install {}` where NVRTC is, \
         install the whole CUDA toolkit, or pass the header's folder to `Program::include_folder`.",
        names.join(" "),
    ))
}

fn what_to_include_instead(header: &str) -> Option<String> {
    let is_standard = |name: &str| STANDARD_HEADERS.split_whitespace().any(|known| known == name);
    let replacement = match header.strip_suffix(".h") {
        Some(stem) if is_standard(stem) => format!("c{stem}"),
        None if is_standard(header) || header.strip_prefix('c').is_some_and(is_standard) => {
            header.into()
        }
        _ => return None,
    };
    Some(format!("NVRTC cannot use the host's standard library. Include <cuda/std/{replacement}>."))
}
