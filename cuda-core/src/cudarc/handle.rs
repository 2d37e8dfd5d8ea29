//! A library's handle, which has to outlive the work and the graphs that use it.

use std::sync::{Arc, OnceLock};

use cuda_driver::ext::interop::keep_handle;
use cuda_driver::ext::memory::retain;
use cuda_driver::{Device, OwnedSlice};

/// Owns a handle, which may have device memory and kernels of its own. Dropping this passes the
/// handle on to the token, which destroys it after its last use.
pub(super) struct Tracked<H> {
    /// This is `None` once the handle has been taken out.
    handle: Option<H>,
    /// Where the handle goes when this is dropped. The token has the other reference, which has to
    /// be the last one, so this field comes before it.
    slot: Arc<OnceLock<H>>,
    token: OwnedSlice<u8>,
}

impl<H: Send + Sync + 'static> Tracked<H> {
    pub(super) fn new(device: &Device, handle: H) -> Self {
        let slot = Arc::new(OnceLock::new());
        Self { handle: Some(handle), token: keep_handle(device, slot.clone()), slot }
    }

    /// The empty slice that stands for the handle. Each call lends it as written memory.
    pub(super) fn token(&self) -> OwnedSlice<u8> {
        retain(&self.token)
    }

    pub(super) fn get(&self) -> &H {
        self.handle.as_ref().expect("the handle has not been taken")
    }

    #[cfg(feature = "cublas")]
    pub(super) fn get_mut(&mut self) -> &mut H {
        self.handle.as_mut().expect("the handle has not been taken")
    }

    /// All work on the handle so far, or `None` if a graph or a step could still add more.
    #[cfg(feature = "nccl-unversioned")]
    pub(super) fn last_work(&mut self) -> Option<cuda_driver::Pending> {
        cuda_driver::ext::memory::work_of_sole_handle(&mut self.token)
    }

    /// Takes the handle out, so that the caller decides when to destroy it.
    #[cfg(feature = "nccl-unversioned")]
    pub(super) fn into_inner(mut self) -> H {
        self.handle.take().expect("the handle has not been taken")
    }
}

impl<H> Drop for Tracked<H> {
    fn drop(&mut self) {
        if let Some(handle) = self.handle.take() {
            self.slot.get_or_init(|| handle);
        }
    }
}
