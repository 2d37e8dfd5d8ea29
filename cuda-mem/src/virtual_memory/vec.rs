//! A vector that grows by mapping memory, and never copies.

use std::mem;
use std::sync::Arc;

use cuda_driver::{
    Device, DeviceSlice, ErrorKind, MemoryKind, Pending, Pod, Result, Stream, ViewMut, ext,
};
use cuda_sys::ext::{Mutex, rank};

use super::{FAST_CHUNK, Mapping, PhysicalMemory, Reservation, VirtualMemory};
use crate::resources::retry_with_room;

/// A large vector maps ahead by at most this part of its size.
const STEP_PART: usize = 22;
const GREATEST_STEP: usize = 1 << 30;
/// Addresses cost next to nothing, and each move maps every piece again.
const ROOM_AFTER_MOVE: usize = 16;
/// Few enough that a process can have thousands of arenas.
const ARENA_ADDRESSES: usize = 4 << 30;

/// Elements that can be added to without a copy, for a KV cache or scratch space. It dereferences
/// to a [`DeviceSlice`].
///
/// It reserves addresses, and maps memory into them as it grows, so it holds little more than its
/// size. Within the reservation its address stays the same. Beyond that it maps the same memory
/// into a larger one. Either way growing waits for none of its work, and graphs that use it stay
/// valid and see the same elements.
///
/// Growth in a step that fails, or in a graph that is dropped without being launched, is undone.
///
/// Dropping it blocks until the work that uses it has finished.
///
/// ```
/// # cuda_sim::init();
/// use cuda_driver::Device;
/// use cuda_mem::VirtualVec;
///
/// let device = Device::open(0)?;
/// let stream = device.new_stream()?;
/// let mut cache = VirtualVec::<f32>::new(&device, 1 << 28)?;
/// let address = cache.address();
/// cache.extend_from_slice(&stream, &[1.0, 2.0])?;
/// cache.grow(&stream, 1 << 20, 0.0)?;
/// assert_eq!((cache.address(), cache.get(&stream, 1)?), (address, 2.0));
/// # Ok::<(), cuda_mem::Error>(())
/// ```
pub struct VirtualVec<T> {
    /// One allocation, whatever its address, so that uses of all addresses are ordered.
    elements: ext::memory::Growable<T>,
    source: VirtualMemory,
    /// The bytes of all pieces.
    mapped: usize,
    /// An arena's maps no step ahead, and nobody waits for it to be unmapped.
    is_arena: bool,
    /// Shared with the allocation, which a graph may keep for longer.
    holdings: Arc<Mutex<Holdings, { rank::VIRTUAL_VEC }>>,
}

struct Holdings {
    /// In the order of their addresses.
    pieces: Vec<PhysicalMemory>,
    current: Window,
    /// Each with the work that may still use it. That is unknown while a graph may have the
    /// address.
    former: Vec<(Window, Option<Pending>)>,
}

/// The first pieces, mapped one after another from the start of a reservation.
struct Window {
    reservation: Reservation,
    mappings: Vec<Mapping>,
}

struct Keeper {
    source: VirtualMemory,
    holdings: Arc<Mutex<Holdings, { rank::VIRTUAL_VEC }>>,
    is_arena: bool,
}

impl ext::memory::Owner for Keeper {
    fn release(&mut self, pending: Pending) {
        let holdings = self.holdings.clone();
        let bytes = holdings.lock().pieces.iter().map(PhysicalMemory::size).sum();
        let home = (self.kind() == MemoryKind::Device).then(|| self.source.0.device());
        let held = ext::reclaim::FreedBytes::new(home, bytes);
        // The driver unmaps under running kernels.
        if self.is_arena {
            ext::reclaim::drop_after(pending, held, holdings);
        } else {
            ext::reclaim::wait_and_free(pending, held, move || drop(holdings));
        }
    }

    fn kind(&self) -> MemoryKind {
        self.source.kind()
    }

    fn is_reachable_from(&self, device: &Device) -> bool {
        let home = self.source.0.device();
        if self.kind() == MemoryKind::Device {
            ext::device::reaches(device, home)
        } else {
            device == home
        }
    }
}

impl<T: Pod> VirtualVec<T> {
    /// An empty vector in the device's memory, with addresses for `reserved` elements. Those cost
    /// next to nothing, so reserve for the most that it may need.
    ///
    /// # Errors
    ///
    /// As [`VirtualMemory::new`] and [`VirtualMemory::reserve`]. [`ErrorKind::InvalidArgument`] if
    /// `T` is aligned to more than a page.
    pub fn new(device: &Device, reserved: usize) -> Result<Self> {
        Self::new_in(reserved, &VirtualMemory::new(device)?)
    }

    /// As [`new`](Self::new), from `source`, which may be the host's memory or shareable.
    ///
    /// # Errors
    ///
    /// As `new`.
    pub fn new_in(reserved: usize, source: &VirtualMemory) -> Result<Self> {
        ext::reclaim::run_deferred();
        Self::with_role(reserved, source, false)
    }

    pub(crate) fn for_arena(device: &Device) -> Result<Self> {
        Self::with_role(ARENA_ADDRESSES, &VirtualMemory::new(device)?, true)
    }

    fn with_role(reserved: usize, source: &VirtualMemory, is_arena: bool) -> Result<Self> {
        if align_of::<T>() > source.page_size() {
            return Err(ext::base::invalid(
                "a virtual vector's elements cannot be aligned to more than a page",
            ));
        }
        let reservation = source.reserve(ext::memory::array_layout::<T>(reserved)?.size())?;
        let (address, current) = (reservation.address(), Window { reservation, mappings: vec![] });
        let holdings = Arc::new(Mutex::new(Holdings { pieces: vec![], current, former: vec![] }));
        let keeper = Keeper { source: source.clone(), holdings: holdings.clone(), is_arena };
        // SAFETY: it has no elements yet.
        let elements = unsafe {
            ext::memory::adopt(source.0.device(), address, 0, Pending::default(), keeper)
        };
        Ok(Self {
            elements: ext::memory::Growable::new(elements),
            source: source.clone(),
            mapped: 0,
            is_arena,
            holdings,
        })
    }

    /// How many elements it has memory for.
    pub fn capacity(&self) -> usize {
        self.mapped.checked_div(size_of::<T>()).unwrap_or(usize::MAX)
    }

    /// How many elements it can have before its address changes.
    pub fn reserved(&self) -> usize {
        let bytes = self.holdings.lock().current.reservation.size();
        bytes.checked_div(size_of::<T>()).unwrap_or(usize::MAX)
    }

    /// Gets memory for `additional` more elements. Does not block, unless the device is full: then
    /// it trims the device's pools, which may wait for the work on their free memory.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`], after drawing on what the device's pools have free. After any
    /// error nothing has changed.
    pub fn reserve(&mut self, additional: usize) -> Result<()> {
        let bytes = ext::memory::array_layout::<T>(self.len().saturating_add(additional))?.size();
        if bytes > self.mapped { self.map_more(bytes) } else { Ok(()) }
    }

    /// Makes it at least `len` elements long. The values of new ones are arbitrary. It blocks only
    /// as [`reserve`](Self::reserve) does.
    ///
    /// # Errors
    ///
    /// As [`reserve`](Self::reserve).
    pub fn grow_uninit(&mut self, len: usize) -> Result<()> {
        let len = len.max(self.elements.handle_mut().len());
        self.reserve(len - self.len())?;
        self.set_extent(self.address(), len);
        Ok(())
    }

    /// Makes it at least `len` elements long, and queues setting the new ones to `value`. Does not
    /// block, unless [`reserve`](Self::reserve) or [`fill`](DeviceSlice::fill) does.
    ///
    /// # Errors
    ///
    /// As [`reserve`](Self::reserve). If it is the [`fill`](DeviceSlice::fill) that fails, the
    /// vector keeps its elements and its length, but has reserved. The same holds for
    /// [`ErrorKind::Capture`], which it gives in the body of a conditional.
    pub fn grow(&mut self, stream: &Stream, len: usize, value: T) -> Result<()> {
        self.append(stream, len.saturating_sub(self.len()), |mut new| new.fill(stream, value))
    }

    /// Appends `source`, by [`copy_from`](DeviceSlice::copy_from). It blocks as that and
    /// [`reserve`](Self::reserve) do.
    ///
    /// # Errors
    ///
    /// As [`grow`](Self::grow).
    pub fn extend_from(&mut self, stream: &Stream, source: &DeviceSlice<T>) -> Result<()> {
        self.append(stream, source.len(), |mut new| new.copy_from(stream, source))
    }

    /// Appends `values`, by [`copy_from_slice`](DeviceSlice::copy_from_slice). It blocks as that
    /// and [`reserve`](Self::reserve) do.
    ///
    /// # Errors
    ///
    /// As [`grow`](Self::grow).
    pub fn extend_from_slice(&mut self, stream: &Stream, values: &[T]) -> Result<()> {
        self.append(stream, values.len(), |mut new| new.copy_from_slice(stream, values))
    }

    /// Keeps at most the first `len` elements, and all of its memory.
    pub fn truncate(&mut self, len: usize) {
        self.set_extent(self.address(), len.min(self.len()));
    }

    /// Calls `visit` with its source and its memory, in order.
    pub(crate) fn with_pieces<R>(
        &self,
        visit: impl FnOnce(&VirtualMemory, &[PhysicalMemory]) -> R,
    ) -> R {
        visit(&self.source, &self.holdings.lock().pieces)
    }

    fn append(
        &mut self,
        stream: &Stream,
        count: usize,
        initialise: impl FnOnce(ViewMut<T>) -> Result<()>,
    ) -> Result<()> {
        self.reserve(count)?;
        // SAFETY: there is memory for that many more, mapped at the current address.
        unsafe { self.elements.append(stream, count, initialise) }
    }

    fn set_extent(&mut self, address: u64, len: usize) {
        assert!(len <= self.capacity());
        // SAFETY: all callers pass the current window's address, where all pieces are mapped.
        unsafe { self.elements.set_extent(address, len) };
    }

    /// Adds a piece, so that it has at least `bytes`.
    fn map_more(&mut self, bytes: usize) -> Result<()> {
        ext::base::check()?;
        let (holdings, needed) = (self.holdings.clone(), self.source.whole_pages(bytes)?);
        let holdings = &mut *holdings.lock();
        let reserved = holdings.current.reservation.size();
        let ahead = self.ahead(needed);
        let piece =
            self.create(needed, if needed > reserved { ahead } else { ahead.min(reserved) })?;

        let mapped = self.mapped + piece.size();
        if mapped <= reserved {
            let current = &mut holdings.current;
            current.mappings.push(current.reservation.map(self.mapped, &piece)?);
        } else {
            let roomy = self.source.reserve(mapped.saturating_mul(ROOM_AFTER_MOVE));
            let reservation = or_if_short(roomy, || self.source.reserve(mapped))?;
            let mappings = reservation.map_all(0, holdings.pieces.iter().chain([&piece]))?;
            let former = mem::replace(&mut holdings.current, Window { reservation, mappings });
            holdings.former.push((former, None));
        }
        holdings.pieces.push(piece);
        self.mapped = mapped;
        self.set_extent(holdings.current.reservation.address(), self.len());

        // They take up addresses only, so it is enough to look at them now and then.
        holdings.former.retain_mut(|(_, work)| {
            *work = work
                .take()
                .or_else(|| ext::memory::work_of_sole_handle(self.elements.handle_mut()));
            !work.as_ref().is_some_and(|work| matches!(ext::ordering::probe(work, 0), Ok(true)))
        });
        Ok(())
    }

    /// How far to map when it needs that many bytes. Each piece takes three slow driver calls, and
    /// small ones cost bandwidth, so it grows as the pool does until a step is a whole chunk.
    fn ahead(&self, needed: usize) -> usize {
        // A power of two, so that pieces are aligned to it.
        let chunk = 1 << (self.mapped / 8).clamp(1, FAST_CHUNK).ilog2();
        let step = (self.mapped / STEP_PART).min(GREATEST_STEP) / chunk * chunk;
        needed.max(self.mapped + if self.is_arena { 0 } else { step }).next_multiple_of(chunk)
    }

    /// The piece that takes it to `wanted` bytes, or at least to `needed`.
    fn create(&self, needed: usize, wanted: usize) -> Result<PhysicalMemory> {
        let least = needed - self.mapped;
        let piece = self.source.create(wanted - self.mapped);
        let piece = or_if_short(piece, || self.source.create(least));
        match self.source.kind() {
            MemoryKind::Device => or_if_short(piece, || {
                retry_with_room(self.source.0.device(), least, || self.source.create(least))
            }),
            _ => piece,
        }
    }
}

fn or_if_short<R>(first: Result<R>, second: impl FnOnce() -> Result<R>) -> Result<R> {
    first
        .or_else(|error| if error.kind() == ErrorKind::OutOfMemory { second() } else { Err(error) })
}

cuda_driver::deref_to_slice!(VirtualVec.elements);
