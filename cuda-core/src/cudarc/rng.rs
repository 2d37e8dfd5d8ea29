//! Random numbers from cuRAND.

use std::fmt;

use cuda_driver::ext::base::{Handle, ensure};
use cuda_driver::ext::reclaim::with_room;
use cuda_driver::{Device, DeviceSlice, Error, ErrorKind, Pod, Result, Stream, ext};
use cudarc::curand::result::{self, CurandError, LogNormalFill, NormalFill, UniformFill};
use cudarc::curand::sys::{self, curandGenerator_t as RawGenerator, curandStatus_t as Status};

use super::context::{context_of, driver_error, first_call};
use super::handle::Tracked;

/// cuRAND's default generator. It gives the same numbers as cudarc's `CudaRng` with the same seed.
///
/// Its state is on the device, so each replay of a graph draws new numbers. Its methods do not
/// block, and the [module's docs](super) say how they are ordered.
#[doc(alias = "curandGenerator_t", alias = "CudaRng")]
pub struct Rng(Tracked<Generator>);

/// A `CudaRng` would compute its first state in its first fill. If that fill were captured, every
/// replay would start from that state again. So this owns the generator directly.
struct Generator(Handle<RawGenerator>);

impl Drop for Generator {
    fn drop(&mut self) {
        // SAFETY: the generator is ours, and its work has finished.
        let _ = unsafe { result::destroy_generator(self.0.get()) };
    }
}

impl Rng {
    /// Creates a generator, and blocks until its first state has been computed. cuRAND may wait for
    /// the whole device meanwhile.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Unsupported`] if cudarc cannot load cuRAND or uses another driver.
    /// - [`ErrorKind::Capture`] if a stream of the device is being captured.
    /// - [`ErrorKind::OutOfMemory`] if there is no room for the state.
    #[doc(alias = "curandCreateGenerator", alias = "curandSetPseudoRandomGeneratorSeed")]
    pub fn new(device: &Device, seed: u64) -> Result<Self> {
        let context = context_of(device)?;
        let raw = ext::device::enter(device, || {
            first_call("cuRAND", result::create_generator)?.map_err(rand_error)
        })?;
        let generator = Tracked::new(device, Generator(Handle::new(raw)));
        let compute_state = || {
            let stream = context.new_stream().map_err(driver_error)?;
            // SAFETY: the generator and the stream are live, and each fill sets another stream.
            let queued = unsafe {
                result::set_stream(raw, stream.cu_stream().cast())
                    .and_then(|()| result::set_seed(raw, seed))
                    .and_then(|()| sys::curandGenerateSeeds(raw).result())
            };
            let finished = stream.synchronize().map_err(driver_error);
            queued.map_err(rand_error).and(finished)
        };
        let operation = "a generator cannot be created on a device";
        with_room(device, || ext::device::enter_uncaptured(device, operation, compute_state))?;
        Ok(Self(generator))
    }

    /// Fills `to` with `f32` or `f64` values that are above 0 and at most 1, or with any `u32`.
    ///
    /// # Errors
    ///
    /// The errors of [`Stream::with_raw`] and of cuRAND, and [`ErrorKind::InvalidArgument`] for
    /// another device's stream.
    #[doc(alias = "curandGenerateUniform", alias = "curandGenerate")]
    pub fn fill_with_uniform<T: Pod>(
        &mut self,
        stream: &Stream,
        to: &mut DeviceSlice<T>,
    ) -> Result<()>
    where
        RawGenerator: UniformFill<T>,
    {
        // SAFETY: `fill` passes a live generator, and the address and length of the slice.
        self.fill(stream, to, |raw, to, len| unsafe { UniformFill::fill(raw, to, len) })
    }

    /// Fills `to` with `f32` or `f64` values from a normal distribution.
    ///
    /// # Errors
    ///
    /// The errors of [`fill_with_uniform`](Self::fill_with_uniform). Also
    /// [`ErrorKind::InvalidArgument`] unless the slice has an even length and starts at a multiple
    /// of two elements, because cuRAND writes pairs of values.
    #[doc(alias = "curandGenerateNormal")]
    pub fn fill_with_normal<T: Pod>(
        &mut self,
        stream: &Stream,
        to: &mut DeviceSlice<T>,
        mean: T,
        deviation: T,
    ) -> Result<()>
    where
        RawGenerator: NormalFill<T>,
    {
        check_pairs(to)?;
        // SAFETY: `fill` passes a live generator, and the address and length of the slice.
        self.fill(stream, to, |raw, to, len| unsafe {
            NormalFill::fill(raw, to, len, mean, deviation)
        })
    }

    /// Fills `to` with `f32` or `f64` values whose logarithms have the given normal distribution.
    ///
    /// # Errors
    ///
    /// The same as [`fill_with_normal`](Self::fill_with_normal).
    #[doc(alias = "curandGenerateLogNormal")]
    pub fn fill_with_log_normal<T: Pod>(
        &mut self,
        stream: &Stream,
        to: &mut DeviceSlice<T>,
        mean: T,
        deviation: T,
    ) -> Result<()>
    where
        RawGenerator: LogNormalFill<T>,
    {
        check_pairs(to)?;
        // SAFETY: `fill` passes a live generator, and the address and length of the slice.
        self.fill(stream, to, |raw, to, len| unsafe {
            LogNormalFill::fill(raw, to, len, mean, deviation)
        })
    }

    /// Binds the generator to `stream`, and calls `queue` unless `to` is empty.
    fn fill<T: Pod>(
        &mut self,
        stream: &Stream,
        to: &mut DeviceSlice<T>,
        queue: impl FnOnce(RawGenerator, *mut T, usize) -> Result<(), CurandError>,
    ) -> Result<()> {
        let raw = self.0.get().0.get();
        let len = to.len();
        if len == 0 {
            return Ok(());
        }
        let queued = stream.with_raw((to, &mut self.0.token()), |stream, (to, _)| {
            // SAFETY: the generator and the stream are live, and each fill sets the stream anew.
            unsafe { result::set_stream(raw, stream.cast()) }?;
            queue(raw, to, len)
        });
        queued?.map_err(rand_error)
    }
}

impl fmt::Debug for Rng {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cuRAND generator {:?}", self.0.get().0.get())
    }
}

fn check_pairs<T: Pod>(to: &DeviceSlice<T>) -> Result<()> {
    // cuRAND's kernel would fault at a misaligned pair.
    let is_aligned = to.is_empty() || to.address().is_multiple_of(2 * size_of::<T>() as u64);
    ensure(to.len().is_multiple_of(2) && is_aligned, || {
        format!("cuRAND writes normal values in aligned pairs, so it cannot fill {to:?}")
    })
}

fn rand_error(CurandError(status): CurandError) -> Error {
    let kind = match status {
        Status::CURAND_STATUS_ALLOCATION_FAILED => ErrorKind::OutOfMemory,
        Status::CURAND_STATUS_TYPE_ERROR => ErrorKind::Unsupported,
        _ => ErrorKind::Other,
    };
    Error::new(kind, format!("cuRAND failed with {status:?}"))
}
