//! A texture cannot be passed for a surface parameter.

use cuda_core::{Grid, Kernel, Stream, Surface, Texture};

fn misuse(kernel: Kernel<(Surface,)>, stream: &Stream, grid: Grid, texture: Texture) {
    // E0277
    unsafe { kernel.launch(stream, grid, (&texture,)) }.unwrap();
}

fn main() {}
