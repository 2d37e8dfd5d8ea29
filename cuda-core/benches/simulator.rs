//! Measures how fast the simulator runs a kernel, including its checks for races.

use criterion::{Criterion, criterion_group, criterion_main};
use cuda_core::{Buffer, Device, Grid, Program};

const SOURCE: &str = r#"
extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"#;
const LEN: usize = 1 << 20;

fn saxpy(criterion: &mut Criterion) {
    cuda_sim::init();
    let device = Device::open(0).unwrap();
    let stream = device.new_stream().unwrap();
    let module = cuda_core::build(&device, &Program::new(SOURCE)).unwrap();
    let kernel = module.kernel::<(f32, *const f32, *mut f32, u32)>("saxpy").unwrap();
    let x = Buffer::from_slice(&stream, &vec![1.0; LEN]).unwrap();
    let mut y = Buffer::from_slice(&stream, &vec![1.0; LEN]).unwrap();
    let mut run = || {
        // SAFETY: the kernel touches `LEN` elements of `x` and `y`, which is their length.
        unsafe { kernel.launch(&stream, Grid::cover(LEN, 256), (2.0, &x, &mut y, LEN as u32)) }?;
        stream.synchronize()
    };
    criterion.bench_function("saxpy of 2^20 elements", |bencher| bencher.iter(|| run().unwrap()));
}

criterion_group!(name = benches; config = Criterion::default().sample_size(20); targets = saxpy);
criterion_main!(benches);
