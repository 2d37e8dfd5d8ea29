//! What to do about a header that is missing.

use crate::Installation;

/// NVIDIA's wheels, with CUDA 13's name and CUDA 12's, and how the names of their headers start.
const PACKAGES: [([&str; 2], &[&str]); 4] = [
    (["nvidia-cuda-crt", "nvidia-cuda-nvcc-cu12"], &["crt/"]),
    (["nvidia-cuda-cccl", "nvidia-cuda-cccl-cu12"], &["cuda/", "nv/", "cub/", "thrust/"]),
    (["nvidia-curand", "nvidia-curand-cu12"], &["curand"]),
    (
        ["nvidia-cuda-runtime", "nvidia-cuda-runtime-cu12"],
        &[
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
    ),
];

/// Headers of the host's standard library that libcu++ has, without any `c` or `.h`.
const STANDARD: &str = "stdint stddef math float limits assert stdlib string complex \
    type_traits utility tuple array atomic functional";

/// A note to put after a failed compilation's log, or nothing.
pub(crate) fn for_log(log: &str, installation: &Installation) -> String {
    let missing = log.split_once(" open source file \"").and_then(|(_, rest)| rest.split_once('"'));
    let advice = missing.and_then(|(header, _)| {
        to_install(header, installation).or_else(|| to_include_instead(header))
    });
    advice.map(|advice| format!("\nnote: {advice}")).unwrap_or_default()
}

fn to_install(header: &str, installation: &Installation) -> Option<String> {
    let has = |(_, starts): &&(_, &[&str])| starts.iter().any(|start| header.starts_with(start));
    let package = PACKAGES.iter().find(has)?;
    // The runtime's headers include the first two's, so one hint saves three failures.
    let also = PACKAGES[..2].iter().filter(|other| *other != package);
    let is_12 = installation.version().ok()?.0 < 13;
    let wheels = [package].into_iter().chain(also).map(|(names, _)| names[usize::from(is_12)]);
    Some(format!(
        "{installation:?} has no {header} installed with it. Run `pip install {}` where NVRTC is, \
         install the whole CUDA toolkit, or give its folder to `Program::include_folder`.",
        Vec::from_iter(wheels).join(" "),
    ))
}

fn to_include_instead(header: &str) -> Option<String> {
    let bare = |name: &str| STANDARD.split_whitespace().any(|known| known == name);
    let name = match header.strip_suffix(".h") {
        Some(name) => bare(name).then(|| format!("c{name}")),
        None => (bare(header) || header.strip_prefix('c').is_some_and(bare)).then(|| header.into()),
    }?;
    Some(format!("NVRTC cannot use the host's standard library. Include <cuda/std/{name}>."))
}
