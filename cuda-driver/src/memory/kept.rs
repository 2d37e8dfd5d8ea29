//! Things other than memory that are tracked like it, and dropped once their work has finished.

use super::allocation::{Allocation, ExternalEffect, Owner};
use super::kind::MemoryKind;
use super::uses::OwnedUse;
use crate::device::Device;
use crate::ordering::{Access, Pending};
use crate::reclaim::{self, FreedBytes};

struct Kept {
    thing: Option<Box<dyn Send + Sync>>,
    kind: MemoryKind,
    effect: Option<ExternalEffect>,
}

/// An allocation that keeps `thing`, which belongs to the device `home`, or else serves all devices.
/// Dropping the allocation does not block.
pub(crate) fn keep(home: Option<&Device>, thing: impl Send + Sync + 'static) -> Allocation {
    let kind = if home.is_some() { MemoryKind::Device } else { MemoryKind::Pinned };
    let owner = Kept { thing: Some(Box::new(thing)), kind, effect: None };
    Allocation::new(home.cloned(), Pending::default(), owner)
}

/// The use of a graph node that has `effect`. It keeps `thing` until the graph's work has finished.
pub(crate) fn keep_for_node(thing: impl Send + Sync + 'static, effect: ExternalEffect) -> OwnedUse {
    let owner =
        Kept { thing: Some(Box::new(thing)), kind: MemoryKind::Pinned, effect: Some(effect) };
    OwnedUse { memory: Allocation::new(None, Pending::default(), owner), access: Access::Read }
}

impl Owner for Kept {
    fn release(&mut self, pending: Pending) {
        reclaim::drop_after(pending, FreedBytes::default(), self.thing.take());
    }

    fn kind(&self) -> MemoryKind {
        self.kind
    }

    fn external_effect(&self) -> Option<ExternalEffect> {
        self.effect
    }
}
