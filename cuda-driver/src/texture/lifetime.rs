//! Destroying the driver's texture and surface objects, after their kernels and before their arrays.

use std::sync::{Arc, Once, Weak};

use cuda_sys::Result;
use cuda_sys::ext::{Mutex, rank};

use crate::device::Device;
use crate::memory::{Bound, Use, keep};

/// The driver destroys one under running kernels, so it is kept until they have finished.
struct Object {
    device: Device,
    raw: u64,
    destroy: unsafe fn(u64) -> Result<()>,
    destroyed: Once,
}

impl Object {
    /// # Safety
    ///
    /// Its last use must have finished.
    unsafe fn destroy(&self) {
        // SAFETY: it is ours, and the caller vouches for its uses.
        self.destroyed.call_once(|| self.device.free(|| unsafe { (self.destroy)(self.raw) }));
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: it was kept until its uses had finished.
        unsafe { self.destroy() }
    }
}

/// The objects of one array, which point to it and so must go first. They do not keep it, or
/// whichever call found their kernels finished would have to wait for all other work on the array.
#[derive(Clone, Default)]
pub(super) struct Objects(Arc<Mutex<Vec<Weak<Object>>, { rank::TEXTURE_OBJECTS }>>);

impl Objects {
    fn add(&self, object: &Arc<Object>) {
        let mut all = self.0.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(object));
    }

    /// # Safety
    ///
    /// The array's last use must have finished. Each use of an object is one of those.
    pub(super) unsafe fn destroy(&self) {
        // SAFETY: the caller vouches for their uses.
        self.0.lock().iter().filter_map(Weak::upgrade).for_each(|one| unsafe { one.destroy() });
    }
}

pub(super) fn bind(
    device: &Device,
    used: Use,
    of_array: Option<&Objects>,
    create: impl FnOnce(&mut u64) -> Result<()>,
    destroy: unsafe fn(u64) -> Result<()>,
) -> Result<(u64, Bound)> {
    let mut raw = 0;
    device.enter(|| create(&mut raw))?;
    let object = Arc::new(Object { device: device.clone(), raw, destroy, destroyed: Once::new() });
    of_array.inspect(|objects| objects.add(&object));
    Ok((raw, Bound::new(used, Some(keep(Some(device), object)))))
}
