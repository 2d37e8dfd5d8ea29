//! Solves a linear system by Jacobi's method. The device loops until it has converged, in one
//! launch and with no round trip to the host.

use cuda_core::{Buffer, Conditional, Device, Graph, Grid, Program};

const SOURCE: &str = r#"
// One round for 4 x[i] - x[i - 1] - x[i + 1] = b[i].
extern "C" __global__ void relax(const float* b, const float* x, float* next, unsigned* goes_on,
                                 unsigned* rounds, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    next[i] = (b[i] + (i > 0 ? x[i - 1] : 0) + (i + 1 < n ? x[i + 1] : 0)) / 4;
    if (fabsf(next[i] - x[i]) > 1e-5f) atomicOr(goes_on, 1);
    if (i == 0) *rounds += 1;
}"#;

const N: usize = 1000;

fn main() -> Result<(), cuda_core::Error> {
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    let module = cuda_core::build(&device, &Program::new(SOURCE).kernel("relax"))?;
    let relax =
        module.kernel::<(*const f32, *const f32, *mut f32, *mut u32, *mut u32, u32)>("relax")?;

    let mut b = Buffer::<f32>::uninit(&stream, N)?;
    let (graph, (x, rounds)) = Graph::capture(&stream, |stream| {
        let (mut x, mut rounds) = (Buffer::zeros(stream, N)?, Buffer::zeros(stream, 1)?);
        let mut goes_on = Buffer::from_slice(stream, &[1])?;
        Conditional::repeat_while(&goes_on)?.capture(stream, |stream, _| {
            let mut next = Buffer::uninit(stream, N)?;
            goes_on.fill(stream, 0)?;
            let arguments = (&b, &x, &mut next, &mut goes_on, &mut rounds, N as u32);
            // SAFETY: the vectors have `N` elements, and the other two have one.
            unsafe { relax.launch(stream, Grid::cover(N, 256), arguments) }?;
            x.copy_from(stream, &next)
        })?;
        Ok((x, rounds))
    })?;
    let solve = graph.instantiate()?;

    for scale in [1.0, 0.01] {
        let wanted = Vec::from_iter((0..N).map(|i| scale * (i as f32 / 50.0).sin()));
        let at = |i: usize| wanted.get(i).copied().unwrap_or(0.0);
        let sides = (0..N).map(|i| 4.0 * at(i) - at(i.wrapping_sub(1)) - at(i + 1));
        b.copy_from_slice(&stream, &Vec::from_iter(sides))?;
        solve.launch(&stream)?;

        let found = x.to_vec(&stream)?;
        let error = found.iter().zip(&wanted).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        assert!(error < 1e-4, "the solution is off by {error}");
        println!("converged in {} rounds, to within {error:.1e}", rounds.get(&stream, 0)?);
    }
    Ok(())
}
