//! Parts of a device's SMs, each with streams of its own.

use std::{fmt, ptr};

use cuda_sys::driver::{self as sys, CUdevResourceType as Type};
use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Error, ErrorKind, Result};

use super::context::Device;
use crate::base::{Handle, ensure, process};

/// Some of a device's SMs. Kernels on its streams run on those alone, and use the device's modules,
/// memory and events as any others do.
///
/// A graph's kernels run on the SMs of the stream that they were captured on, whichever stream
/// replays it. Like its device, a partition lives as long as the process.
#[derive(Clone)]
#[doc(alias = "green context", alias = "CUgreenCtx", alias = "cuGreenCtxDestroy")]
pub struct Partition(&'static Green);

struct Green {
    device: Device,
    raw: Handle<sys::CUgreenCtx>,
    sm_count: u32,
}

/// Every split so far, with the counts that were asked for.
static SPLITS: Mutex<Vec<(Vec<u32>, &'static [Green])>, { rank::PARTITIONS }> =
    Mutex::new(Vec::new());

impl Device {
    /// Splits its SMs into a partition for each of `sm_counts`, and then one with all that are
    /// left, if any are. Counts are rounded up to what the device can do, which is multiples of 8
    /// on an H100. Needs the driver of CUDA 12.5.
    ///
    /// The partitions of one split share no SM. Asking for the same split again gives the same
    /// ones. Those of different splits overlap, and the device's own streams go on using all SMs.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a count of 0, or more than there
    /// are. [`Unsupported`](ErrorKind::Unsupported) for a borrowed context.
    #[doc(alias = "cuDevSmResourceSplitByCount", alias = "cuGreenCtxCreate")]
    #[doc(alias = "cuDeviceGetDevResource", alias = "cuDevResourceGenerateDesc")]
    pub fn partition(&self, sm_counts: &[u32]) -> Result<Vec<Partition>> {
        process::check()?;
        if !self.is_primary() {
            let message = format!("{self:?} cannot be split, since it is not the primary one");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let mut splits = SPLITS.lock();
        let known = splits.iter().find(|(asked, all)| asked == sm_counts && all[0].device == *self);
        if let Some((_, greens)) = known {
            return Ok(greens.iter().map(Partition).collect());
        }
        let split = || deal(self.smallest_groups()?, sm_counts);
        let create = |shares: Vec<_>| shares.into_iter().map(|s| Green::new(self, s)).collect();
        let greens: Vec<Green> = (self.enter(|| split().and_then(create)))
            .map_err(|error| error.context(format!("splitting {self:?} into {sm_counts:?} SMs")))?;
        let greens = &*greens.leak();
        splits.push((sm_counts.into(), greens));
        Ok(greens.iter().map(Partition).collect())
    }

    /// All of its SMs. Only the groups of one such split can be put together again.
    fn smallest_groups(&self) -> Result<Vec<sys::CUdevResource>> {
        let (mut all, mut rest) = Default::default();
        let mut count = self.properties().sm_count;
        let mut groups = vec![sys::CUdevResource::default(); count as usize];
        // SAFETY: the pointers are valid, the first for `count` groups. A `CUdevice` is its
        // ordinal.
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
        groups.extend((sms_of(&[rest]) > 0).then_some(rest));
        Ok(groups)
    }
}

fn sms_of(groups: &[sys::CUdevResource]) -> u32 {
    let groups = groups.iter().filter(|group| group.type_ == Type::CU_DEV_RESOURCE_TYPE_SM);
    // SAFETY: the type says which field there is.
    groups.map(|group| unsafe { group.__bindgen_anon_1.sm.smCount }).sum()
}

/// The groups for each of `counts`, and then any that are left.
fn deal(
    mut groups: Vec<sys::CUdevResource>,
    counts: &[u32],
) -> Result<Vec<Vec<sys::CUdevResource>>> {
    let (all, least) = (sms_of(&groups), sms_of(&groups[..groups.len().min(1)]));
    let mut shares = Vec::new();
    for &count in counts {
        ensure(count > 0, || "a partition has at least one SM".into())?;
        ensure(count <= sms_of(&groups), || format!("it has {all}, in groups of {least}"))?;
        let short = (0..groups.len()).take_while(|&len| sms_of(&groups[..len]) < count).count();
        shares.push(groups.drain(..short).collect());
    }
    shares.extend((!groups.is_empty()).then_some(groups));
    Ok(shares)
}

impl Green {
    fn new(device: &Device, mut groups: Vec<sys::CUdevResource>) -> Result<Self> {
        let (mut description, mut raw) = (ptr::null_mut(), ptr::null_mut());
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
        Ok(Self { device: device.clone(), raw: Handle::new(raw), sm_count: sms_of(&groups) })
    }
}

/// Only for the first partitions of a split that fails later.
impl Drop for Green {
    fn drop(&mut self) {
        // SAFETY: it has never had a stream.
        self.device.free(|| unsafe { sys::cuGreenCtxDestroy(self.raw.get()) });
    }
}

impl Partition {
    /// How many SMs it has.
    pub fn sm_count(&self) -> u32 {
        self.0.sm_count
    }

    /// The device that it is part of.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The driver's green context. Do not destroy it.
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
