//! The memory that captures allocate from.

mod footprint;
mod ranges;

use std::alloc::Layout;
use std::any::Any;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, mem};

use cuda_driver::{Device, OwnedSlice, Pod};

use self::footprint::Footprint;
use self::ranges::Ranges;
use crate::loan::Lender;
use crate::{Error, ErrorKind, Pending, Result, Stream, VirtualVec, default, ext, invalid};

/// What every block is aligned to, as the driver's and the pool's are.
const GRANULE: usize = 512;

/// The device memory of the buffers that are allocated during captures.
///
/// A buffer's bytes serve later buffers once it is dropped, so a graph needs about as much as its
/// work has live at once. Graphs that share an arena never run together, and need as much as the
/// largest of them. In return, a replay of one may overwrite the buffers that later captures
/// returned. Using those is then an error, until their own graph has been replayed again.
///
/// Its memory goes back once it, its graphs and its buffers are gone and their work has finished.
/// Dropping does not wait for that. Clones are the same arena.
#[derive(Clone)]
pub struct Arena(Arc<Shared>);

struct Shared {
    device: Device,
    is_capturing: AtomicBool,
    held: AtomicUsize,
    /// For the capturing thread.
    state: Mutex<State>,
    /// Blocks whose handles are gone. Any thread adds to it, also while the arena grows.
    dropped: Mutex<Vec<(Range<usize>, ext::Birth)>>,
}

#[derive(Default)]
struct State {
    /// Made for the first block. Offsets stay right when it moves.
    memory: Option<VirtualVec<u8>>,
    ranges: Ranges,
    /// That of the open capture. None for a step, which is never replayed.
    footprint: Option<Footprint>,
    /// The earlier captures whose graphs may still be replayed.
    graphs: Vec<(Weak<ext::Outputs>, Footprint)>,
}

struct Block {
    arena: Arc<Shared>,
    range: Range<usize>,
    placed: ext::Placed,
}

impl Arena {
    /// An empty arena for captures on `device`. Makes no driver call.
    pub fn new(device: &Device) -> Self {
        let (is_capturing, held, state, dropped) = Default::default();
        Self(Arc::new(Shared { device: device.clone(), is_capturing, held, state, dropped }))
    }

    /// How much device memory it has. That never shrinks.
    pub fn held_bytes(&self) -> usize {
        self.0.held.load(Ordering::Relaxed)
    }
}

/// Captures what `work` queues on `stream`, with its allocations in `arena`.
///
/// # Errors
///
/// That of `work`. [`ErrorKind::InvalidArgument`] if the arena is another device's, and
/// [`ErrorKind::Capture`] if it or the stream is in another capture, or this one is left
/// incomplete.
pub fn capture<R>(
    stream: &Stream,
    arena: &Arena,
    purpose: ext::Purpose,
    work: impl FnOnce(&Stream) -> Result<R>,
) -> Result<(ext::RawGraph, ext::Captured, R)> {
    struct InUse<'a>(&'a AtomicBool);
    impl Drop for InUse<'_> {
        fn drop(&mut self) {
            self.0.store(false, Ordering::Release);
        }
    }

    ext::check()?;
    if *stream.device() != arena.0.device {
        return Err(invalid(format!("an {arena:?} cannot serve a capture of {stream:?}")));
    }
    if arena.0.is_capturing.swap(true, Ordering::Acquire) {
        return Err(Error::new(ErrorKind::Capture, "another capture is using this arena"));
    }
    let _in_use = InUse(&arena.0.is_capturing);
    let mut state = ext::lock(&arena.0.state);
    state.ranges.forget_users();
    state.footprint = (purpose == ext::Purpose::Editing).then(Footprint::default);
    state.graphs.retain(|(outputs, _)| outputs.strong_count() > 0);
    let capture = ext::Capture::begin(stream, arena.0.clone(), state.memory.as_deref(), purpose)?;
    drop(state);
    let value = work(stream)?;
    let (graph, captured) = capture.end()?;
    let mut state = ext::lock(&arena.0.state);
    let graph_in_arena = captured.outputs().map(Arc::downgrade).zip(state.footprint.take());
    state.graphs.extend(graph_in_arena);
    drop(state);
    Ok((graph, captured, value))
}

/// Takes `len` elements from the arena of a captured stream. None if they are to come from the
/// default resource all the same.
#[inline(never)]
pub(crate) fn allocate<T: Pod>(stream: &Stream, len: usize) -> Result<Option<OwnedSlice<T>>> {
    let (arena, layout) = (ext::arena_of(stream)?, ext::array_layout::<T>(len)?);
    let arena = arena.downcast::<Shared>().expect("every capture begins in `capture`");
    if layout.size() == 0 || !default::yields_to_arenas(stream.device())? {
        return Ok(None);
    }
    let Placement { address, range, placed, reuses_bytes, graphs } = arena.place(stream, layout)?;
    let block = Block { arena, range, placed };
    // SAFETY: the range is mapped while `placed` lives, and no other block has it until this one is
    // released. Its work is tracked as the whole memory's.
    let memory = unsafe { ext::adopt(stream.device(), address, len, Pending::default(), block) };
    let validity = ext::note_made(stream, &memory, reuses_bytes)?;
    graphs.iter().filter_map(Weak::upgrade).for_each(|graph| graph.add_overwrite(validity.clone()));
    Ok(Some(memory))
}

/// Where a new block lies.
struct Placement {
    address: u64,
    range: Range<usize>,
    placed: ext::Placed,
    /// Whether earlier buffers of the same graph had some of its bytes.
    reuses_bytes: bool,
    /// The earlier graphs whose replays overwrite it.
    graphs: Vec<Weak<ext::Outputs>>,
}

impl Shared {
    fn place(&self, stream: &Stream, layout: Layout) -> Result<Placement> {
        let State { memory, ranges, footprint, graphs } = &mut *ext::lock(&self.state);
        ext::lock(&self.dropped).retain_mut(|(range, birth)| {
            let users = ext::users_of(stream, *birth).ok().flatten();
            users.map(|users| ranges.give_back(mem::take(range), users)).is_none()
        });
        let memory = match memory {
            Some(memory) => memory,
            None => memory.insert(VirtualVec::for_arena(&self.device)?),
        };

        // Bytes that another branch still uses count as live, or the branches would take turns.
        let is_ready = |users: &[usize]| matches!(ext::follows(stream, users), Ok(true));
        let (size, align) = (layout.size().next_multiple_of(GRANULE), layout.align().max(GRANULE));
        let range = ranges.find(size, align, is_ready).ok_or_else(|| Error::out_of_memory(size))?;
        memory.grow_uninit(range.end).map_err(|error| error.context("growing an arena"))?;
        self.held.store(memory.capacity(), Ordering::Relaxed);
        let address = memory.address() + range.start as u64;
        if !address.is_multiple_of(align as u64) {
            return Err(invalid(format!("an arena cannot align a block to {align} bytes")));
        }
        let placed = ext::place(stream, memory, ranges.take(&range))?;
        let reuses_bytes = footprint.as_ref().is_some_and(|own| own.overlaps(&range));
        footprint.iter_mut().for_each(|own| own.add(&range));
        let graphs = graphs.iter().filter(|(_, footprint)| footprint.overlaps(&range));
        let graphs = graphs.map(|(outputs, _)| outputs.clone()).collect();
        Ok(Placement { address, range, placed, reuses_bytes, graphs })
    }
}

impl ext::Owner for Block {
    fn release(&mut self, _: Pending) {
        ext::lock(&self.arena.dropped).push((self.range.clone(), self.placed.birth));
    }

    #[inline]
    fn placed(&self) -> Option<&ext::Placed> {
        Some(&self.placed)
    }

    fn answer(&self, question: &mut dyn Any) {
        if let Some(lender) = question.downcast_mut::<Option<Lender>>() {
            *lender = Some(Lender::Arena);
        }
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "arena of {:?} with {} bytes", self.0.device, self.held_bytes())
    }
}
