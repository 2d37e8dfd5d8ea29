//! [`Comm`]: creating and ending a communicator.

use std::cell::Cell;
use std::marker::PhantomData;
use std::{fmt, ptr};

use cuda_driver::ext::base::{Handle, capture_error, ensure, rejected};
use cuda_driver::{Device, Pending, Rejected, Result, ext};
use cudarc::nccl::sys::{ncclComm_t, ncclUniqueId};
use cudarc::nccl::{Id, result};

use super::raw::{RawComm, nccl_error};
use crate::cudarc::context::{context_of, first_call};
use crate::cudarc::handle::Tracked;

/// One rank of an NCCL communicator. [`queue`](Self::queue) runs a
/// [`Collective`](super::Collective) on it, and the [module's docs](crate::cudarc) say how that is
/// ordered.
///
/// Call [`close`](Self::close) before the process exits, so that other ranks get all of this rank's
/// data.
#[doc(alias = "ncclComm_t")]
pub struct Comm {
    pub(super) raw: Tracked<RawComm>,
    rank: usize,
    world_size: usize,
    /// NCCL lets only one thread at a time use a communicator.
    is_not_sync: PhantomData<Cell<()>>,
}

impl Comm {
    /// Makes the id of a new communicator. One rank calls this, and sends the id's bytes to the
    /// others. It is cudarc's `Id::new`, with an error where that would panic.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if cudarc cannot load NCCL, and the errors of
    /// NCCL.
    #[doc(alias = "ncclGetUniqueId")]
    pub fn new_id() -> Result<Id> {
        first_call("NCCL", Id::new)?.map_err(nccl_error)
    }

    /// Joins the communicator `id` as rank `rank` of `world_size`. Blocks until all ranks have.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless `rank` is below
    ///   `world_size`.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if cudarc cannot load NCCL or uses another
    ///   driver.
    /// - The errors of NCCL.
    #[doc(alias = "ncclCommInitRank")]
    pub fn from_rank(device: &Device, rank: usize, world_size: usize, id: Id) -> Result<Self> {
        ensure(rank < world_size && i32::try_from(world_size).is_ok(), || {
            format!("there is no rank {rank} among {world_size}")
        })?;
        check_device(device)?;
        let id = ncclUniqueId { internal: *id.internal() };
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is valid for a write.
        let init = || unsafe { result::comm_init_rank(&mut raw, world_size as _, id, rank as _) };
        ext::device::enter(device, || first_call("NCCL", init)?.map_err(nccl_error))?;
        Ok(Self::new(device, raw, rank, world_size))
    }

    /// Creates a communicator with a rank for each of `devices`, all in this process. Blocks until
    /// they are connected. One thread must queue their operations as a
    /// [group](Self::queue_group).
    ///
    /// # Errors
    ///
    /// The errors of [`from_rank`](Self::from_rank), and
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the list is empty or has a GPU
    /// twice.
    #[doc(alias = "ncclCommInitAll")]
    pub fn from_devices(devices: &[Device]) -> Result<Vec<Self>> {
        ensure(!devices.is_empty(), || "a communicator needs at least one device".into())?;
        devices.iter().try_for_each(check_device)?;
        let ordinals = Vec::from_iter(devices.iter().map(|device| device.ordinal() as i32));
        let mut raws = vec![ptr::null_mut(); devices.len()];
        // SAFETY: both arrays have an element for each device.
        let init = || unsafe {
            result::comm_init_all(raws.as_mut_ptr(), ordinals.len() as _, ordinals.as_ptr())
        };
        ext::device::enter(&devices[0], || first_call("NCCL", init)?.map_err(nccl_error))?;
        let ranks = devices.iter().zip(raws).enumerate();
        Ok(ranks.map(|(rank, (device, raw))| Self::new(device, raw, rank, devices.len())).collect())
    }

    fn new(device: &Device, raw: ncclComm_t, rank: usize, world_size: usize) -> Self {
        let raw = RawComm { device: device.clone(), handle: Handle::new(raw) };
        Self { raw: Tracked::new(device, raw), rank, world_size, is_not_sync: PhantomData }
    }

    /// This rank's number.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn world_size(&self) -> usize {
        self.world_size
    }

    /// The device of this rank.
    pub fn device(&self) -> &Device {
        &self.raw.get().device
    }

    /// Blocks until this rank's operations have finished and its data has left, and then destroys
    /// the communicator. NCCL may wait until the other ranks do the same.
    ///
    /// # Errors
    ///
    /// [`Capture`](crate::ErrorKind::Capture) if a graph, an executable or a `Steps` still has an
    /// operation of the communicator. The error then contains it, and otherwise `None`.
    #[doc(alias = "ncclCommDestroy", alias = "ncclCommFinalize")]
    pub fn close(mut self) -> Result<(), Rejected<Option<Self>>> {
        if let Err(error) = self.last_work().and_then(|work| work.wait()) {
            return Err(rejected(error, Some(self)));
        }
        // SAFETY: no graph has the communicator, and its work has finished.
        let ended = unsafe { self.raw.into_inner().end(result::comm_destroy) };
        ended.map_err(|error| rejected(error, None))
    }

    /// Stops this rank's operations, and destroys the communicator. Use it when another rank has
    /// died, because an operation would wait for that rank forever. The outputs of the stopped
    /// operations have arbitrary values. Blocks until they have stopped.
    ///
    /// # Errors
    ///
    /// The same as [`close`](Self::close).
    #[doc(alias = "ncclCommAbort")]
    pub fn abort(mut self) -> Result<(), Rejected<Option<Self>>> {
        if let Err(error) = self.last_work() {
            return Err(rejected(error, Some(self)));
        }
        // SAFETY: no graph has the communicator, and NCCL waits for the work that it aborts.
        let ended = unsafe { self.raw.into_inner().end(result::comm_abort) };
        ended.map_err(|error| rejected(error, None))
    }

    fn last_work(&mut self) -> Result<Pending> {
        ext::base::check()?;
        self.raw.last_work().ok_or_else(|| {
            capture_error("drop the graphs and steps that use a communicator before you end it")
        })
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {} on {:?}", self.rank, self.world_size, self.device())
    }
}

/// Fails unless NCCL can use `device`.
fn check_device(device: &Device) -> Result<()> {
    context_of(device)?;
    ensure(*device == Device::open(device.ordinal())?, || {
        format!("NCCL uses only primary contexts, and not {device:?}")
    })
}
