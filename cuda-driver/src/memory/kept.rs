//! Objects other than memory that are tracked like memory, and dropped once the work that uses them
//! has finished.

use super::allocation::{Allocation, ExternalEffect, Owner};
use super::kind::MemoryKind;
use super::uses::OwnedUse;
use crate::device::Device;
use crate::ordering::{Access, Pending};
use crate::reclaim::{self, FreedBytes};

/// An owner that holds any value.
struct Kept {
    value: Option<Box<dyn Send + Sync>>,
    kind: MemoryKind,
    effect: Option<ExternalEffect>,
}

/// Returns an allocation that keeps `value` alive. Only kernels on `home` can use it, or those on
/// any device if `home` is `None`. Dropping the allocation does not block.
pub fn keep(home: Option<&Device>, value: impl Send + Sync + 'static) -> Allocation {
    // Pinned memory is the kind that every device can reach.
    let kind = if home.is_some() { MemoryKind::Device } else { MemoryKind::Pinned };
    let owner = Kept { value: Some(Box::new(value)), kind, effect: None };
    Allocation::new(home.cloned(), Pending::default(), owner)
}

/// Returns a use for a graph node that has `effect`. The use keeps `value` alive until the graph is
/// gone and its work has finished.
pub(crate) fn keep_for_node(value: impl Send + Sync + 'static, effect: ExternalEffect) -> OwnedUse {
    let owner =
        Kept { value: Some(Box::new(value)), kind: MemoryKind::Pinned, effect: Some(effect) };
    OwnedUse { memory: Allocation::new(None, Pending::default(), owner), access: Access::Read }
}

impl Owner for Kept {
    fn release(&mut self, pending: Pending) {
        reclaim::drop_after(pending, FreedBytes::default(), self.value.take());
    }

    fn kind(&self) -> MemoryKind {
        self.kind
    }

    fn external_effect(&self) -> Option<ExternalEffect> {
        self.effect
    }
}
