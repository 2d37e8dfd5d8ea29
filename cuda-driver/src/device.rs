//! Devices and their primary contexts.

use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError, RwLock};
use std::{fmt, ptr};

use cuda_sys::driver as sys;

use crate::peers::Peers;
use crate::raw::{insist, known, wait_to_free};
use crate::sync::lock;
use crate::{Arch, Error, ErrorKind, Pending, Properties, Result, process};

/// The newest CUDA version that the driver serves, as major and minor. Needs no GPU.
///
/// # Errors
///
/// [`ErrorKind::DriverNotFound`], listing what was tried.
#[doc(alias = "cuDriverGetVersion")]
pub fn driver_version() -> Result<(u32, u32)> {
    process::check()?;
    let mut version = 0;
    // SAFETY: the pointer is valid for a write.
    unsafe { sys::cuDriverGetVersion(&mut version) }?;
    let version = version.cast_unsigned();
    Ok((version / 1000, version % 1000 / 10))
}

/// A GPU, through its primary context, which PyTorch, cuBLAS and cudarc use too.
///
/// Once opened, the context lives as long as the process. Every call works from any thread, and
/// leaves the thread's current context as it found it.
#[derive(Clone)]
pub struct Device(&'static Context);

struct Context {
    raw: sys::CUcontext,
    properties: Properties,
    /// How many streams are being captured. Synchronising holds it for reading, which keeps a
    /// capture from starting.
    captures: RwLock<usize>,
    peers: Peers,
}

// SAFETY: any thread may use a context, and this one is never destroyed.
unsafe impl Sync for Context {}

impl Device {
    /// How many devices there are.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::DriverNotFound`] with no driver, [`ErrorKind::NoDevice`] if it sees no GPU.
    #[doc(alias = "cuDeviceGetCount")]
    pub fn count() -> Result<usize> {
        process::init()?;
        let mut count = 0;
        // SAFETY: the pointer is valid for a write.
        unsafe { sys::cuDeviceGetCount(&mut count) }?;
        Ok(count as usize)
    }

    /// Describes every device, without the time and memory that opening one takes.
    ///
    /// # Errors
    ///
    /// As [`count`](Self::count).
    pub fn list() -> Result<Vec<Properties>> {
        (0..Self::count()?).map(|ordinal| Properties::query(ordinal, handle(ordinal)?)).collect()
    }

    /// Opens device number `ordinal`. Opening it again makes no driver call.
    ///
    /// # Errors
    ///
    /// As [`count`](Self::count), and [`ErrorKind::NoDevice`] if `ordinal` is too large.
    #[doc(alias = "cuDeviceGet", alias = "cuDevicePrimaryCtxRetain", alias = "cuInit")]
    pub fn open(ordinal: usize) -> Result<Self> {
        static OPENED: Mutex<Vec<Device>> = Mutex::new(Vec::new());
        process::check()?;
        let mut opened = lock(&OPENED);
        if let Some(device) = opened.iter().find(|device| device.ordinal() == ordinal) {
            return Ok(device.clone());
        }

        let count = Self::count()?;
        if ordinal >= count {
            let message = format!("there is no device {ordinal}: the driver sees {count}");
            return Err(Error::new(ErrorKind::NoDevice, message));
        }
        let (handle, mut raw) = (handle(ordinal)?, ptr::null_mut());
        let properties = Properties::query(ordinal, handle)?;
        // SAFETY: the pointer is valid for a write.
        unsafe { sys::cuDevicePrimaryCtxRetain(&mut raw, handle) }
            .map_err(|error| error.context(format!("opening device {ordinal}")))?;
        let context = Context { raw, properties, captures: 0.into(), peers: Peers::default() };
        let device = Self(Box::leak(Box::new(context)));
        opened.push(device.clone());
        Ok(device)
    }

    /// Opens the device of this thread's current context, or device 0 if it has none.
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open).
    #[doc(alias = "cuCtxGetDevice")]
    pub fn current() -> Result<Self> {
        process::init()?;
        let mut ordinal = 0;
        if !current_context()?.is_null() {
            // SAFETY: the pointer is valid for a write. A `CUdevice` is its ordinal.
            unsafe { sys::cuCtxGetDevice(&mut ordinal) }?;
        }
        Self::open(ordinal as usize)
    }

    /// Makes this the thread's current device, for [`current`](Self::current), raw calls and
    /// other libraries. Nothing else in this library needs it.
    #[doc(alias = "cuCtxSetCurrent")]
    pub fn make_current(&self) -> Result<()> {
        process::check()?;
        // SAFETY: the context is live.
        unsafe { sys::cuCtxSetCurrent(self.0.raw) }
    }

    /// The number that it was opened by.
    #[inline]
    pub fn ordinal(&self) -> usize {
        self.0.properties.ordinal
    }

    /// The compute capability.
    pub fn arch(&self) -> Arch {
        self.0.properties.arch
    }

    /// Its name, size and limits.
    pub fn properties(&self) -> &Properties {
        &self.0.properties
    }

    /// The bytes of device memory that no process holds. What pools keep for reuse is held.
    #[doc(alias = "cuMemGetInfo")]
    pub fn free_memory(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are valid for writes.
        self.enter(|| unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) })?;
        Ok(free)
    }

    /// The priorities that a stream can have. Lower numbers run first, and the default is 0.
    #[doc(alias = "cuCtxGetStreamPriorityRange")]
    pub fn stream_priorities(&self) -> Result<RangeInclusive<i32>> {
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: the pointers are valid for writes.
        self.enter(|| unsafe { sys::cuCtxGetStreamPriorityRange(&mut least, &mut greatest) })?;
        Ok(greatest..=least)
    }

    /// Blocks until all work on the device has finished.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::ContextDead`] if a kernel faulted. [`ErrorKind::Capture`] while any of the
    /// device's streams is being captured, since this would spoil the capture.
    #[doc(alias = "cuCtxSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the call has no arguments.
        let synchronize = || unsafe { sys::cuCtxSynchronize() };
        self.enter_uncaptured("a device cannot be synchronised", synchronize)?;
        process::after_synchronize();
        Ok(())
    }

    /// The primary context. Do not destroy or reset it.
    pub fn as_raw(&self) -> sys::CUcontext {
        self.0.raw
    }

    /// None if the driver is too old to know the attribute.
    pub(crate) fn attribute(&self, attribute: sys::CUdevice_attribute) -> Result<Option<i32>> {
        process::check()?;
        let mut value = 0;
        // SAFETY: the pointer is valid for a write. A `CUdevice` is its ordinal.
        known(unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, self.ordinal() as i32) })
            .map(|is_known| is_known.then_some(value))
    }

    /// The value of `attribute`, unless that says that the device has no `feature`.
    pub(crate) fn require(
        &self,
        attribute: sys::CUdevice_attribute,
        feature: &str,
    ) -> Result<usize> {
        match self.attribute(attribute)? {
            Some(value @ 1..) => Ok(value as usize),
            _ => Err(Error::new(ErrorKind::Unsupported, format!("{self:?} has no {feature}"))),
        }
    }

    pub(crate) fn peers(&self) -> &Peers {
        &self.0.peers
    }

    /// As `enter`, for a `call` that may wait for the whole device, and so would spoil a capture.
    pub(crate) fn enter_uncaptured(
        &self,
        refusal: &str,
        call: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.enter(|| {
            let captures = self.0.captures.read().unwrap_or_else(PoisonError::into_inner);
            if *captures > 0 {
                let message = format!("{refusal} while one of its streams is captured");
                return Err(Error::new(ErrorKind::Capture, message));
            }
            call()
        })
    }

    pub(crate) fn count_captures(&self, change: isize) {
        let mut captures = self.0.captures.write().unwrap_or_else(PoisonError::into_inner);
        *captures = captures.saturating_add_signed(change);
    }

    /// Runs `free`, which destroys something, with the context current. If it fails, that leaks.
    pub(crate) fn free(&self, free: impl Fn() -> Result<()>) {
        let _ = insist(|| self.enter(&free));
    }

    /// Blocks until `pending` has finished, and then calls `free`. If there is no telling whether
    /// it has, `free` is not called, so the thing leaks.
    pub(crate) fn free_after(&self, pending: &Pending, free: impl Fn() -> Result<()>) {
        if wait_to_free(pending).is_ok() {
            self.free(free);
        }
    }

    /// Runs `call` with the context current, and in relaxed capture mode. Otherwise, while another
    /// library captures in global mode, a wait or an allocation would fail and spoil that capture.
    #[inline]
    pub(crate) fn enter<R>(&self, call: impl FnOnce() -> Result<R>) -> Result<R> {
        struct Restore(sys::CUstreamCaptureMode);
        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: the pointer is valid for a read and a write.
                let _ = insist(|| unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut self.0) });
            }
        }

        self.enter_unless(false, || {
            let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            // SAFETY: the pointer is valid for a read and a write.
            unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }?;
            let _restore = Restore(mode);
            call()
        })
    }

    /// Runs `call` with the context current. But if `none_will_do`, a thread with no context stays
    /// so: the driver takes the context of a launch or a record from the stream.
    #[inline]
    pub(crate) fn enter_unless<R>(
        &self,
        none_will_do: bool,
        call: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        struct Pushed;
        impl Drop for Pushed {
            fn drop(&mut self) {
                // SAFETY: the pointer is valid for a write, and the top context is the one pushed.
                let _ = insist(|| unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) });
            }
        }

        process::check()?;
        let current = current_context()?;
        let _pushed = if current == self.0.raw || (none_will_do && current.is_null()) {
            None
        } else {
            // SAFETY: the context is live.
            unsafe { sys::cuCtxPushCurrent_v2(self.0.raw) }?;
            Some(Pushed)
        };
        call()
    }
}

fn handle(ordinal: usize) -> Result<sys::CUdevice> {
    let mut handle = 0;
    // SAFETY: the pointer is valid for a write.
    unsafe { sys::cuDeviceGet(&mut handle, ordinal as i32) }?;
    Ok(handle)
}

#[inline]
fn current_context() -> Result<sys::CUcontext> {
    let mut current = ptr::null_mut();
    // SAFETY: the pointer is valid for a write.
    unsafe { sys::cuCtxGetCurrent(&mut current) }?;
    Ok(current)
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {} ({})", self.ordinal(), self.0.properties.name)
    }
}
