//! Products of matrices with a fused bias and activation, with cuBLASLt.

use std::fmt;
use std::sync::Arc;

use cuda_driver::ext::base::{Handle, ensure, invalid};
use cuda_driver::ext::reclaim::with_room;
use cuda_driver::{Device, DeviceSlice, Error, ErrorKind, Pod, Result, Stream, ext};
use cudarc::cublaslt::result::{self, CublasError};
use cudarc::cublaslt::sys::{self, cublasStatus_t as Status};
use cudarc::cublaslt::{Activation, CudaBlasLT, Matmul, MatmulConfig, MatmulShared, Workspace};
use cudarc::driver::CudaStream;

use super::context::{context_of, driver_error, first_call};
use super::handle::Tracked;
use super::lend::with_slices;
use super::matrices::Matrices;

/// cudarc does not tell cuBLASLt how the slices are aligned, so it may choose a kernel that loads
/// this many bytes at once.
const ALIGNMENT: u64 = 16;

/// A cuBLASLt handle with a workspace. It multiplies column-major matrices of `f32`, and with the
/// feature `half` those of `f16` or `bf16`. The [module's docs](super) say how calls are ordered.
#[doc(alias = "cublasLtHandle_t", alias = "CudaBlasLT")]
pub struct BlasLt(Tracked<Parts>);

/// What a `CudaBlasLT` has, apart from its stream. That type cannot change its stream.
struct Parts {
    handle: Handle<sys::cublasLtHandle_t>,
    workspace: Workspace,
}

impl Drop for Parts {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and its work has finished.
        let _ = unsafe { result::destroy_handle(self.handle.get()) };
    }
}

impl BlasLt {
    /// Creates a handle. cudarc allocates its workspace, which does not count against the device's
    /// [budget](crate::MemoryBudget). Blocks while cuBLASLt starts.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] if cudarc cannot load cuBLASLt or uses another driver, and
    /// [`ErrorKind::OutOfMemory`] if there is no room for the handle or the workspace.
    #[doc(alias = "cublasLtCreate")]
    pub fn new(device: &Device) -> Result<Self> {
        let context = context_of(device)?;
        let create = || {
            // cudarc frees the workspace on this stream, so it must be one that nobody captures.
            let stream = context.new_stream().map_err(driver_error)?;
            let workspace = Workspace::new(stream.clone()).map_err(driver_error)?;
            stream.synchronize().map_err(driver_error)?;
            let handle = first_call("cuBLASLt", result::create_handle)?.map_err(lt_error)?;
            Ok(Parts { handle: Handle::new(handle), workspace })
        };
        Ok(Self(Tracked::new(device, with_room(device, || ext::device::enter(device, create))?)))
    }

    /// Queues `c = activation(alpha * op(a) * op(b) + beta * c + bias)`, where `bias` has an
    /// element for each row of `c`. Does not block.
    ///
    /// cudarc lets cuBLASLt round `f32` inputs to TF32, which has 10 bits of fraction. Use
    /// [`Blas`](super::Blas) for full precision.
    ///
    /// # Errors
    ///
    /// - The errors of [`Blas::gemm_strided_batched`](super::Blas::gemm_strided_batched).
    /// - [`ErrorKind::InvalidArgument`] if a slice does not start at a multiple of 16 bytes, if
    ///   `transc` is set, or if a batch lacks the stride of `a`, `b` or `c`.
    /// - [`ErrorKind::Unsupported`] if cuBLASLt has no kernel for the configuration.
    #[allow(clippy::too_many_arguments, reason = "they are those of cudarc, and the stream")]
    #[doc(alias = "cublasLtMatmul")]
    pub fn matmul<T: Pod>(
        &mut self,
        stream: &Stream,
        config: MatmulConfig,
        a: &DeviceSlice<T>,
        b: &DeviceSlice<T>,
        c: &mut DeviceSlice<T>,
        bias: Option<&DeviceSlice<T>>,
        activation: Option<&Activation>,
    ) -> Result<()>
    where
        CudaBlasLT: Matmul<T>,
    {
        let [of_a, of_b, of_c, of_bias] = shapes(&config)?;
        let mut inputs = vec![of_a.place_in(a)?, of_b.place_in(b)?];
        inputs.extend(bias.map(|bias| of_bias.place_in(bias)).transpose()?);
        of_c.check_output(c, &inputs)?;
        if of_c.is_empty() {
            return Ok(());
        }
        for slice in [a, b, c].into_iter().chain(bias) {
            ensure(slice.address().is_multiple_of(ALIGNMENT), || {
                format!("cuBLASLt needs {slice:?} to start at a multiple of {ALIGNMENT} bytes")
            })?;
        }

        let parts = self.0.get();
        let memory = (a, b, c, Vec::from_iter(bias), &mut self.0.token());
        // SAFETY: the matrices fit in their slices, and cuBLASLt queues its work on the stream. The
        // work uses only `memory`, in which the token stands for the handle and the workspace.
        let queued = unsafe {
            with_slices(stream, memory, |stream, (a, b, mut c, bias, _)| {
                let bound = Bound { handle: parts.handle.get(), parts, stream };
                bound.matmul(config, &a, &b, &mut c, bias.first(), activation)
            })
        };
        queued?.map_err(lt_error)
    }
}

impl fmt::Debug for BlasLt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cuBLASLt handle {:?}", self.0.get().handle.get())
    }
}

/// A handle together with the stream of one call. cudarc's `Matmul` provides the call.
struct Bound<'a> {
    handle: sys::cublasLtHandle_t,
    parts: &'a Parts,
    stream: &'a Arc<CudaStream>,
}

impl MatmulShared for Bound<'_> {
    fn handle(&self) -> &sys::cublasLtHandle_t {
        &self.handle
    }

    fn workspace(&self) -> &Workspace {
        &self.parts.workspace
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.stream
    }
}

impl<T> Matmul<T> for Bound<'_>
where
    CudaBlasLT: Matmul<T>,
{
    fn matrix_type() -> sys::cudaDataType {
        <CudaBlasLT as Matmul<T>>::matrix_type()
    }

    fn compute_type() -> sys::cublasComputeType_t {
        <CudaBlasLT as Matmul<T>>::compute_type()
    }
}

/// The shapes of `a`, `b`, `c` and the bias.
fn shapes(config: &MatmulConfig) -> Result<[Matrices; 4]> {
    let &MatmulConfig { m, n, k, .. } = config;
    ensure(!config.transc, || "cuBLASLt cannot transpose `c`".into())?;
    let batched = |shape: Matrices, stride: Option<i64>| match (config.batch_size, stride) {
        (Some(count), Some(stride)) => Ok(shape.batched(count, stride)),
        (Some(_), None) => Err(invalid("a batch needs the strides of `a`, `b` and `c`")),
        (None, _) => Ok(shape),
    };
    Ok([
        batched(Matrices::new("a", [m, k], config.transa, config.lda), config.stride_a)?,
        batched(Matrices::new("b", [k, n], config.transb, config.ldb), config.stride_b)?,
        batched(Matrices::new("c", [m, n], false, config.ldc), config.stride_c)?,
        batched(Matrices::new("bias", [m, 1], false, m.max(1)), config.stride_bias.or(Some(0)))?,
    ])
}

fn lt_error(CublasError(status): CublasError) -> Error {
    let kind = match status {
        Status::CUBLAS_STATUS_ALLOC_FAILED => ErrorKind::OutOfMemory,
        Status::CUBLAS_STATUS_INVALID_VALUE => ErrorKind::InvalidArgument,
        Status::CUBLAS_STATUS_NOT_SUPPORTED => ErrorKind::Unsupported,
        _ => ErrorKind::Other,
    };
    Error::new(kind, format!("cuBLASLt failed with {status:?}"))
}
