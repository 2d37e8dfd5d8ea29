//! Another library's memory, tracked as ours is.

use std::any::{Any, type_name};

use bytemuck::Pod;
use cuda_sys::Result;

use crate::base::{ensure, invalid};
use crate::device::Device;
use crate::memory::{MemoryKind, OwnedSlice, Owner, PointerInfo, adopt, array_layout};
use crate::ordering::{Access, Pending};
use crate::reclaim::{FreedBytes, drop_after};
use crate::stream::Stream;

struct Foreign<O> {
    owner: Option<O>,
    kind: MemoryKind,
    device: Device,
}

impl<O: Any + Send + Sync> Owner for Foreign<O> {
    fn release(&mut self, pending: Pending) {
        drop_after(pending, FreedBytes::default(), self.owner.take());
    }

    fn kind(&self) -> MemoryKind {
        self.kind
    }

    fn is_reachable_from(&self, device: &Device) -> bool {
        self.kind == MemoryKind::Managed || *device == self.device
    }
}

impl<T: Pod> OwnedSlice<T> {
    /// Uses another library's device, pinned or managed memory. Every use of the result is ordered
    /// after what is queued on `stream` now. The host gets no [guard](crate::DeviceSlice::read) on
    /// it.
    ///
    /// Neither this nor dropping the result blocks. `owner` is dropped once the last handle is gone
    /// and its work has finished: at once if it has, and otherwise soon after, on any thread.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `address` is misaligned or on
    /// another device, or the driver has no memory for the first or the last element.
    /// [`Capture`](crate::ErrorKind::Capture) during the stream's capture.
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the size overflows. After any error
    /// `owner` is dropped.
    ///
    /// # Safety
    ///
    /// While `owner` lives, `address` must point to `len` elements that the stream's device can
    /// reach, and can write if anything writes through the result. The caller orders any other use
    /// of them with ours.
    #[doc(alias = "from_raw", alias = "upgrade_device_ptr")]
    pub unsafe fn borrow_raw(
        stream: &Stream,
        address: u64,
        len: usize,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        let (device, bytes) = (stream.device(), array_layout::<T>(len)?.size() as u64);
        ensure(address.is_multiple_of(align_of::<T>() as u64), || {
            format!("address {address:#x} is not aligned for `{}`", type_name::<T>())
        })?;
        let kind = if bytes == 0 { MemoryKind::Device } else { identify(device, address, bytes)? };
        let mut earlier = Pending::default();
        stream.add_work_to(&mut earlier)?;
        let foreign = Foreign { owner: Some(owner), kind, device: device.clone() };
        // SAFETY: the caller vouches for the memory while `owner` lives, the driver for its kind,
        // and with no guards the host never reads it.
        let memory = unsafe { adopt::<T>(device, address, len, earlier, foreign) };
        memory.used(Access::Read).memory.tracker().export()?;
        Ok(memory)
    }
}

/// The kind of those bytes, as far as the driver can tell that they exist.
fn identify(device: &Device, address: u64, bytes: u64) -> Result<MemoryKind> {
    let unknown = |at: u64| {
        invalid(format!(
            "of {bytes} bytes at {address:#x}, the one at {at:#x} is in no device, pinned or \
             managed memory"
        ))
    };
    let last = address.checked_add(bytes - 1).ok_or_else(|| unknown(u64::MAX))?;
    let first = PointerInfo::of(address)?.ok_or_else(|| unknown(address))?;
    if let Some(other) = first.ordinal().filter(|&ordinal| ordinal != device.ordinal()) {
        return Err(invalid(format!("{address:#x} is on device {other}, and not on {device:?}")));
    }
    let is_alike =
        |info: &PointerInfo| (info.kind(), info.ordinal()) == (first.kind(), first.ordinal());
    let like_first = |at| PointerInfo::of(at)?.filter(is_alike).ok_or_else(|| unknown(at));
    // Memory that has grown may go on in the next reservation.
    let mut end = first.range().end;
    while end <= last {
        end = Some(like_first(end)?.range().end).filter(|&next| next > end).ok_or(unknown(end))?;
    }
    like_first(last).map(|_| first.kind())
}
