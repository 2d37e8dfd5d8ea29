//! Products of matrices and vectors with cuBLAS.

use std::fmt;

use cuda_driver::ext::base::invalid;
use cuda_driver::ext::reclaim::with_room;
use cuda_driver::{Device, DeviceSlice, Error, ErrorKind, Pod, Result, Stream, ext};
use cuda_mem::Buffer;
use cudarc::cublas::result::CublasError;
use cudarc::cublas::sys::{self, cublasOperation_t as Operation, cublasStatus_t as Status};
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig, Gemv, GemvConfig, StridedBatchedConfig};
use cudarc::driver::DevicePtrMut;

use super::context::{context_of, first_call};
use super::handle::Tracked;
use super::lend::{Lent, LentMut, with_slices};
use super::matrices::Matrices;

/// A cuBLAS handle with a workspace. It multiplies column-major matrices of `f32` or `f64`, and
/// with the feature `half` those of `f16` or `bf16`.
///
/// Its methods take cudarc's configurations, check them against the slices, and do not block. The
/// [module's docs](super) say how they are ordered. Dropping it blocks if dropping a [`Buffer`]
/// of the default resource does.
#[doc(alias = "cublasHandle_t", alias = "CudaBlas")]
pub struct Blas {
    handle: Tracked<CudaBlas>,
    /// Without this, cuBLAS would add allocations to a graph, which then could not be updated.
    workspace: Buffer<u8>,
}

impl Blas {
    /// Creates a handle. Its workspace comes from the device's default resource, and has 32 MiB
    /// from compute capability 9.0 on, and otherwise 4 MiB. Blocks while cuBLAS starts.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] if cudarc cannot load cuBLAS or uses another driver, and
    /// [`ErrorKind::OutOfMemory`] if there is no room for the handle or the workspace.
    #[doc(alias = "cublasCreate")]
    pub fn new(device: &Device) -> Result<Self> {
        let context = context_of(device)?;
        let create = || first_call("cuBLAS", || CudaBlas::new(context.default_stream()));
        let handle =
            with_room(device, || ext::device::enter(device, || create()?.map_err(blas_error)))?;
        let handle = Tracked::new(device, handle);
        let bytes = if device.arch().major() >= 9 { 32 << 20 } else { 4 << 20 };
        Ok(Self { handle, workspace: Buffer::uninit(&device.new_stream()?, bytes)? })
    }

    /// Queues `c = alpha * op(a) * op(b) + beta * c`.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InvalidArgument`] if a size is negative, a leading dimension is too small, a
    ///   matrix does not fit in its slice, `c` overlaps an input, or the stream is another
    ///   device's.
    /// - The errors of [`Stream::with_raw`], and those of cuBLAS.
    #[doc(alias = "cublasSgemm", alias = "cublasDgemm", alias = "cublasGemmEx")]
    pub fn gemm<T: Pod>(
        &mut self,
        stream: &Stream,
        config: GemmConfig<T>,
        a: &DeviceSlice<T>,
        b: &DeviceSlice<T>,
        c: &mut DeviceSlice<T>,
    ) -> Result<()>
    where
        CudaBlas: Gemm<T>,
    {
        let shapes = gemm_shapes(&config)?;
        // SAFETY: `call` has checked that these shapes fit in the slices.
        self.call(stream, shapes, (a, b, c), |blas, a, b, c| unsafe { blas.gemm(config, a, b, c) })
    }

    /// Queues a [`gemm`](Self::gemm) for each matrix of a batch. An input with a stride of 0 is
    /// used for every product.
    ///
    /// # Errors
    ///
    /// The errors of `gemm`. Also [`ErrorKind::InvalidArgument`] if a stride is negative, or if two
    /// matrices in `c` overlap.
    #[doc(alias = "cublasSgemmStridedBatched", alias = "cublasGemmStridedBatchedEx")]
    pub fn gemm_strided_batched<T: Pod>(
        &mut self,
        stream: &Stream,
        config: StridedBatchedConfig<T>,
        a: &DeviceSlice<T>,
        b: &DeviceSlice<T>,
        c: &mut DeviceSlice<T>,
    ) -> Result<()>
    where
        CudaBlas: Gemm<T>,
    {
        let [of_a, of_b, of_c] = gemm_shapes(&config.gemm)?;
        let shapes = [(of_a, config.stride_a), (of_b, config.stride_b), (of_c, config.stride_c)];
        let shapes = shapes.map(|(shape, stride)| shape.batched(config.batch_size, stride));
        // SAFETY: `call` has checked that these shapes fit in the slices.
        self.call(stream, shapes, (a, b, c), |blas, a, b, c| unsafe {
            blas.gemm_strided_batched(config, a, b, c)
        })
    }

    /// Queues `y = alpha * op(a) * x + beta * y`, for `f32` or `f64`.
    ///
    /// # Errors
    ///
    /// The errors of [`gemm`](Self::gemm), and [`ErrorKind::InvalidArgument`] if an increment is 0.
    #[doc(alias = "cublasSgemv", alias = "cublasDgemv")]
    pub fn gemv<T: Pod>(
        &mut self,
        stream: &Stream,
        config: GemvConfig<T>,
        a: &DeviceSlice<T>,
        x: &DeviceSlice<T>,
        y: &mut DeviceSlice<T>,
    ) -> Result<()>
    where
        CudaBlas: Gemv<T>,
    {
        let GemvConfig { m, n, .. } = config;
        let (x_len, y_len) = if transposes(config.trans)? { (m, n) } else { (n, m) };
        let shapes = [
            Matrices::new("a", [m, n], false, config.lda),
            Matrices::vector("x", x_len, config.incx)?,
            Matrices::vector("y", y_len, config.incy)?,
        ];
        // SAFETY: `call` has checked that these shapes fit in the slices.
        self.call(stream, shapes, (a, x, y), |blas, a, x, y| unsafe { blas.gemv(config, a, x, y) })
    }

    /// Checks that the two inputs and the output have `shapes`. Then binds the handle to `stream`
    /// and to the workspace, and calls `queue`.
    fn call<T: Pod>(
        &mut self,
        stream: &Stream,
        shapes: [Matrices; 3],
        (a, b, c): (&DeviceSlice<T>, &DeviceSlice<T>, &mut DeviceSlice<T>),
        queue: impl FnOnce(&CudaBlas, &Lent<T>, &Lent<T>, &mut LentMut<T>) -> Result<(), CublasError>,
    ) -> Result<()> {
        shapes[2].check_output(c, &[shapes[0].place_in(a)?, shapes[1].place_in(b)?])?;
        let bytes = self.workspace.len();
        let memory = (a, b, c, &mut self.workspace, &mut self.handle.token());
        let blas = self.handle.get_mut();
        // SAFETY: cuBLAS queues its work on the stream that it is bound to here, and each call
        // binds it anew. The work uses only `memory`, in which the token stands for the handle.
        let queued = unsafe {
            with_slices(stream, memory, |stream, (a, b, mut c, mut workspace, _)| {
                // Setting the stream also resets the workspace, so it has to come first.
                blas.set_stream(stream.clone())?;
                let address = workspace.device_ptr_mut(stream).0;
                sys::cublasSetWorkspace_v2(*blas.handle(), address as _, bytes).result()?;
                queue(blas, &a, &b, &mut c)
            })
        };
        queued?.map_err(blas_error)
    }
}

impl fmt::Debug for Blas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cuBLAS handle {:?}", self.handle.get().handle())
    }
}

fn gemm_shapes<T>(config: &GemmConfig<T>) -> Result<[Matrices; 3]> {
    let &GemmConfig { m, n, k, .. } = config;
    Ok([
        Matrices::new("a", [m, k], transposes(config.transa)?, config.lda),
        Matrices::new("b", [k, n], transposes(config.transb)?, config.ldb),
        Matrices::new("c", [m, n], false, config.ldc),
    ])
}

fn transposes(operation: Operation) -> Result<bool> {
    match operation {
        Operation::CUBLAS_OP_N => Ok(false),
        Operation::CUBLAS_OP_T | Operation::CUBLAS_OP_C => Ok(true),
        other => Err(invalid(format!("cuBLAS cannot multiply with {other:?}"))),
    }
}

fn blas_error(CublasError(status): CublasError) -> Error {
    let kind = match status {
        Status::CUBLAS_STATUS_ALLOC_FAILED => ErrorKind::OutOfMemory,
        Status::CUBLAS_STATUS_INVALID_VALUE => ErrorKind::InvalidArgument,
        Status::CUBLAS_STATUS_NOT_SUPPORTED => ErrorKind::Unsupported,
        _ => ErrorKind::Other,
    };
    Error::new(kind, format!("cuBLAS failed with {status:?}"))
}
