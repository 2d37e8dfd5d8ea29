//! A kernel for tensors of any strides. Nothing here knows of Python.

use std::sync::{Mutex, PoisonError};

use cuda_core::dlpack::Tensor;
use cuda_core::{Device, Error, ErrorKind, Grid, Kernel, Program, Result, Stream, Value};

const AXES: usize = 8;

#[repr(C)]
#[derive(Clone, Copy)]
struct Layout {
    offset: i64,
    shape: [i64; AXES],
    strides: [i64; AXES],
}

impl Value for Layout {}

impl Layout {
    fn of(tensor: &Tensor) -> Self {
        Self {
            offset: (tensor.byte_offset() / size_of::<f32>()) as i64,
            shape: std::array::from_fn(|axis| tensor.shape().get(axis).map_or(1, |&it| it as i64)),
            strides: std::array::from_fn(|axis| {
                tensor.strides().get(axis).map_or(0, |&it| it as i64)
            }),
        }
    }
}

type Scale = Kernel<(*const f32, Layout, *mut f32, Layout, f32, usize)>;

fn kernel(device: &Device) -> Result<Scale> {
    static LOADED: Mutex<Vec<(Device, Scale)>> = Mutex::new(Vec::new());
    let loaded = || LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, kernel)) = loaded().iter().find(|(own, _)| own == device) {
        return Ok(kernel.clone());
    }
    let program = Program::new(include_str!("scale.cu")).define("AXES", AXES).kernel("scale");
    let kernel: Scale = cuda_core::build(device, &program)?.kernel("scale")?;
    loaded().push((device.clone(), kernel.clone()));
    Ok(kernel)
}

/// Queues `to = factor * from`.
pub(crate) fn scale(stream: &Stream, from: &Tensor, factor: f32, to: &mut Tensor) -> Result<()> {
    if from.shape() != to.shape() || from.shape().len() > AXES {
        let message = format!("{from:?} and {to:?} must have one shape, of at most {AXES} axes");
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    let (source, target, len) = (Layout::of(from), Layout::of(to), from.len());
    let (from, mut to) = (from.elements()?, to.elements_mut()?);
    let arguments = (&from, source, &mut to, target, factor, len);
    // SAFETY: a tensor's elements lie within its memory. Where those of the two overlap, only the
    // values are in doubt.
    unsafe { kernel(stream.device())?.launch(stream, Grid::cover(len, 256), arguments) }
}
