//! The shared, tracked core of every buffer, view, global and module.

use std::any::Any;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use super::Validity;
use crate::capture::Placed;
use crate::error::invalid;
use crate::ordering::{Access, Tracker};
use crate::{Device, Error, MemoryKind, Pending, Result, reclaim};

/// What frees an allocation.
pub trait Owner: Send + Sync + 'static {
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

    /// Some if it is a block of an arena.
    #[inline]
    fn placed(&self) -> Option<&Placed> {
        None
    }

    /// Fills in `question`, if that is of a type that this owner has an answer for.
    fn answer(&self, _question: &mut dyn Any) {}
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
pub(crate) struct Allocation(AllocationRef<'static>);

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

    #[inline]
    pub(crate) fn borrow(&self) -> AllocationRef<'_> {
        self.0
    }

    /// Whether no graph and no other handle refers to it. Only a borrow of this can change that.
    pub(crate) fn is_unique(&self) -> bool {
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
            reclaim::clean_up(move || drop(inner));
        }
    }
}

/// A borrowed [`Allocation`] that does not point at the handle, so the handle can move.
#[derive(Clone, Copy)]
pub(crate) struct AllocationRef<'a>(NonNull<Inner<dyn Owner>>, PhantomData<&'a Inner<dyn Owner>>);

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

    pub(crate) fn retain(self) -> Allocation {
        // It cannot overflow: at one a nanosecond, that would take five centuries.
        self.inner().count.fetch_add(1, Ordering::Relaxed);
        Allocation(AllocationRef(self.0, PhantomData))
    }

    /// Differs between any two live allocations.
    pub(crate) fn identity(self) -> usize {
        self.0.addr().get()
    }

    #[inline]
    pub(crate) fn placed(self) -> Option<&'a Placed> {
        self.owner().placed()
    }

    /// The arena's memory if this is a block of one, and otherwise itself.
    #[inline]
    pub(crate) fn whole(self) -> Self {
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
    pub(crate) fn validity(self) -> Option<&'a Arc<Validity>> {
        self.inner().validity.get()
    }

    pub(crate) fn validity_or_new(self) -> &'a Arc<Validity> {
        self.inner().validity.get_or_init(Arc::default)
    }

    /// For an allocation that has just been made.
    pub(crate) fn set_validity(self, validity: Arc<Validity>) {
        self.inner().validity.get_or_init(|| validity);
    }

    pub(crate) fn owner(self) -> &'a dyn Owner {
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

/// One operation's access to one allocation.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    pub(crate) memory: AllocationRef<'a>,
    pub(crate) access: Access,
}

impl<'a> Use<'a> {
    #[inline]
    pub(crate) fn tracked(self) -> (&'a Tracker, Access) {
        (self.memory.tracker(), self.access)
    }

    /// The work so far that it would have to wait for.
    pub(crate) fn conflicts(self) -> Pending {
        crate::foreign::note_ended_exports([self].into_iter());
        self.memory.tracker().conflicts(self.access)
    }

    /// The host is likely to wait for such work, so it gets a fence at once.
    #[inline]
    pub(crate) fn is_of_host_memory(self) -> bool {
        self.memory.home().is_none()
    }

    #[inline]
    pub(crate) fn is_on(self, device: &Device) -> bool {
        self.memory.home() == Some(device)
    }

    /// Fails unless a kernel on `device` can reach the memory.
    #[inline]
    pub(crate) fn check_reach(self, device: &Device) -> Result<()> {
        if self.memory.is_reachable_from(device) { Ok(()) } else { Err(self.out_of_reach(device)) }
    }

    #[cold]
    fn out_of_reach(self, device: &Device) -> Error {
        let what = match self.memory.home() {
            Some(home) => format!("what belongs to {home:?}"),
            None => format!("this {}", self.memory.kind()),
        };
        let message = format!("{what} cannot be used by a kernel on {device:?}");
        invalid(message)
    }

    #[inline]
    pub(crate) fn is_pageable(self) -> bool {
        self.memory.kind() == MemoryKind::Pageable
    }
}
