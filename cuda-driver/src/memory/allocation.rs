//! The shared, tracked core of every buffer, view, global and module.

use std::any::Any;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use super::kind::MemoryKind;
use super::validity::Validity;
use crate::base::process;
use crate::device::Device;
use crate::ordering::{Pending, Tracker};

/// What frees an allocation.
pub trait Owner: Any + Send + Sync {
    /// Called once, when no handle and no graph refers to the memory any more, and only where the
    /// driver may be called. `pending` may still touch the memory.
    fn release(&mut self, pending: Pending);

    /// What the memory is. That never changes.
    #[inline]
    fn kind(&self) -> MemoryKind {
        MemoryKind::Device
    }

    /// Whether kernels on `device` can use it. Device memory is not asked about its own device.
    fn is_reachable_from(&self, _device: &Device) -> bool {
        matches!(self.kind(), MemoryKind::Pinned | MemoryKind::Managed)
    }

    /// Where the memory lies in its arena, if it is a block of one.
    #[inline]
    fn placed(&self) -> Option<&Placed> {
        None
    }

    /// The allocation that this one was split from, if it is a part of one.
    fn split_from(&self) -> Option<&Allocation> {
        None
    }

    /// Whether the allocation stands for a loaded module.
    fn is_module(&self) -> bool {
        false
    }

    /// What a graph node that uses the allocation does outside its graph, if anything.
    fn external_effect(&self) -> Option<ExternalEffect> {
        None
    }
}

/// The place of a block in an arena.
///
/// The capture that allocated the block orders its uses separately from other blocks'. Everywhere
/// else, the arena's memory stands for the block.
pub struct Placed {
    /// The arena's memory.
    pub whole: Allocation,
    /// The block's name in the capture that allocated it.
    pub id: BlockId,
}

/// Identifies an arena's block among those of all captures.
#[derive(Clone, Copy)]
pub struct BlockId {
    /// The id of the capture that allocated the block.
    pub capture: u64,
    /// The block's index among the memories that this capture has seen.
    pub index: usize,
}

/// What a graph node does outside its graph. The body of a conditional can have no such node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExternalEffect {
    /// It waits for a signal.
    SignalWait,
    /// It runs a host callback, records or waits for an event, or writes a signal.
    Other,
}

/// The owner of memory of this kind that needs no freeing.
impl Owner for MemoryKind {
    fn release(&mut self, _: Pending) {}

    fn kind(&self) -> MemoryKind {
        *self
    }
}

struct Inner<O: Owner + ?Sized> {
    /// How many `Allocation`s refer to it.
    count: AtomicUsize,
    tracker: Tracker,
    /// The device that holds it, if it is device memory.
    home: Option<Device>,
    validity: OnceLock<Arc<Validity>>,
    owner: O,
}

impl<O: Owner + ?Sized> Drop for Inner<O> {
    #[inline]
    fn drop(&mut self) {
        self.owner.release(self.tracker.take_pending());
    }
}

/// A counted reference to tracked memory.
///
/// Not an `Arc`, whose last drop takes two atomic updates where this usually takes none.
pub struct Allocation(AllocationRef<'static>);

impl Allocation {
    #[inline]
    pub(crate) fn new(home: Option<Device>, earlier: Pending, owner: impl Owner) -> Self {
        // Allocating first lets the fields be written in place.
        let room = Box::new_uninit();
        let (tracker, validity) = (Tracker::new(earlier), OnceLock::new());
        let inner = Inner { count: 1.into(), tracker, home, validity, owner };
        let inner = Box::leak(Box::write(room, inner));
        Self(AllocationRef(NonNull::from(inner as &mut Inner<dyn Owner>), PhantomData))
    }

    /// Borrows the allocation.
    #[inline]
    pub fn borrow(&self) -> AllocationRef<'_> {
        self.0
    }

    /// Whether no graph and no other handle refers to it. Only a borrow of this can change that.
    pub fn is_unique(&self) -> bool {
        self.0.inner().count.load(Ordering::Acquire) == 1
    }
}

impl Clone for Allocation {
    fn clone(&self) -> Self {
        self.0.retain()
    }
}

impl Drop for Allocation {
    #[inline]
    fn drop(&mut self) {
        // A count of 1 cannot rise: retaining takes a borrow of some `Allocation`, and this is it.
        let count = &self.0.inner().count;
        if count.load(Ordering::Acquire) == 1 || count.fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: it came from a box, and this was the last reference.
            let inner = unsafe { Box::from_raw(self.0.0.as_ptr()) };
            process::clean_up(move || drop(inner));
        }
    }
}

/// A borrowed [`Allocation`] that does not point at the handle, so the handle can move.
#[derive(Clone, Copy)]
pub struct AllocationRef<'a>(NonNull<Inner<dyn Owner>>, PhantomData<&'a Inner<dyn Owner>>);

// SAFETY: it is a shared reference to an `Inner`, which is `Sync`.
unsafe impl Send for AllocationRef<'_> {}
// SAFETY: as above.
unsafe impl Sync for AllocationRef<'_> {}

impl<'a> AllocationRef<'a> {
    #[inline]
    fn inner(self) -> &'a Inner<dyn Owner> {
        // SAFETY: some `Allocation` keeps it alive for `'a`.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    ///
    /// The result must not be used once the last `Allocation` is gone.
    #[inline]
    pub(crate) unsafe fn detach(self) -> AllocationRef<'static> {
        AllocationRef(self.0, PhantomData)
    }

    /// A new counted reference.
    pub fn retain(self) -> Allocation {
        // It cannot overflow: at one a nanosecond, that would take five centuries.
        self.inner().count.fetch_add(1, Ordering::Relaxed);
        Allocation(AllocationRef(self.0, PhantomData))
    }

    /// Differs between any two live allocations.
    pub fn identity(self) -> usize {
        self.0.addr().get()
    }

    /// Where the allocation lies in its arena, if it is a block of one.
    #[inline]
    pub fn placed(self) -> Option<&'a Placed> {
        self.owner().placed()
    }

    /// The arena's memory if this is a block of one, and otherwise itself.
    #[inline]
    pub fn whole(self) -> Self {
        self.placed().map_or(self, |placed| placed.whole.borrow())
    }

    #[inline]
    pub(crate) fn tracker(self) -> &'a Tracker {
        self.whole().own_tracker()
    }

    /// That of an arena's block never bears a stamp.
    #[inline]
    pub(crate) fn own_tracker(self) -> &'a Tracker {
        &self.inner().tracker
    }

    #[inline]
    pub(crate) fn home(self) -> Option<&'a Device> {
        self.inner().home.as_ref()
    }

    /// None for most allocations, whose values no capture has a say in.
    #[inline]
    pub fn validity(self) -> Option<&'a Arc<Validity>> {
        self.inner().validity.get()
    }

    /// The validity, which is created if the allocation has none.
    pub fn validity_or_new(self) -> &'a Arc<Validity> {
        self.inner().validity.get_or_init(Arc::default)
    }

    /// Gives a new allocation its validity.
    pub fn set_validity(self, validity: Arc<Validity>) {
        self.inner().validity.get_or_init(|| validity);
        self.require_full_check();
    }

    /// Keeps the next use off the launch's fast path, which does not look at the validity.
    pub fn require_full_check(self) {
        self.own_tracker().forget_latest();
    }

    /// Notes that several buffers are parts of the allocation.
    pub(crate) fn mark_split(self) {
        self.validity_or_new().set_split();
    }

    /// Notes that a buffer has moved out of the allocation, while graphs or bindings may still refer
    /// to it.
    pub(crate) fn mark_moved(self) {
        self.validity_or_new().set_moved();
        self.require_full_check();
    }

    /// What frees the allocation.
    pub fn owner(self) -> &'a dyn Owner {
        &self.inner().owner
    }

    #[inline]
    pub(crate) fn kind(self) -> MemoryKind {
        if self.home().is_some() { MemoryKind::Device } else { self.owner().kind() }
    }

    #[inline]
    pub(crate) fn is_reachable_from(self, device: &Device) -> bool {
        self.home() == Some(device) || self.owner().is_reachable_from(device)
    }
}
