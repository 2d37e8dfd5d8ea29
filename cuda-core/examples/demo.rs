//! The main job: compile, allocate, copy, launch, time, use two streams, and replay a graph. Each
//! result is checked against the CPU.

use std::time::Instant;

use cuda_core::{
    Buffer, Device, DeviceSlice, Error, ErrorKind, Graph, Grid, Installation, PinnedBuffer,
    Program, Result, Stream,
};

const SOURCE: &str = r#"
extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = fmaf(a, x[i], y[i]);
}"#;
const LEN: usize = 1 << 20;

fn main() -> Result<()> {
    let program = Program::new(SOURCE).kernel("saxpy");
    match Device::open(0) {
        Ok(device) => run(&device, &program),
        Err(e) if matches!(e.kind(), ErrorKind::DriverNotFound | ErrorKind::NoDevice) => {
            compile_only(&program, &e)
        }
        Err(error) => Err(error),
    }
}

fn compile_only(program: &Program, missing: &Error) -> Result<()> {
    let arch = cuda_core::Arch::new(9, 0);
    let bytes = program.to_cubin(arch)?.as_bytes().len();
    println!("compile   saxpy is {bytes} bytes for {arch}, by {:?}", Installation::get()?);
    println!("\nThe rest of the demo did not run, because it needs an NVIDIA GPU.\n{missing}");
    Ok(())
}

fn run(device: &Device, program: &Program) -> Result<()> {
    let properties = device.properties();
    println!("device    {}, {}, {} SMs", properties.name, properties.arch, properties.sm_count);

    let started = Instant::now();
    let module = cuda_core::build(device, program)?;
    let kernel = module.kernel::<(f32, *const f32, *mut f32, u32)>("saxpy")?;
    println!("compile   {:.0?}, by {:?}", started.elapsed(), Installation::get()?);
    let saxpy = |stream: &Stream, a: f32, x: &DeviceSlice<f32>, y: &mut DeviceSlice<f32>| {
        let n = x.len().min(y.len());
        // SAFETY: the kernel touches the first `n` elements of `x` and `y`, and both have them.
        unsafe { kernel.launch(stream, Grid::cover(n, 256), (a, x, y, n as u32)) }
    };

    let stream = device.new_stream()?;
    let cpu_x = Vec::from_iter((0..LEN).map(|i| (i as f32).sin()));
    let mut cpu_y = vec![0.0; LEN];
    let x = Buffer::from_slice(&stream, &cpu_x)?;
    let mut y = Buffer::zeros(&stream, LEN)?;
    check(&x.to_vec(&stream)?, &cpu_x)?;
    println!("copy      {LEN} values went up and came back: ok");

    let (start, end) = (device.new_timing_event()?, device.new_timing_event()?);
    start.record(&stream)?;
    saxpy(&stream, 2.0, &x, &mut y)?;
    end.record(&stream)?;
    cpu_saxpy(2.0, &cpu_x, &mut cpu_y);
    check(&y.to_vec(&stream)?, &cpu_y)?;
    println!("launch    {:.1?} between two events: ok", end.elapsed_since(&start)?);

    // One stream uploads while the other computes. Nothing here says when either must wait.
    let uploads = device.new_stream()?;
    let pinned = PinnedBuffer::from_slice(device, &cpu_x)?;
    let mut slots = [Buffer::uninit(&uploads, LEN / 8)?, Buffer::uninit(&uploads, LEN / 8)?];
    for chunk in 0..8 {
        let (slot, range) = (&mut slots[chunk % 2], chunk * LEN / 8..(chunk + 1) * LEN / 8);
        slot.copy_from(&uploads, &pinned.slice(range.clone())?)?;
        saxpy(&stream, -0.5, slot, &mut y.slice_mut(range)?)?;
    }
    cpu_saxpy(-0.5, &cpu_x, &mut cpu_y);
    check(&y.to_vec(&uploads)?, &cpu_y)?;
    println!("streams   8 chunks through two buffers on two streams, with no events: ok");

    let (graph, ()) =
        Graph::capture(&stream, |s| (0..4).try_for_each(|_| saxpy(s, 0.1, &x, &mut y)))?;
    drop(x); // The graph keeps it.
    (0..3).try_for_each(|_| graph.launch(&stream))?;
    (0..12).for_each(|_| cpu_saxpy(0.1, &cpu_x, &mut cpu_y));
    check(&y.to_vec(&stream)?, &cpu_y)?;
    println!("graph     4 launches captured, and replayed 3 times: ok");
    Ok(())
}

fn cpu_saxpy(a: f32, x: &[f32], y: &mut [f32]) {
    x.iter().zip(y).for_each(|(x, y)| *y = a.mul_add(*x, *y));
}

fn check(gpu: &[f32], cpu: &[f32]) -> Result<()> {
    let Some(i) = (0..LEN).find(|&i| gpu[i] != cpu[i]) else { return Ok(()) };
    let message = format!("element {i} is {} on the GPU, but {} on the CPU", gpu[i], cpu[i]);
    Err(Error::new(ErrorKind::Other, message))
}
