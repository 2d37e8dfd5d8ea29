//! Devices and their contexts.

use std::any::Any;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use std::{fmt, mem, ptr};

use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, RwLock, rank};
use cuda_sys::{Arch, Error, ErrorKind, Result};

use super::current::{Pushed, current_context, in_relaxed_mode};
use super::properties::Properties;
use crate::base::{ensure, is_recognised, process, retry_once};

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

/// How many contexts a process can open or borrow.
pub const MAX_CONTEXTS: usize = 256;

/// By index.
static OPENED: Mutex<Vec<Device>, { rank::OPEN_DEVICES }> = Mutex::new(Vec::new());

/// A GPU, through its primary context, which PyTorch, cuBLAS and cudarc use too, or through one
/// that is [borrowed](Self::borrow_raw).
///
/// Once opened, the context lives as long as the process. Every call works from any thread, and
/// leaves the thread's current context as it found it.
#[derive(Clone)]
#[doc(alias = "cuCtxPushCurrent", alias = "cuCtxPopCurrent")]
#[doc(alias = "cuDevicePrimaryCtxRelease")]
pub struct Device(&'static Context);

struct Context {
    raw: sys::CUcontext,
    index: usize,
    is_primary: bool,
    properties: Properties,
    /// How many captures are open. It changes only while `captures_lock` is held for writing.
    captures: AtomicUsize,
    /// Held for reading while the device is synchronised, which keeps a capture from starting.
    captures_lock: RwLock<{ rank::DEVICE_CAPTURES }>,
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

    /// Opens device number `ordinal`. Blocks while the driver starts and makes the context. Opening
    /// it again makes no driver call.
    ///
    /// # Errors
    ///
    /// As [`count`](Self::count), and [`ErrorKind::NoDevice`] if `ordinal` is too large.
    /// [`ErrorKind::Unsupported`] beyond 256 contexts.
    #[doc(alias = "cuDeviceGet", alias = "cuDevicePrimaryCtxRetain", alias = "cuInit")]
    pub fn open(ordinal: usize) -> Result<Self> {
        process::check()?;
        let mut opened = OPENED.lock();
        if let Some(device) = opened.iter().find(|it| it.0.is_primary && it.ordinal() == ordinal) {
            return Ok(device.clone());
        }

        let count = Self::count()?;
        if ordinal >= count {
            let message = format!("there is no device {ordinal}: the driver sees {count}");
            return Err(Error::new(ErrorKind::NoDevice, message));
        }
        Self::add(&mut opened, ordinal, None)
    }

    /// Uses another library's context. If that is a device's primary one, this is
    /// [`open`](Self::open), and `owner` is dropped. It may block as `open` does.
    ///
    /// Any other context is a `Device` of its own, with the same [`ordinal`](Self::ordinal) and its
    /// own default resource. It has no partitions, and memory goes between the two by copies. Since
    /// a `Device` lives as long as the process, the `owner` that it was first borrowed with is
    /// never dropped.
    ///
    /// # Errors
    ///
    /// As `open`, and [`ErrorKind::InvalidArgument`] if `raw` is null.
    ///
    /// # Safety
    ///
    /// `raw` must be a context for as long as `owner` lives.
    #[doc(alias = "cuCtxCreate", alias = "context")]
    pub unsafe fn borrow_raw(raw: sys::CUcontext, owner: impl Any + Send + Sync) -> Result<Self> {
        process::init()?;
        ensure(!raw.is_null(), || "a null pointer is no context".into())?;
        let mut opened = OPENED.lock();
        if let Some(device) = opened.iter().find(|device| device.as_raw() == raw) {
            return Ok(device.clone());
        }
        let mut ordinal = 0;
        // SAFETY: the caller vouches for the context.
        let pushed = unsafe { Pushed::new(raw) }?;
        // SAFETY: the pointer is valid for a write. A `CUdevice` is its ordinal.
        unsafe { sys::cuCtxGetDevice(&mut ordinal) }?;
        drop(pushed);
        if is_primary(ordinal, raw)? {
            return Self::add(&mut opened, ordinal as usize, None);
        }
        let device = Self::add(&mut opened, ordinal as usize, Some(raw))?;
        mem::forget(owner);
        Ok(device)
    }

    /// Adds the context that is `borrowed`, or else the primary one.
    fn add(
        opened: &mut Vec<Self>,
        ordinal: usize,
        borrowed: Option<sys::CUcontext>,
    ) -> Result<Self> {
        let (index, is_primary) = (opened.len(), borrowed.is_none());
        if index == MAX_CONTEXTS {
            let message = format!("a process can use at most {MAX_CONTEXTS} contexts");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let (handle, mut raw) = (handle(ordinal)?, borrowed.unwrap_or(ptr::null_mut()));
        let properties = Properties::query(ordinal, handle)?;
        if is_primary {
            // SAFETY: the pointer is valid for a write.
            unsafe { sys::cuDevicePrimaryCtxRetain(&mut raw, handle) }
                .map_err(|error| error.context(format!("opening device {ordinal}")))?;
        }
        let captures = AtomicUsize::new(0);
        let captures_lock = RwLock::new();
        let context = Context { raw, index, is_primary, properties, captures, captures_lock };
        opened.push(Self(Box::leak(Box::new(context))));
        Ok(opened[index].clone())
    }

    /// Opens the device of this thread's current context, or device 0 if it has none. If that
    /// context has been [borrowed](Self::borrow_raw), it is the result.
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open).
    #[doc(alias = "cuCtxGetDevice", alias = "cuCtxGetCurrent")]
    pub fn current() -> Result<Self> {
        process::init()?;
        let (current, mut ordinal) = (current_context()?, 0);
        if let Some(device) = OPENED.lock().iter().find(|device| device.as_raw() == current) {
            return Ok(device.clone());
        }
        if !current.is_null() {
            // SAFETY: the pointer is valid for a write. A `CUdevice` is its ordinal.
            unsafe { sys::cuCtxGetDevice(&mut ordinal) }?;
        }
        Self::open(ordinal as usize)
    }

    /// Makes this the thread's current device, for [`current`](Self::current), raw calls and
    /// other libraries. Nothing else in this library needs it.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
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
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    #[doc(alias = "cuMemGetInfo")]
    pub fn free_memory(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are valid for writes.
        self.enter(|| unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) })?;
        Ok(free)
    }

    /// The priorities that a stream can have. Lower numbers run first, and the default is 0.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    #[doc(alias = "cuCtxGetStreamPriorityRange")]
    pub fn stream_priorities(&self) -> Result<RangeInclusive<i32>> {
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: the pointers are valid for writes.
        self.enter(|| unsafe { sys::cuCtxGetStreamPriorityRange(&mut least, &mut greatest) })?;
        Ok(greatest..=least)
    }

    /// Checks that the device can still be used, as a server's health check would. It waits for no
    /// work, and takes about a microsecond.
    ///
    /// A fault shows only in calls that reach the driver. Opening a device again, allocating from a
    /// warm pool and taking a guard on idle memory do not, so they succeed on a dead device too.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::ContextDead`] once the driver has noticed a fault.
    #[doc(alias = "is_alive", alias = "cudaPeekAtLastError")]
    pub fn check_alive(&self) -> Result<()> {
        self.query_health().map_err(|error| self.diagnose(error))
    }

    /// The context. Do not destroy or reset it.
    pub fn as_raw(&self) -> sys::CUcontext {
        self.0.raw
    }

    pub(crate) fn is_primary(&self) -> bool {
        self.0.is_primary
    }

    #[inline]
    pub(crate) fn index(&self) -> usize {
        self.0.index
    }

    /// None if the driver is too old to know the attribute.
    pub(crate) fn attribute(&self, attribute: sys::CUdevice_attribute) -> Result<Option<i32>> {
        process::check()?;
        let mut value = 0;
        // SAFETY: the pointer is valid for a write. A `CUdevice` is its ordinal.
        is_recognised(unsafe {
            sys::cuDeviceGetAttribute(&mut value, attribute, self.ordinal() as i32)
        })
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

    /// As `enter`, for a `call` that may wait for the whole device, and so would spoil a capture.
    pub(crate) fn enter_uncaptured(
        &self,
        operation: &str,
        call: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.enter(|| {
            let _no_new_captures = self.0.captures_lock.read();
            if self.0.captures.load(Relaxed) > 0 {
                let message = format!("{operation} while one of its streams is captured");
                return Err(Error::new(ErrorKind::Capture, message));
            }
            call()
        })
    }

    pub(crate) fn count_captures(&self, change: isize) {
        let _alone = self.0.captures_lock.write();
        self.0.captures.store(self.0.captures.load(Relaxed).saturating_add_signed(change), Relaxed);
    }

    /// Runs `free`, which destroys something, with the context current. If it fails, that leaks.
    pub(crate) fn free(&self, free: impl Fn() -> Result<()>) {
        let _ = retry_once(|| self.enter(&free));
    }

    /// Runs `call` with the context current, and in relaxed capture mode. Otherwise, while another
    /// library captures in global mode, a wait or an allocation would fail and spoil that capture.
    #[inline]
    pub(crate) fn enter<R>(&self, call: impl FnOnce() -> Result<R>) -> Result<R> {
        self.with_context(|| in_relaxed_mode(call))
    }

    /// Runs `call` with the context current, and leaves the capture mode as it is.
    #[inline]
    pub(crate) fn with_context<R>(&self, call: impl FnOnce() -> Result<R>) -> Result<R> {
        let outcome = self.push().and_then(|_pushed| call());
        outcome.map_err(|error| self.diagnose(error))
    }

    /// Whether the thread has no other context current.
    #[inline]
    pub(crate) fn is_current_or_none_is(&self) -> Result<bool> {
        process::check()?;
        let current = current_context().map_err(|error| self.diagnose(error))?;
        Ok(current == self.0.raw || current.is_null())
    }

    /// Makes the context current until the result is dropped.
    #[inline]
    fn push(&self) -> Result<Option<Pushed>> {
        process::check()?;
        if current_context()? == self.0.raw {
            return Ok(None);
        }
        // SAFETY: the context is live.
        unsafe { Pushed::new(self.0.raw) }.map(Some)
    }

    /// Turns `error` into [`ErrorKind::ContextDead`] if the context has died of it. Codes such as
    /// `CUDA_ERROR_UNKNOWN` stand both for failures that pass and for ones that do not.
    #[cold]
    pub(crate) fn diagnose(&self, error: Error) -> Error {
        let may_be_fatal = error.kind() == ErrorKind::Other && error.code().is_some();
        if !may_be_fatal || !self.query_health().is_err_and(|again| again.code() == error.code()) {
            return error;
        }
        let message = "the context is dead, and only a new process can use the device again";
        error.explained(ErrorKind::ContextDead, message)
    }

    /// Makes calls that succeed at once on any context that is alive.
    fn query_health(&self) -> Result<()> {
        let _pushed = self.push()?;
        let mut event = ptr::null_mut();
        // SAFETY: the pointer is valid for a write, and the event is used only here.
        in_relaxed_mode(|| unsafe {
            sys::cuEventCreate(&mut event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING.0)?;
            let queried = sys::cuEventQuery(event);
            queried.and(retry_once(|| sys::cuEventDestroy_v2(event)))
        })
    }
}

/// Asks without making the primary context, which takes time and memory.
fn is_primary(device: sys::CUdevice, context: sys::CUcontext) -> Result<bool> {
    let (mut is_active, mut primary) = (0, ptr::null_mut());
    // SAFETY: the pointers are valid for writes, and the release is of the reference just taken.
    unsafe {
        sys::cuDevicePrimaryCtxGetState(device, &mut 0, &mut is_active)?;
        if is_active != 0 {
            sys::cuDevicePrimaryCtxRetain(&mut primary, device)?;
            sys::cuDevicePrimaryCtxRelease_v2(device)?;
        }
    }
    Ok(primary == context)
}

fn handle(ordinal: usize) -> Result<sys::CUdevice> {
    let mut handle = 0;
    // SAFETY: the pointer is valid for a write.
    unsafe { sys::cuDeviceGet(&mut handle, ordinal as i32) }?;
    Ok(handle)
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
        write!(f, "device {} ({})", self.ordinal(), self.0.properties.name)?;
        if self.0.is_primary { Ok(()) } else { write!(f, " in the context {:?}", self.0.raw) }
    }
}
