//! Compiles the kernels, or takes the images in `images/` if they are up to date.

use cuda_build::{Build, Program};

fn main() -> cuda_build::Result<()> {
    let filters = Program::from_file("kernels/filters.cu")?
        .kernels(["apply<float>", "apply<__half>"])
        .global("offset")
        .fields("Filter", ["gain", "limit"]);
    Build::new(["sm_80", "sm_90"]).program("filters", filters).committed_images("images").run()
}
