//! Solves a linear system by Jacobi's method. The device loops until it has converged, in one
//! launch and with no round trip to the host.

use cuda_core::{Buffer, Conditional, Device, Graph, Grid, Program};

const SOURCE: &str = r#"
// Does one round for the system 4 x[i] - x[i - 1] - x[i + 1] = b[i]. Sets `changed` if any element
// has changed by more than the tolerance.
extern "C" __global__ void relax(const float* b, const float* x, float* next, unsigned* changed,
                                 unsigned* rounds, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    next[i] = (b[i] + (i > 0 ? x[i - 1] : 0) + (i + 1 < n ? x[i + 1] : 0)) / 4;
    if (fabsf(next[i] - x[i]) > 1e-5f) atomicOr(changed, 1);
    if (i == 0) *rounds += 1;
}"#;

const N: usize = 1000;

/// Computes the `b` for which `x` is the solution.
fn right_hand_side(x: &[f32]) -> Vec<f32> {
    let mut b = Vec::with_capacity(x.len());
    for i in 0..x.len() {
        let left = if i > 0 { x[i - 1] } else { 0.0 };
        let right = if i + 1 < x.len() { x[i + 1] } else { 0.0 };
        b.push(4.0 * x[i] - left - right);
    }
    b
}

fn main() -> Result<(), cuda_core::Error> {
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    let module = cuda_core::build(&device, &Program::new(SOURCE).kernel("relax"))?;
    let relax =
        module.kernel::<(*const f32, *const f32, *mut f32, *mut u32, *mut u32, u32)>("relax")?;

    let mut b = Buffer::<f32>::uninit(&stream, N)?;
    let (graph, (x, rounds)) = Graph::capture(&stream, |stream| {
        let mut x = Buffer::zeros(stream, N)?;
        let mut rounds = Buffer::zeros(stream, 1)?;
        // The flag starts as 1, so that the loop runs at least once.
        let mut changed = Buffer::from_slice(stream, &[1])?;
        Conditional::repeat_while(&changed)?.capture(stream, |stream, _| {
            let mut next = Buffer::uninit(stream, N)?;
            changed.fill(stream, 0)?;
            let arguments = (&b, &x, &mut next, &mut changed, &mut rounds, N as u32);
            // SAFETY: `b`, `x` and `next` have `N` elements, and `changed` and `rounds` have one.
            unsafe { relax.launch(stream, Grid::cover(N, 256), arguments) }?;
            x.copy_from(stream, &next)
        })?;
        Ok((x, rounds))
    })?;
    let solve = graph.instantiate()?;

    for scale in [1.0, 0.01] {
        let expected: Vec<f32> = (0..N).map(|i| scale * (i as f32 / 50.0).sin()).collect();
        b.copy_from_slice(&stream, &right_hand_side(&expected))?;
        solve.launch(&stream)?;

        let found = x.to_vec(&stream)?;
        let error = found.iter().zip(&expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        assert!(error < 1e-4, "the solution is off by {error}");
        println!("converged in {} rounds, to within {error:.1e}", rounds.get(&stream, 0)?);
    }
    Ok(())
}
