use cuda_core::Buffer;

fn misuse(x: &Buffer<u32>) -> u32 {
    x[0]
}
    // E0608

fn main() {}
