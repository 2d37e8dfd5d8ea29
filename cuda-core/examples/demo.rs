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

fn main() -> Result<()> {
    run(&Device::open(0)?, 1 << 20, &mut |line| println!("{line}"))
}

/// Works on `len` values, a multiple of 8, and says how each step went.
pub(crate) fn run(device: &Device, len: usize, say: &mut dyn FnMut(String)) -> Result<()> {
    let properties = device.properties();
    say(format!("device    {}, {}, {} SMs", properties.name, properties.arch, properties.sm_count));
    let simulated = if properties.name.starts_with("cuda-sim") { " (simulated)" } else { "" };

    let started = Instant::now();
    let module = cuda_core::build(device, &Program::new(SOURCE).kernel("saxpy"))?;
    let kernel = module.kernel::<(f32, *const f32, *mut f32, u32)>("saxpy")?;
    say(format!("compile   {:.0?}, by {:?}", started.elapsed(), Installation::get()?));
    let saxpy = |stream: &Stream, a: f32, x: &DeviceSlice<f32>, y: &mut DeviceSlice<f32>| {
        let n = x.len().min(y.len());
        // SAFETY: the kernel touches the first `n` elements of `x` and `y`, and both have them.
        unsafe { kernel.launch(stream, Grid::cover(n, 256), (a, x, y, n as u32)) }
    };

    let stream = device.new_stream()?;
    let cpu_x = Vec::from_iter((0..len).map(|i| (i as f32).sin()));
    let mut cpu_y = vec![0.0; len];
    let x = Buffer::from_slice(&stream, &cpu_x)?;
    let mut y = Buffer::zeros(&stream, len)?;
    check(&x.to_vec(&stream)?, &cpu_x)?;
    say(format!("copy      {len} values went up and came back: ok"));

    let (start, end) = (device.new_timing_event()?, device.new_timing_event()?);
    start.record(&stream)?;
    saxpy(&stream, 2.0, &x, &mut y)?;
    end.record(&stream)?;
    cpu_saxpy(2.0, &cpu_x, &mut cpu_y);
    check(&y.to_vec(&stream)?, &cpu_y)?;
    say(format!("launch    {:.1?}{simulated} between two events: ok", end.elapsed_since(&start)?));

    // One stream uploads while the other computes. Nothing here says when either must wait.
    let uploads = device.new_stream()?;
    let pinned = PinnedBuffer::from_slice(device, &cpu_x)?;
    let mut slots = [Buffer::uninit(&uploads, len / 8)?, Buffer::uninit(&uploads, len / 8)?];
    for chunk in 0..8 {
        let (slot, range) = (&mut slots[chunk % 2], chunk * len / 8..(chunk + 1) * len / 8);
        slot.copy_from(&uploads, &pinned.slice(range.clone())?)?;
        saxpy(&stream, -0.5, slot, &mut y.slice_mut(range)?)?;
    }
    cpu_saxpy(-0.5, &cpu_x, &mut cpu_y);
    check(&y.to_vec(&uploads)?, &cpu_y)?;
    say("streams   8 chunks through two buffers on two streams, with no events: ok".into());

    let (graph, ()) =
        Graph::capture(&stream, |s| (0..4).try_for_each(|_| saxpy(s, 0.1, &x, &mut y)))?;
    let executable = graph.instantiate()?;
    drop(x); // The graph keeps it.
    (0..3).try_for_each(|_| executable.launch(&stream))?;
    (0..12).for_each(|_| cpu_saxpy(0.1, &cpu_x, &mut cpu_y));
    check(&y.to_vec(&stream)?, &cpu_y)?;
    say("graph     4 launches captured, and replayed 3 times: ok".into());
    Ok(())
}

fn cpu_saxpy(a: f32, x: &[f32], y: &mut [f32]) {
    x.iter().zip(y).for_each(|(x, y)| *y = a.mul_add(*x, *y));
}

fn check(gpu: &[f32], cpu: &[f32]) -> Result<()> {
    let Some(i) = (0..cpu.len()).find(|&i| gpu[i] != cpu[i]) else { return Ok(()) };
    let message = format!("element {i} is {} on the GPU, but {} on the CPU", gpu[i], cpu[i]);
    Err(Error::new(ErrorKind::Other, message))
}
