//! The devices on which other libraries have used our allocator.

use std::sync::{Mutex, OnceLock, PoisonError, RwLock};

use cuda_core::sys::driver::CUresult;
use cuda_core::{Device, Result, Stream};

/// A device that the allocator serves. It lives as long as the process.
pub(super) struct Served {
    pub(super) device: Device,
    own_stream: OnceLock<Stream>,
}

static SERVED: RwLock<Vec<&'static Served>> = RwLock::new(Vec::new());

impl Served {
    /// Returns the device with this ordinal. The first call for a device opens it, and passes it to
    /// `prepare`.
    pub(super) fn get(ordinal: usize, prepare: impl FnOnce(&Device)) -> Result<&'static Self> {
        static OPENING: Mutex<()> = Mutex::new(());

        if let Some(served) = Self::find(ordinal) {
            return Ok(served);
        }
        let _opening = OPENING.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(served) = Self::find(ordinal) {
            return Ok(served);
        }
        let device = Device::open(ordinal)?;
        for other in all() {
            grant_access(&device, &other.device)?;
            grant_access(&other.device, &device)?;
        }
        prepare(&device);
        let served = Box::leak(Box::new(Self { device, own_stream: OnceLock::new() }));
        SERVED.write().unwrap_or_else(PoisonError::into_inner).push(served);
        Ok(served)
    }

    fn find(ordinal: usize) -> Option<&'static Self> {
        let served = SERVED.read().unwrap_or_else(PoisonError::into_inner);
        served.iter().copied().find(|served| served.device.ordinal() == ordinal)
    }

    /// A stream that nobody captures, on which the blocks of graphs are allocated.
    pub(super) fn own_stream(&self) -> Result<&Stream> {
        if let Some(stream) = self.own_stream.get() {
            return Ok(stream);
        }
        let stream = self.device.new_stream()?;
        Ok(self.own_stream.get_or_init(|| stream))
    }
}

/// Returns the devices that have been served so far.
pub(super) fn all() -> Vec<&'static Served> {
    SERVED.read().unwrap_or_else(PoisonError::into_inner).clone()
}

/// Blocks until all of their work has finished. Fails while one of them has an announced capture.
pub(super) fn synchronize_all() -> Result<()> {
    all().iter().try_for_each(|served| served.device.synchronize())
}

/// Lets the kernels of `device` use our memory on `peer`, if the hardware allows it.
///
/// PyTorch and CuPy enable peer access themselves and do not tell their allocator. But their call
/// does not cover memory that a pool has mapped.
fn grant_access(device: &Device, peer: &Device) -> Result<()> {
    if !device.can_access_peer(peer)? {
        return Ok(());
    }
    match device.enable_peer_access(peer) {
        // The other library gets the same error if it ever needs this pair.
        Err(error) if error.code() == Some(CUresult::CUDA_ERROR_TOO_MANY_PEERS.0) => Ok(()),
        outcome => outcome,
    }
}
