//! `Rng`.

use std::collections::BTreeSet;

use ::cudarc::curand::CudaRng;
use ::cudarc::driver::CudaContext;
use cuda_core::cudarc::Rng;
use cuda_core::{Buffer, ErrorKind, Graph, Result, Steps};

use super::*;
use crate::errors::assert_fails;

const LEN: usize = 10_000;

/// Draws from each distribution. The odd length moves the later ones off cuRAND's pairs.
fn draw(rng: &mut Rng, stream: &Stream) -> Result<[Buffer<f32>; 3]> {
    let mut uniform = Buffer::uninit(stream, LEN + 1)?;
    let (mut normal, mut log_normal) = (Buffer::uninit(stream, LEN)?, Buffer::uninit(stream, LEN)?);
    rng.fill_with_uniform(stream, &mut uniform)?;
    rng.fill_with_normal(stream, &mut normal, 3.0, 2.0)?;
    rng.fill_with_log_normal(stream, &mut log_normal, 0.0, 1.0)?;
    Ok([uniform, normal, log_normal])
}

fn download(stream: &Stream, buffers: &[Buffer<f32>; 3]) -> [Vec<f32>; 3] {
    buffers.each_ref().map(|buffer| buffer.to_vec(stream).unwrap())
}

fn mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len() as f32
}

#[test]
#[ignore = "needs a GPU"]
fn streams_and_steps_draw_the_numbers_that_cudarc_does_on_a_gpu() {
    let [a, b] = streams();
    let theirs = CudaContext::new(0).unwrap().new_stream().unwrap();
    let reference = CudaRng::new(7, theirs.clone()).unwrap();
    let [mut eager, mut stepped] = [(); 2].map(|()| Rng::new(&device(), 7).unwrap());
    let mut steps = Steps::new(&device());
    for round in 0..4 {
        let mut slices = [LEN + 1, LEN, LEN].map(|len| theirs.alloc_zeros::<f32>(len).unwrap());
        reference.fill_with_uniform(&mut slices[0]).unwrap();
        reference.fill_with_normal(&mut slices[1], 3.0, 2.0).unwrap();
        reference.fill_with_log_normal(&mut slices[2], 0.0, 1.0).unwrap();
        let expected = slices.map(|slice| theirs.clone_dtoh(&slice).unwrap());

        let drawn = draw(&mut eager, [&a, &b][round % 2]).unwrap();
        assert!(download(&a, &drawn) == expected, "eager round {round}");
        let drawn = steps.run(&a, |s| draw(&mut stepped, s)).unwrap();
        assert!(download(&b, &drawn) == expected, "step {round}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn each_replay_draws_new_numbers_even_after_the_generator_is_dropped_on_a_gpu() {
    let [a] = streams();
    let mut rng = Rng::new(&device(), 7).unwrap();
    drop(Graph::capture(&a, |s| draw(&mut rng, s)).unwrap());
    let (executable, drawn) = captured(&a, |s| draw(&mut rng, s)).unwrap();
    drop(rng);
    device().synchronize().unwrap();
    let mut seen = [(); 3].map(|()| BTreeSet::new());
    for _ in 0..3 {
        executable.launch(&a).unwrap();
        let values = download(&a, &drawn);
        assert!((mean(&values[0]) - 0.5).abs() < 0.02 && (mean(&values[1]) - 3.0).abs() < 0.1);
        for (seen, values) in seen.iter_mut().zip(values) {
            seen.extend(values.iter().map(|value| value.to_bits()));
        }
    }
    let distinct = seen.map(|seen| seen.len());
    assert!(distinct.iter().all(|&count| count > 3 * LEN * 99 / 100), "{distinct:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_view_is_filled_exactly_and_bad_calls_are_errors_on_a_gpu() {
    let [a] = streams();
    let mut rng = Rng::new(&device(), 7).unwrap();
    let mut x = Buffer::<f32>::zeros(&a, 6).unwrap();
    for range in [0..5, 1..5] {
        let filled = rng.fill_with_normal(&a, &mut x.slice_mut(range).unwrap(), 0.0, 1.0);
        assert_fails(filled, ErrorKind::InvalidArgument, &["pairs"]);
    }
    assert_fails(Graph::capture(&a, |_| Rng::new(&device(), 1)), ErrorKind::Capture, &["captured"]);
    rng.fill_with_uniform(&a, &mut x.slice_mut(1..4).unwrap()).unwrap();
    rng.fill_with_normal(&a, &mut x.slice_mut(2..4).unwrap(), 8.5, 0.01).unwrap();
    let rounded = Vec::from_iter(x.to_vec(&a).unwrap().into_iter().map(f32::ceil));
    assert_eq!(rounded, [0.0, 1.0, 9.0, 9.0, 0.0, 0.0]);
}
