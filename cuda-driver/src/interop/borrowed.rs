//! Borrowing another library's memory, so that its uses on our streams are ordered like any other.

use std::any::{Any, type_name};

use bytemuck::Pod;
use cuda_sys::Result;

use crate::base::{ensure, invalid};
use crate::device::Device;
use crate::memory::{MemoryKind, OwnedSlice, Owner, PointerInfo, adopt, array_layout};
use crate::ordering::{Access, Pending};
use crate::reclaim::{FreedBytes, drop_after};
use crate::stream::Stream;

/// The [`Owner`] of borrowed memory.
struct ForeignMemory<O> {
    /// The caller's object that keeps the memory alive. It is `None` after `release`.
    owner: Option<O>,
    kind: MemoryKind,
    device: Device,
}

impl<O: Any + Send + Sync> Owner for ForeignMemory<O> {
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
    /// Wraps another library's device, pinned or managed memory, without taking ownership of it.
    ///
    /// Every use of the result is ordered after the work that is queued on `stream` at the time of
    /// this call. The host cannot take a [guard](crate::DeviceSlice::read) on the memory.
    ///
    /// Neither this call nor dropping the result blocks. `owner` is dropped once the last handle is
    /// gone and the work on the memory has finished. If the work finishes first, that happens at
    /// once. Otherwise it happens soon after the work finishes, on any thread.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `address` is misaligned or on
    ///   another device, or unless the driver knows all the elements as memory of one kind.
    /// - [`Capture`](crate::ErrorKind::Capture) while the stream is being captured.
    /// - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the size in bytes overflows.
    ///
    /// After any error, `owner` is dropped.
    ///
    /// # Safety
    ///
    /// For as long as `owner` lives, `address` must point to `len` elements that the stream's
    /// device can read. The device must also be able to write them if anything writes through the
    /// result. The caller must order all other uses of the elements with the uses of the result.
    #[doc(alias = "from_raw", alias = "upgrade_device_ptr")]
    pub unsafe fn borrow_raw(
        stream: &Stream,
        address: u64,
        len: usize,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        let device = stream.device();
        let bytes = array_layout::<T>(len)?.size() as u64;
        ensure(address.is_multiple_of(align_of::<T>() as u64), || {
            format!("address {address:#x} is not aligned for `{}`", type_name::<T>())
        })?;
        let kind =
            if bytes == 0 { MemoryKind::Device } else { kind_of_range(device, address, bytes)? };
        let mut earlier = Pending::default();
        stream.add_work_to(&mut earlier)?;
        let foreign = ForeignMemory { owner: Some(owner), kind, device: device.clone() };
        // SAFETY: the caller promises that the memory is valid while `owner` lives, and the driver
        // has told us its kind. The host never reads it, because the next line rules out guards.
        let memory = unsafe { adopt::<T>(device, address, len, earlier, foreign) };
        memory.used(Access::Read).memory.tracker().export()?;
        Ok(memory)
    }
}

/// Asks the driver which kind of memory the `bytes` at `address` are. Fails unless they are all of
/// one kind and not on another device, as far as the driver can tell.
fn kind_of_range(device: &Device, address: u64, bytes: u64) -> Result<MemoryKind> {
    let unknown = |at: u64| {
        invalid(format!(
            "of {bytes} bytes at {address:#x}, the one at {at:#x} is in no device, pinned or \
             managed memory"
        ))
    };
    let last = address.checked_add(bytes - 1).ok_or_else(|| unknown(u64::MAX))?;
    let first = PointerInfo::of(address)?.ok_or_else(|| unknown(address))?;
    if let Some(other) = first.ordinal()
        && other != device.ordinal()
    {
        return Err(invalid(format!("{address:#x} is on device {other}, and not on {device:?}")));
    }
    let expect_same_kind = |at: u64| match PointerInfo::of(at)? {
        Some(info) if info.kind() == first.kind() && info.ordinal() == first.ordinal() => Ok(info),
        _ => Err(unknown(at)),
    };
    // Memory that has grown may continue in the next reservation of addresses.
    let mut end = first.range().end;
    while end <= last {
        let next_end = expect_same_kind(end)?.range().end;
        if next_end <= end {
            return Err(unknown(end));
        }
        end = next_end;
    }
    expect_same_kind(last)?;
    Ok(first.kind())
}
