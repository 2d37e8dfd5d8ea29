//! The program that `docs/tutorial.md` shows and explains. `tests/docs.rs` checks that they match.

use cuda_core::dlpack::{Abi, Tensor};
use cuda_core::{Buffer, Device, ErrorKind, Graph, Grid, PinnedBuffer, Program, Task};

fn main() -> cuda_core::Result<()> {
    assert!(Device::count()? >= 1);
    let device = Device::open(0)?;
    assert!(device.properties().sm_count > 0);
    let stream = device.new_stream()?;

    let source = r#"
        template <class T> __global__ void axpy(T a, const T* x, T* y, unsigned n) {
            unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) y[i] += a * x[i];
        }"#;
    let program = Program::new(source).kernel("axpy<float>");
    let module = cuda_core::build(&device, &program)?;
    let axpy = module.kernel::<(f32, *const f32, *mut f32, u32)>("axpy<float>")?;

    let wrong = module.kernel::<(f64, *const f32, *mut f32, u32)>("axpy<float>");
    assert!(wrong.unwrap_err().to_string().contains("parameter 1 is `float`"));

    let typo = Program::new("__global__ void clear(int* p) {\n *q = 0;\n}");
    let error = cuda_core::build(&device, &typo).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Compile);
    assert_eq!(error.diagnostics()[0].line(), Some(2));
    assert_eq!(error.diagnostics()[0].message(), r#"identifier "q" is undefined"#);

    let mut x = Buffer::from_slice(&stream, &[1.0f32; 1000])?;
    let mut y = Buffer::<f32>::zeros(&stream, 1000)?;
    y.slice_mut(..2)?.copy_from_slice(&stream, &[10.0, 20.0])?;
    assert_eq!(y.slice(..3)?.to_vec(&stream)?, [10.0, 20.0, 0.0]);

    let grid = Grid::cover(1000, 256);
    // SAFETY: the kernel touches 1,000 elements of `x` and `y`, and both have that many.
    unsafe { axpy.launch(&stream, grid, (2.0, &x, &mut y, 1000)) }?;
    assert_eq!(y.to_vec(&stream)?[..3], [12.0, 22.0, 2.0]);

    let start = device.new_timing_event()?;
    let end = device.new_timing_event()?;
    start.record(&stream)?;
    y.fill(&stream, 0.0)?;
    end.record(&stream)?;
    end.synchronize()?;
    assert!(!end.elapsed_since(&start)?.is_zero());

    let uploads = device.new_stream()?;
    let batches = PinnedBuffer::from_slice(&device, &[[1.0f32; 1000], [2.0; 1000]].concat())?;
    let mut slots = [Buffer::uninit(&uploads, 1000)?, Buffer::uninit(&uploads, 1000)?];
    for (round, offset) in [0, 1000, 1000, 0].into_iter().enumerate() {
        let slot = &mut slots[round % 2];
        slot.copy_from(&uploads, &batches.slice(offset..offset + 1000)?)?;
        // SAFETY: the kernel touches 1,000 elements of `slot` and `y`, and both have that many.
        unsafe { axpy.launch(&stream, grid, (1.0, &*slot, &mut y, 1000)) }?;
    }
    assert_eq!(y.to_vec(&stream)?, [6.0; 1000]);

    let (graph, tripled) = Graph::capture(&stream, |stream| {
        let mut result = x.clone_on(stream)?;
        // SAFETY: the kernel touches 1,000 elements of `x` and `result`, and both have that many.
        unsafe { axpy.launch(stream, grid, (2.0, &x, &mut result, 1000)) }?;
        Ok::<_, cuda_core::Error>(result)
    })?;
    let executable = graph.instantiate()?;
    for value in [1.0, 5.0] {
        x.fill(&stream, value)?;
        executable.launch(&stream)?;
        assert_eq!(tripled.to_vec(&stream)?, [3.0 * value; 1000]);
    }

    let mut graph = Graph::new(&device)?;
    graph.add(Task::fill(&mut x, 4.0)?, &[])?;
    graph.add(Task::fill(&mut y, 1.0)?, &[])?;
    // SAFETY: the kernel touches 1,000 elements of `x` and `y`, and both have that many.
    graph.add(unsafe { Task::kernel(&axpy, grid, (0.5, &x, &mut y, 1000)) }?, &[])?;
    assert_eq!(graph.edges()?.len(), 2);
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(y.to_vec(&stream)?, [3.0; 1000]);

    for ordinal in 0..Device::count()? {
        let other = Device::open(ordinal)?;
        let other_stream = other.new_stream()?;
        let module = cuda_core::build(&other, &program)?;
        let axpy = module.kernel::<(f32, *const f32, *mut f32, u32)>("axpy<float>")?;
        let mut other_x = Buffer::uninit(&other_stream, 1000)?;
        let mut other_y = Buffer::uninit(&other_stream, 1000)?;
        other_x.copy_from(&other_stream, &x)?;
        other_y.copy_from(&other_stream, &y)?;
        // SAFETY: the kernel touches 1,000 elements, and both copies have that many.
        unsafe { axpy.launch(&other_stream, grid, (1.0, &other_x, &mut other_y, 1000)) }?;
        y.copy_from(&stream, &other_y)?;
    }
    assert_eq!(y.to_vec(&stream)?, [3.0 + 4.0 * Device::count()? as f32; 1000]);

    let address = x.address();
    let consumer = device.new_stream()?;
    let exported = Tensor::new(&mut x, &[10, 100])?.export(&consumer, Abi::Versioned)?;
    drop(x);
    let tensor = Tensor::import(exported, &consumer)?;
    assert_eq!(tensor.address(), address);
    assert_eq!(tensor.shape(), [10, 100]);
    assert_eq!(tensor.elements::<f32>()?.to_vec(&consumer)?, [4.0; 1000]);
    Ok(())
}
