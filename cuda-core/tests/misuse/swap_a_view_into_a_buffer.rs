//! Swapping the slices behind a buffer and a view would let the view's memory outlive its owner.

use cuda_core::{Buffer, ViewMut};

fn misuse(x: &mut Buffer<u32>, mut view: ViewMut<u32>) {
    // E0277
    std::mem::swap(&mut **x, &mut *view);
}

fn main() {}
