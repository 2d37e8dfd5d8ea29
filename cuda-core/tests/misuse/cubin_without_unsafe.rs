use cuda_core::Image;

fn misuse(bytes: Vec<u8>) -> Image {
    Image::from_cubin(bytes)
    // E0133
}

fn main() {}
