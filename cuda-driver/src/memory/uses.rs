//! One operation's access to one allocation, borrowed or owned.

use cuda_sys::{Error, Result};

use super::allocation::{Allocation, AllocationRef, ExternalEffect};
use super::kind::MemoryKind;
use crate::base::invalid;
use crate::device::Device;
use crate::ordering::{Access, Tracker};

/// One operation's access to one allocation.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    /// The allocation.
    pub memory: AllocationRef<'a>,
    /// Whether the operation reads or writes it.
    pub access: Access,
}

impl<'a> Use<'a> {
    #[inline]
    pub(crate) fn tracked(self) -> (&'a Tracker, Access) {
        (self.memory.tracker(), self.access)
    }

    /// The host is likely to wait for such work, so it gets a fence at once.
    #[inline]
    pub fn is_of_host_memory(self) -> bool {
        self.memory.home().is_none()
    }

    #[inline]
    pub(crate) fn is_on(self, device: &Device) -> bool {
        self.memory.home() == Some(device)
    }

    /// Fails unless a kernel on `device` can reach the memory.
    #[inline]
    pub fn check_reach(self, device: &Device) -> Result<()> {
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

    /// Whether the memory is ordinary host memory.
    #[inline]
    pub fn is_pageable(self) -> bool {
        self.memory.kind() == MemoryKind::Pageable
    }

    /// What a graph node with this use does outside its graph, if anything.
    pub fn external_effect(self) -> Option<ExternalEffect> {
        self.memory.owner().external_effect()
    }

    /// The same use, keeping its allocation alive.
    #[inline]
    pub fn retain(self) -> OwnedUse {
        OwnedUse { memory: self.memory.retain(), access: self.access }
    }
}

/// A [`Use`] that keeps its allocation alive. Dropping it may block, and may run a user's destructor.
#[derive(Clone)]
pub struct OwnedUse {
    /// The allocation.
    pub memory: Allocation,
    /// Whether the operation reads or writes it.
    pub access: Access,
}

impl OwnedUse {
    /// The same use, borrowed.
    #[inline]
    pub fn borrow(&self) -> Use<'_> {
        Use { memory: self.memory.borrow(), access: self.access }
    }
}

/// What a launch uses through a [`Binding`](crate::Binding). It is `pub` only because that trait
/// names it.
#[derive(Clone)]
pub struct Bound {
    memory: OwnedUse,
    /// What destroys the driver's object, if the binding has one.
    object: Option<Allocation>,
}

impl Bound {
    pub(crate) fn new(used: Use, object: Option<Allocation>) -> Self {
        Self { memory: used.retain(), object }
    }

    #[inline]
    pub(crate) fn memory(&self) -> Use<'_> {
        self.memory.borrow()
    }

    /// The use of the memory, and then that of the driver's object.
    #[inline]
    pub(crate) fn uses(&self) -> [Option<Use<'_>>; 2] {
        let object = self.object.as_ref();
        let object = object.map(|kept| Use { memory: kept.borrow(), access: Access::Read });
        [Some(self.memory()), object]
    }
}
