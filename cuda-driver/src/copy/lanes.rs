//! The pinned memory that staged copies pass through, which is kept from one copy to the next.

use std::alloc::Layout;
use std::sync::Mutex;

use cuda_sys::driver as sys;

use crate::memory::{Owner, PageLocked};
use crate::raw::{RawEvent, insist};
use crate::sync::lock;
use crate::{Device, ErrorKind, Pending, Result, Stream, crew};

pub(super) const CHUNK: usize = 2 << 20;

/// One thread's two chunks: it works on one while the bus works on the other.
pub(super) struct Lane {
    pub(super) chunks: [Chunk; 2],
    memory: PageLocked,
}

pub(super) struct Chunk {
    pub(super) address: usize,
    /// Follows the last copy that was queued with it.
    pub(super) used: RawEvent,
}

/// One device's lanes.
#[derive(Default)]
struct Shelf {
    /// No work uses these.
    idle: Vec<Lane>,
    /// Counting those that are in use or being made.
    count: usize,
}

/// By the index of the device.
static SHELVES: Mutex<Vec<Shelf>> = Mutex::new(Vec::new());

fn on_shelf<R>(device: &Device, change: impl FnOnce(&mut Shelf) -> R) -> R {
    let mut shelves = lock(&SHELVES);
    if shelves.len() <= device.index() {
        shelves.resize_with(device.index() + 1, Shelf::default);
    }
    change(&mut shelves[device.index()])
}

/// How many lanes a device may have when there are that many `helpers`.
fn most_lanes(helpers: usize) -> usize {
    if helpers == 0 { 0 } else { helpers + 1 }
}

impl Lane {
    /// Runs `work` with a lane, or not at all if none can be had. It may use the lane on `stream`,
    /// and must have waited for that unless it fails. The stream's context must be current.
    pub(super) fn with(stream: &Stream, work: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let device = stream.device();
        let Some(lane) = Self::take(device)? else { return Ok(()) };
        let outcome = work(&lane);
        // SAFETY: the stream is live.
        let wait = || unsafe { sys::cuStreamSynchronize(stream.as_raw()) };
        // If there is no telling whether the bus is done with the lane, its memory leaks.
        let is_idle = outcome.is_ok() || insist(wait).is_ok();
        on_shelf(device, |shelf| if is_idle { shelf.idle.push(lane) } else { shelf.count -= 1 });
        outcome.and(crew::copy_threads().map(shed))
    }

    fn take(device: &Device) -> Result<Option<Self>> {
        let most = most_lanes(crew::copy_threads()?);
        let taken = on_shelf(device, |shelf| {
            let may_add = shelf.idle.is_empty() && shelf.count < most;
            shelf.count += usize::from(may_add);
            shelf.idle.pop().ok_or(may_add)
        });
        match taken {
            Ok(lane) => Ok(Some(lane)),
            Err(false) => Ok(None),
            Err(true) => Self::new(device).map(Some).or_else(|error| {
                on_shelf(device, |shelf| shelf.count -= 1);
                if error.kind() == ErrorKind::OutOfMemory { Ok(None) } else { Err(error) }
            }),
        }
    }

    fn new(device: &Device) -> Result<Self> {
        let (first, second) = (RawEvent::new(device, false)?, RawEvent::new(device, false)?);
        let memory = PageLocked::cached(device, Layout::new::<[[u8; CHUNK]; 2]>())?;
        let address = memory.address() as usize;
        let chunks =
            [Chunk { address, used: first }, Chunk { address: address + CHUNK, used: second }];
        Ok(Self { chunks, memory })
    }
}

/// Frees the idle lanes that are too many for that many `helpers`.
pub(crate) fn shed(helpers: usize) {
    let mut spare = Vec::new();
    for shelf in lock(&SHELVES).iter_mut() {
        let over = shelf.count.saturating_sub(most_lanes(helpers)).min(shelf.idle.len());
        shelf.count -= over;
        spare.extend(shelf.idle.drain(..over));
    }
    spare.iter_mut().for_each(|lane| lane.memory.release(Pending::default()));
}
