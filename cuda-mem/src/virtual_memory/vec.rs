//! `VirtualVec`, a vector that grows by mapping more memory and never copies its elements.

use std::sync::Arc;

use cuda_driver::ext::base::invalid;
use cuda_driver::ext::memory::{Growable, Owner, adopt, array_layout, work_of_sole_handle};
use cuda_driver::ext::reclaim::{FreedBytes, drop_after, run_deferred, wait_and_free};
use cuda_driver::{
    Device, DeviceSlice, ErrorKind, MemoryKind, Pending, Pod, Result, Stream, ViewMut, ext,
};
use cuda_sys::ext::{Mutex, rank};

use super::mapping::{PhysicalMemory, Reservation};
use super::source::VirtualMemory;
use super::windows::Windows;
use crate::budget::{Holder, LiveBytes, account_of};
use crate::pages::FAST_CHUNK;

/// Growth rounds the size up to a multiple of a *chunk*. That is a power of two, and at most the
/// mapped size divided by this.
const CHUNK_DIVISOR: usize = 8;
/// A large vector grows by up to its size divided by this, even if it needs less. The value keeps
/// what is mapped ahead under 5% of the size.
const GROWTH_DIVISOR: usize = 22;
const MAX_GROWTH: usize = 1 << 30;
/// The size of an arena's first reservation. It is small enough for a process to have thousands.
const ARENA_RESERVATION: usize = 4 << 30;

/// A vector that grows without copying its elements, for a KV cache or for scratch space. It
/// dereferences to a [`DeviceSlice`].
///
/// The vector reserves a range of addresses, and maps memory into that range as it grows. So it
/// holds little more memory than its elements need, and its address does not change. If it outgrows
/// the reservation, it maps the same memory into a larger one, at a new address. In both cases
/// growing does not wait for the vector's queued work, and graphs that use the vector stay valid
/// and see the same elements.
///
/// Growth during a capture is undone if the captured work never runs: if it belongs to a call of
/// `Steps::run` that fails, or to a graph that is dropped without being launched. That does not
/// apply to [`grow_uninit`](Self::grow_uninit), which queues no work.
///
/// Dropping the vector blocks until the work that uses it has finished.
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
    /// This stays one allocation when its address changes, so that work on an old address is still
    /// ordered with work on the new one.
    elements: Growable<T>,
    source: VirtualMemory,
    /// The total size of the physical memory.
    mapped_bytes: usize,
    /// Whether this is an arena's memory, which grows only by whole chunks that it needs, and whose
    /// drop does not block.
    is_arena: bool,
    /// The elements' bytes in the device's budget. An arena counts its own, and host memory does
    /// not count.
    live: Option<LiveBytes>,
    /// The physical memory (*pieces*), and the address ranges (*windows*) at which it is mapped.
    /// This is shared with the allocation's owner, because a graph may keep the allocation after
    /// the vector has been dropped.
    windows: SharedWindows,
}

type SharedWindows = Arc<Mutex<Windows, { rank::VIRTUAL_VEC }>>;

/// The owner of a vector's allocation, which keeps the memory mapped until its work has finished.
struct VecOwner {
    source: VirtualMemory,
    windows: SharedWindows,
    /// What an arena needs to live as long as its memory does. It is `None` for any other vector.
    arena_charges: Option<Arc<dyn Send + Sync>>,
}

impl Owner for VecOwner {
    fn release(&mut self, pending: Pending) {
        let windows = self.windows.clone();
        let bytes = windows.lock().pieces().iter().map(PhysicalMemory::size).sum();
        let device = (self.kind() == MemoryKind::Device).then(|| self.source.pages().device());
        let freed = FreedBytes::new(device, bytes);
        // The work has to finish first, because the driver would unmap under a running kernel.
        if self.arena_charges.is_some() {
            drop_after(pending, freed, windows);
        } else {
            wait_and_free(pending, freed, move || drop(windows));
        }
    }

    fn kind(&self) -> MemoryKind {
        self.source.kind()
    }

    fn is_reachable_from(&self, device: &Device) -> bool {
        let own_device = self.source.pages().device();
        if self.kind() == MemoryKind::Device {
            ext::device::reaches(device, own_device)
        } else {
            device == own_device
        }
    }
}

impl<T: Pod> VirtualVec<T> {
    /// Creates an empty vector in the device's memory, with addresses for `reserved` elements.
    /// Addresses cost next to nothing, so set `reserved` to the largest length that you may need.
    ///
    /// # Errors
    ///
    /// Fails if [`VirtualMemory::new`] or [`VirtualMemory::reserve`] does, and with
    /// [`ErrorKind::InvalidArgument`] if `T` is aligned to more than a page.
    pub fn new(device: &Device, reserved: usize) -> Result<Self> {
        Self::new_in(reserved, &VirtualMemory::new(device)?)
    }

    /// Like [`new`](Self::new), but takes its memory from `source`, which may give host memory or
    /// shareable memory.
    ///
    /// # Errors
    ///
    /// Fails as `new` does.
    pub fn new_in(reserved: usize, source: &VirtualMemory) -> Result<Self> {
        run_deferred();
        if align_of::<T>() > source.page_size() {
            return Err(invalid("a `VirtualVec`'s elements cannot be aligned to more than a page"));
        }
        Ok(Self::empty(source.reserve(array_layout::<T>(reserved)?.size())?, source, None))
    }

    fn empty(
        reservation: Reservation,
        source: &VirtualMemory,
        arena_charges: Option<Arc<dyn Send + Sync>>,
    ) -> Self {
        let is_arena = arena_charges.is_some();
        let address = reservation.address();
        let windows = Arc::new(Mutex::new(Windows::new(reservation)));
        let owner = VecOwner { source: source.clone(), windows: windows.clone(), arena_charges };
        // SAFETY: the slice has no elements, so no memory has to be mapped yet.
        let elements =
            unsafe { adopt(source.pages().device(), address, 0, Pending::default(), owner) };
        let live = (!is_arena && source.kind() == MemoryKind::Device)
            .then(|| LiveBytes::new(account_of(source.pages().device()), Holder::Vectors, 0));
        Self {
            elements: Growable::new(elements),
            source: source.clone(),
            mapped_bytes: 0,
            is_arena,
            live,
            windows,
        }
    }

    /// How many elements the vector has memory for.
    pub fn capacity(&self) -> usize {
        self.mapped_bytes.checked_div(size_of::<T>()).unwrap_or(usize::MAX)
    }

    /// How many elements the vector can hold before its address changes.
    pub fn reserved(&self) -> usize {
        let bytes = self.windows.lock().reservation().size();
        bytes.checked_div(size_of::<T>()).unwrap_or(usize::MAX)
    }

    /// Maps memory for at least `additional` more elements.
    ///
    /// Does not block unless the device or its [budget](crate::MemoryBudget) has no room. In that
    /// case it makes room, which may wait for the work on the free memory of pools and arenas.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::OutOfMemory`] if there is not enough memory even then.
    /// After any error the vector is unchanged.
    pub fn reserve(&mut self, additional: usize) -> Result<()> {
        let bytes = array_layout::<T>(self.len().saturating_add(additional))?.size();
        if bytes > self.mapped_bytes {
            self.map_more(bytes)?;
            self.reclaim_former_windows();
        }
        Ok(())
    }

    /// Makes the vector at least `len` elements long. New elements have arbitrary values. Blocks
    /// only if [`reserve`](Self::reserve) does.
    ///
    /// # Errors
    ///
    /// Fails if [`reserve`](Self::reserve) does.
    pub fn grow_uninit(&mut self, len: usize) -> Result<()> {
        let len = len.max(self.elements.handle_mut().len());
        self.reserve(len - self.len())?;
        self.set_extent(self.address(), len);
        Ok(())
    }

    /// Makes the vector at least `len` elements long, and queues work that sets the new elements to
    /// `value`. Does not block, unless [`reserve`](Self::reserve) or [`fill`](DeviceSlice::fill)
    /// does.
    ///
    /// # Errors
    ///
    /// Fails if [`reserve`](Self::reserve) or [`fill`](DeviceSlice::fill) does, and with
    /// [`ErrorKind::Capture`] in the body of a conditional. After an error the vector has the same
    /// length and elements as before, but it keeps any memory that it has mapped.
    pub fn grow(&mut self, stream: &Stream, len: usize, value: T) -> Result<()> {
        self.append(stream, len.saturating_sub(self.len()), |mut new| new.fill(stream, value))
    }

    /// Appends a copy of `source`. Blocks if [`reserve`](Self::reserve) or
    /// [`copy_from`](DeviceSlice::copy_from) does.
    ///
    /// # Errors
    ///
    /// Fails as [`grow`](Self::grow) does, with the errors of `copy_from` in place of `fill`'s.
    pub fn extend_from(&mut self, stream: &Stream, source: &DeviceSlice<T>) -> Result<()> {
        self.append(stream, source.len(), |mut new| new.copy_from(stream, source))
    }

    /// Appends a copy of `values`. Blocks if [`reserve`](Self::reserve) or
    /// [`copy_from_slice`](DeviceSlice::copy_from_slice) does.
    ///
    /// # Errors
    ///
    /// Fails as [`grow`](Self::grow) does, with the errors of `copy_from_slice` in place of
    /// `fill`'s.
    pub fn extend_from_slice(&mut self, stream: &Stream, values: &[T]) -> Result<()> {
        self.append(stream, values.len(), |mut new| new.copy_from_slice(stream, values))
    }

    /// Shortens the vector to at most `len` elements. It keeps all of its memory.
    pub fn truncate(&mut self, len: usize) {
        self.set_extent(self.address(), len.min(self.len()));
    }

    /// Calls `visit` with the vector's source, and with its physical memory in address order.
    pub(crate) fn with_pieces<R>(
        &self,
        visit: impl FnOnce(&VirtualMemory, &[PhysicalMemory]) -> R,
    ) -> R {
        visit(&self.source, self.windows.lock().pieces())
    }

    /// Adds `count` elements, whose values `initialise` queues on `stream`.
    fn append(
        &mut self,
        stream: &Stream,
        count: usize,
        initialise: impl FnOnce(ViewMut<T>) -> Result<()>,
    ) -> Result<()> {
        self.reserve(count)?;
        // SAFETY: memory for `count` more elements has just been mapped at the current address.
        unsafe { self.elements.append(stream, count, initialise) }?;
        self.count_live_bytes();
        Ok(())
    }

    fn count_live_bytes(&mut self) {
        let bytes = self.len() * size_of::<T>();
        if let Some(live) = &mut self.live {
            live.set(bytes);
        }
    }

    /// Sets the address and the length. `address` must be that of the current window.
    fn set_extent(&mut self, address: u64, len: usize) {
        assert!(len <= self.capacity());
        // SAFETY: every caller passes the address of the current window, which has all pieces.
        unsafe { self.elements.set_extent(address, len) };
        self.count_live_bytes();
    }

    /// Adds one piece of physical memory, so that the vector has at least `bytes`.
    fn map_more(&mut self, bytes: usize) -> Result<()> {
        ext::base::check()?;
        let needed = self.source.round_to_pages(bytes)?;
        let windows = self.windows.clone();
        let mut windows = windows.lock();

        let reserved = windows.reservation().size();
        let mut preferred = self.preferred_size(needed);
        if needed <= reserved {
            // Mapping ahead is no reason to change the address.
            preferred = preferred.min(reserved);
        }
        let piece = self.create_piece(needed - self.mapped_bytes, preferred - self.mapped_bytes)?;
        let piece_size = piece.size();
        windows.push(&self.source, self.mapped_bytes, piece)?;
        self.mapped_bytes += piece_size;
        self.set_extent(windows.reservation().address(), self.len());
        Ok(())
    }

    /// Arranges to unmap the vector's earlier address ranges once the work that is queued so far
    /// has finished. Does nothing while a graph or another handle could queue more work on their
    /// addresses.
    fn reclaim_former_windows(&mut self) {
        // An arena grows under its own lock, where `drop_after` must not be called. It loses
        // nothing by that, since a capture has a handle to the arena's memory anyway.
        if self.is_arena || !self.windows.lock().has_former() {
            return;
        }
        let Some(work) = work_of_sole_handle(self.elements.handle_mut()) else { return };
        let former = self.windows.lock().retire_former();
        // This frees only addresses, because the current window maps the same memory.
        drop_after(work, FreedBytes::default(), former);
    }

    /// The total size to grow to when the vector needs `needed` bytes.
    ///
    /// Each piece takes three slow driver calls, and small pieces cost bandwidth. So the size is
    /// rounded up to a chunk that grows with the vector, as in the pool, until that chunk is
    /// [`FAST_CHUNK`]. Beyond that size, the vector grows by several chunks at a time, unless it is
    /// an arena's.
    fn preferred_size(&self, needed: usize) -> usize {
        // The chunk is a power of two, so that the pieces are aligned to it.
        let chunk = 1 << (self.mapped_bytes / CHUNK_DIVISOR).clamp(1, FAST_CHUNK).ilog2();
        let growth =
            if self.is_arena { 0 } else { (self.mapped_bytes / GROWTH_DIVISOR).min(MAX_GROWTH) };
        let whole_chunks = growth / chunk * chunk;
        needed.max(self.mapped_bytes + whole_chunks).next_multiple_of(chunk)
    }

    /// Creates a piece of `preferred` bytes if there is room for it, and otherwise one of `minimum`
    /// bytes. It makes room for that unless this is an arena's memory, since an arena does so
    /// itself.
    fn create_piece(&self, minimum: usize, preferred: usize) -> Result<PhysicalMemory> {
        let holder = if self.is_arena { Holder::Arenas } else { Holder::Vectors };
        match self.source.create_if_there_is_room(holder, preferred) {
            Err(error) if error.kind() != ErrorKind::OutOfMemory => Err(error),
            Err(_) if self.is_arena => self.source.create_if_there_is_room(holder, minimum),
            Err(_) => self.source.create_for(holder, minimum),
            piece => piece,
        }
    }
}

/// What only an arena does with its memory.
impl VirtualVec<u8> {
    /// Creates an empty vector. `charges` is kept for as long as anything refers to its memory.
    pub(crate) fn for_arena(device: &Device, charges: Arc<dyn Send + Sync>) -> Result<Self> {
        let source = VirtualMemory::new(device)?;
        Ok(Self::empty(source.reserve_up_to(0, ARENA_RESERVATION)?, &source, Some(charges)))
    }

    /// As [`grow_uninit`](Self::grow_uninit), but in several pieces, of which the lowest are the
    /// smallest. Only whole pieces can be freed, and a small block at the start must not keep much.
    pub(crate) fn grow_in_pieces(&mut self, len: usize) -> Result<()> {
        let old_len = self.len();
        while self.mapped_bytes < len {
            let piece =
                self.mapped_bytes.clamp(1, FAST_CHUNK.max(self.mapped_bytes / CHUNK_DIVISOR));
            if let Err(error) = self.reserve(len.min(self.mapped_bytes + piece) - old_len) {
                // SAFETY: nothing has used the bytes beyond the vector's length.
                unsafe { self.shrink_to(old_len) };
                return Err(error);
            }
        }
        self.grow_uninit(len)
    }

    /// Returns the capacity that [`shrink_to`](Self::shrink_to) would leave.
    pub(crate) fn capacity_for(&self, len: usize) -> usize {
        self.windows.lock().pieces_for(len).1
    }

    /// Shortens the vector to at most `len` bytes, and frees the pieces that it then does not need.
    ///
    /// # Safety
    ///
    /// All work on the bytes from `len` on must have finished, and no graph or handle may use them
    /// again.
    pub(crate) unsafe fn shrink_to(&mut self, len: usize) {
        self.truncate(len);
        let mut windows = self.windows.lock();
        let count;
        (count, self.mapped_bytes) = windows.pieces_for(len);
        windows.truncate(count);
    }
}

cuda_driver::deref_to_slice!(VirtualVec.elements);
