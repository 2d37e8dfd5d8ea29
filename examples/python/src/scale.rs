//! Multiplies a tensor with any strides by a number. Nothing here depends on Python.

use std::sync::{Mutex, PoisonError};

use cuda_core::dlpack::Tensor;
use cuda_core::{Buffer, Device, Error, ErrorKind, Grid, Kernel, Program, Result, Stream, Value};

const MAX_AXES: usize = 8;

/// Matches `Layout` in `scale.cu`. Unused axes have one element.
#[repr(C)]
#[derive(Clone, Copy)]
struct Layout {
    offset: i64,
    shape: [i64; MAX_AXES],
    strides: [i64; MAX_AXES],
}

impl Value for Layout {}

impl Layout {
    fn of(tensor: &Tensor) -> Self {
        let offset = (tensor.byte_offset() / size_of::<f32>()) as i64;
        let mut layout = Self { offset, shape: [1; MAX_AXES], strides: [0; MAX_AXES] };
        for (axis, (&count, &stride)) in tensor.shape().iter().zip(tensor.strides()).enumerate() {
            layout.shape[axis] = count as i64;
            layout.strides[axis] = stride as i64;
        }
        layout
    }
}

type Scale = Kernel<(*const f32, Layout, *mut f32, Layout, f32, usize)>;

/// The kernel for `device`, which is compiled and loaded on first use.
fn kernel(device: &Device) -> Result<Scale> {
    static LOADED: Mutex<Vec<(Device, Scale)>> = Mutex::new(Vec::new());
    let loaded = || LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, kernel)) = loaded().iter().find(|(loaded_on, _)| loaded_on == device) {
        return Ok(kernel.clone());
    }
    let program =
        Program::new(include_str!("scale.cu")).define("MAX_AXES", MAX_AXES).kernel("scale");
    let kernel: Scale = cuda_core::build(device, &program)?.kernel("scale")?;
    loaded().push((device.clone(), kernel.clone()));
    Ok(kernel)
}

/// Queues `to = factor * from`.
pub(crate) fn scale(stream: &Stream, from: &Tensor, factor: f32, to: &mut Tensor) -> Result<()> {
    if from.shape() != to.shape() || from.shape().len() > MAX_AXES {
        let message =
            format!("{from:?} and {to:?} must have the same shape, with at most {MAX_AXES} axes");
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    let from_layout = Layout::of(from);
    let to_layout = Layout::of(to);
    let len = from.len();
    let from_elements = from.elements()?;
    let mut to_elements = to.elements_mut()?;
    let arguments = (&from_elements, from_layout, &mut to_elements, to_layout, factor, len);
    // SAFETY: every element of a tensor lies within its memory. If the two tensors overlap, the
    // resulting values are unspecified, but no access is out of bounds.
    unsafe { kernel(stream.device())?.launch(stream, Grid::cover(len, 256), arguments) }
}

/// Queues `factor * x` into a new row-major tensor.
pub(crate) fn scaled(stream: &Stream, x: &Tensor, factor: f32) -> Result<Tensor> {
    let mut y = Tensor::new(&mut Buffer::<f32>::uninit(stream, x.len())?, x.shape())?;
    scale(stream, x, factor, &mut y)?;
    Ok(y)
}
