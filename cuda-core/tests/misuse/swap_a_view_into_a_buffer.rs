use cuda_core::{Buffer, ViewMut};

fn misuse(x: &mut Buffer<u32>, mut view: ViewMut<u32>) {
    // E0277
    std::mem::swap(&mut **x, &mut *view);
}

fn main() {}
