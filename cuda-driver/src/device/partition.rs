//! Partitions of a device's SMs, which the driver calls green contexts.

use std::{fmt, ptr};

use cuda_sys::driver::{self as sys, CUdevResourceType as Type};
use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Error, ErrorKind, Result};

use super::context::Device;
use crate::base::{Handle, ensure, process};

/// A subset of a device's SMs. Kernels on a partition's streams run only on those SMs, and use the
/// device's modules, memory and events as any other kernels do.
///
/// A graph's kernels run on the SMs of the stream that they were captured on, whichever stream
/// replays it. Like its device, a partition lives as long as the process.
#[derive(Clone)]
#[doc(alias = "green context", alias = "CUgreenCtx", alias = "cuGreenCtxDestroy")]
pub struct Partition(&'static GreenContext);

struct GreenContext {
    device: Device,
    raw: Handle<sys::CUgreenCtx>,
    sm_count: u32,
}

/// The result of one call of [`Device::partition`].
struct Split {
    /// The counts that the caller asked for.
    sm_counts: Vec<u32>,
    /// Never empty.
    contexts: &'static [GreenContext],
}

/// Every split so far, on all devices.
static SPLITS: Mutex<Vec<Split>, { rank::PARTITIONS }> = Mutex::new(Vec::new());

impl Device {
    /// Splits the device's SMs into one partition for each of `sm_counts`. If any SMs are left
    /// over, they form one more partition at the end. Each count is rounded up to a size that the
    /// device supports, which is a multiple of 8 on an H100. Needs the driver of CUDA 12.5.
    ///
    /// The partitions of one split share no SM, and asking for the same split again returns the
    /// same partitions. Partitions of different splits overlap, and the device's own streams still
    /// use all SMs.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if a count is 0, or if the counts need more SMs than the
    /// device has. [`ErrorKind::Unsupported`] for a borrowed context.
    #[doc(alias = "cuDevSmResourceSplitByCount", alias = "cuGreenCtxCreate")]
    #[doc(alias = "cuDeviceGetDevResource", alias = "cuDevResourceGenerateDesc")]
    pub fn partition(&self, sm_counts: &[u32]) -> Result<Vec<Partition>> {
        process::check()?;
        if !self.is_primary() {
            let message = format!("{self:?} cannot be split, since it is not the primary context");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let mut splits = SPLITS.lock();
        let known = splits
            .iter()
            .find(|split| split.sm_counts == sm_counts && split.contexts[0].device == *self);
        if let Some(split) = known {
            return Ok(split.contexts.iter().map(Partition).collect());
        }
        let contexts = self
            .enter(|| self.create_green_contexts(sm_counts))
            .map_err(|error| error.context(format!("splitting {self:?} into {sm_counts:?} SMs")))?;
        let contexts = &*contexts.leak();
        splits.push(Split { sm_counts: sm_counts.into(), contexts });
        Ok(contexts.iter().map(Partition).collect())
    }

    fn create_green_contexts(&self, sm_counts: &[u32]) -> Result<Vec<GreenContext>> {
        let shares = divide_groups(self.smallest_groups()?, sm_counts)?;
        shares.into_iter().map(|groups| GreenContext::new(self, groups)).collect()
    }

    /// Splits all of the device's SMs into the smallest groups that the driver allows. Partitions
    /// are built from these, because the driver can combine only groups that come from one split.
    fn smallest_groups(&self) -> Result<Vec<sys::CUdevResource>> {
        let mut all = sys::CUdevResource::default();
        let mut rest = sys::CUdevResource::default();
        let mut count = self.properties().sm_count;
        let mut groups = vec![sys::CUdevResource::default(); count as usize];
        // SAFETY: the pointers are valid, and `groups` has room for `count` groups. A `CUdevice` is
        // its ordinal.
        unsafe {
            sys::cuDeviceGetDevResource(
                self.ordinal() as i32,
                &mut all,
                Type::CU_DEV_RESOURCE_TYPE_SM,
            )?;
            sys::cuDevSmResourceSplitByCount(
                groups.as_mut_ptr(),
                &mut count,
                &all,
                &mut rest,
                0,
                1,
            )?;
        }
        groups.truncate(count as usize);
        if count_sms(&[rest]) > 0 {
            groups.push(rest);
        }
        Ok(groups)
    }
}

fn count_sms(groups: &[sys::CUdevResource]) -> u32 {
    let groups = groups.iter().filter(|group| group.type_ == Type::CU_DEV_RESOURCE_TYPE_SM);
    // SAFETY: a resource of the type `CU_DEV_RESOURCE_TYPE_SM` has the union's `sm` field set.
    groups.map(|group| unsafe { group.__bindgen_anon_1.sm.smCount }).sum()
}

/// Takes enough of `groups` for each of `counts`, in order. Any groups that are left form one more
/// share.
fn divide_groups(
    mut groups: Vec<sys::CUdevResource>,
    counts: &[u32],
) -> Result<Vec<Vec<sys::CUdevResource>>> {
    let total = count_sms(&groups);
    let group_size = count_sms(&groups[..groups.len().min(1)]);
    let mut shares = Vec::new();
    for &count in counts {
        ensure(count > 0, || "a partition needs at least one SM".into())?;
        ensure(count <= count_sms(&groups), || {
            format!("the device has {total} SMs, in groups of {group_size}")
        })?;
        let mut needed = 0;
        while count_sms(&groups[..needed]) < count {
            needed += 1;
        }
        shares.push(groups.drain(..needed).collect());
    }
    if !groups.is_empty() {
        shares.push(groups);
    }
    Ok(shares)
}

impl GreenContext {
    fn new(device: &Device, mut groups: Vec<sys::CUdevResource>) -> Result<Self> {
        let mut description = ptr::null_mut();
        let mut raw = ptr::null_mut();
        let flags = sys::CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM.0;
        // SAFETY: the pointers are valid, and the groups are of one split of this device.
        unsafe {
            sys::cuDevResourceGenerateDesc(
                &mut description,
                groups.as_mut_ptr(),
                groups.len() as u32,
            )?;
            sys::cuGreenCtxCreate(&mut raw, description, device.ordinal() as i32, flags)?;
        }
        Ok(Self { device: device.clone(), raw: Handle::new(raw), sm_count: count_sms(&groups) })
    }
}

/// A green context is dropped only if creating a later one of the same split fails.
impl Drop for GreenContext {
    fn drop(&mut self) {
        // SAFETY: the context has not been handed out, so it has no streams.
        self.device.free(|| unsafe { sys::cuGreenCtxDestroy(self.raw.get()) });
    }
}

impl Partition {
    /// Returns the number of SMs in the partition.
    pub fn sm_count(&self) -> u32 {
        self.0.sm_count
    }

    /// Returns the device that the partition is part of.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Returns the driver's green context. Do not destroy it.
    pub fn as_raw(&self) -> sys::CUgreenCtx {
        self.0.raw.get()
    }
}

impl PartialEq for Partition {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Eq for Partition {}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} SMs of {:?}", self.sm_count(), self.device())
    }
}
