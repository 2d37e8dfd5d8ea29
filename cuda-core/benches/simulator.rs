//! How fast the simulator runs kernels, with its race checking.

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
    let (stream, module) =
        (device.new_stream().unwrap(), cuda_core::build(&device, &Program::new(SOURCE)).unwrap());
    let kernel = module.kernel::<(f32, *const f32, *mut f32, u32)>("saxpy").unwrap();
    let [x, mut y] = [(); 2].map(|()| Buffer::from_slice(&stream, &vec![1.0; LEN]).unwrap());
    let mut run = || {
        // SAFETY: the kernel touches the first `n` elements of `x` and `y`, and both have them.
        unsafe { kernel.launch(&stream, Grid::cover(LEN, 256), (2.0, &x, &mut y, LEN as u32)) }?;
        stream.synchronize()
    };
    criterion.bench_function("saxpy of 2^20 elements", |timer| timer.iter(|| run().unwrap()));
}

criterion_group!(name = benches; config = Criterion::default().sample_size(20); targets = saxpy);
criterion_main!(benches);
