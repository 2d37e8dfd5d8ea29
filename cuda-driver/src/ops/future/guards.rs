//! Awaiting the host's guards.

use bytemuck::Pod;
use cuda_sys::Result;

use super::completion::Completion;
use crate::memory::{DeviceSlice, Hold, HostMut, HostRef};
use crate::ordering::Access;

impl<T: Pod> DeviceSlice<T> {
    /// The asynchronous form of [`read`](Self::read). The future waits in the same way as a
    /// [`Completion`].
    ///
    /// Streams cannot use the allocation from the first poll on, until the future or its guard has
    /// been dropped. So later work cannot keep the future waiting.
    ///
    /// # Errors
    ///
    /// Those of `read` and of a `Completion`.
    pub async fn read_async(&self) -> Result<HostRef<'_, T>> {
        let (hold, work) = Hold::new(self, Access::Read)?;
        Completion::of(&work).await?;
        // SAFETY: the hold's work has finished.
        Ok(unsafe { hold.into_ref() })
    }

    /// The asynchronous form of [`write`](Self::write), which waits as
    /// [`read_async`](Self::read_async) does.
    ///
    /// # Errors
    ///
    /// Those of `read_async`.
    pub async fn write_async(&mut self) -> Result<HostMut<'_, T>> {
        let (hold, work) = Hold::new(self, Access::Write)?;
        Completion::of(&work).await?;
        // SAFETY: the hold is for writing, and its work has finished.
        Ok(unsafe { hold.into_mut() })
    }
}
