//! Measures how fast the simulator runs a kernel, with and without its checks inside kernels. Races
//! between streams are checked in both cases.

use std::env;
use std::process::Command;

use criterion::Criterion;
use cuda_core::{Buffer, Device, Grid, Program};

const SOURCE: &str = r#"
extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"#;
const LEN: usize = 1 << 20;
const CHECKS_VARIABLE: &str = "CUDA_SIM_KERNEL_CHECKS";

fn saxpy(criterion: &mut Criterion, checks: &str) {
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
    let name = format!("saxpy of 2^20 elements, {CHECKS_VARIABLE}={checks}");
    criterion.bench_function(&name, |bencher| bencher.iter(|| run().unwrap()));
}

fn main() {
    if let Ok(checks) = env::var(CHECKS_VARIABLE) {
        return saxpy(&mut Criterion::default().sample_size(20).configure_from_args(), &checks);
    }
    // A process has only one simulated machine, so each setting gets a process of its own.
    for checks in ["0", "1"] {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(env::args_os().skip(1)).env(CHECKS_VARIABLE, checks);
        assert!(command.status().unwrap().success());
    }
}
