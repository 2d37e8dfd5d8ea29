//! Making an image from arbitrary bytes is unsafe.

use cuda_core::Image;

fn misuse(bytes: Vec<u8>) -> Image {
    // E0133
    Image::from_bytes(bytes).unwrap()
}

fn main() {}
