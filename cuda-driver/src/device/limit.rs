//! What a context sets aside for its kernels.

use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUlimit};

use super::context::Device;

/// An amount that a device's context sets aside. It holds for every library in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// The stack of each thread. The driver raises it by itself unless a kernel is recursive.
    StackBytes,
    /// The buffer of `printf`. It is fixed once a kernel that prints has been launched.
    PrintfBytes,
    /// The heap of `malloc`. It is fixed once a kernel that uses that has been launched.
    HeapBytes,
    /// How many launches by kernels can be unfinished.
    PendingLaunches,
    /// How much the L2 cache fetches at a time, up to 128.
    L2FetchBytes,
    /// The part of the L2 cache that is for [windows](crate::Launch::l2_window).
    PersistingL2Bytes,
}

impl Limit {
    fn raw(self) -> CUlimit {
        match self {
            Self::StackBytes => CUlimit::CU_LIMIT_STACK_SIZE,
            Self::PrintfBytes => CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE,
            Self::HeapBytes => CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE,
            Self::PendingLaunches => CUlimit::CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT,
            Self::L2FetchBytes => CUlimit::CU_LIMIT_MAX_L2_FETCH_GRANULARITY,
            Self::PersistingL2Bytes => CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE,
        }
    }
}

impl Device {
    /// What `limit` is now.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    #[doc(alias = "cuCtxGetLimit")]
    pub fn limit(&self, limit: Limit) -> Result<usize> {
        let mut value = 0;
        // SAFETY: the pointer is valid for a write.
        self.enter(|| unsafe { sys::cuCtxGetLimit(&mut value, limit.raw()) })?;
        Ok(value)
    }

    /// Sets `limit` to `value`, which the driver may round. May block until the device is idle.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the value is too large or the
    /// limit is fixed by now, [`OutOfMemory`](crate::ErrorKind::OutOfMemory), and
    /// [`Capture`](crate::ErrorKind::Capture) while any of the device's streams is being captured.
    #[doc(alias = "cuCtxSetLimit")]
    pub fn set_limit(&self, limit: Limit, value: usize) -> Result<()> {
        // SAFETY: the call takes no pointers.
        let set = || unsafe { sys::cuCtxSetLimit(limit.raw(), value) };
        self.enter_uncaptured("a device's limits cannot change", set)
            .map_err(|error| error.context(format!("setting {limit:?} of {self:?} to {value}")))
    }
}
