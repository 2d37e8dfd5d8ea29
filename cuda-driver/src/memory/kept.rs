//! Things other than memory that are tracked like it, and dropped once their work has finished.

use std::any::Any;

use super::{Allocation, Owner, Use};
use crate::reclaim::{Held, drop_after};
use crate::{Device, MemoryKind, Pending};

struct Kept {
    thing: Option<Box<dyn Send + Sync>>,
    kind: MemoryKind,
    is_for_node: bool,
}

struct IsForNode(bool);

/// Keeps `thing`, which belongs to `home` or else is for all devices. Dropping it does not block.
pub(crate) fn keep(home: Option<&Device>, thing: impl Send + Sync + 'static) -> Allocation {
    let kind = if home.is_some() { MemoryKind::Device } else { MemoryKind::Pinned };
    let owner = Kept { thing: Some(Box::new(thing)), kind, is_for_node: false };
    Allocation::new(home.cloned(), Pending::default(), owner)
}

/// As [`keep`], for a node that [reaches outside](Use::reaches_outside_its_graph) its graph.
pub(crate) fn keep_for_node(thing: impl Send + Sync + 'static) -> Allocation {
    let owner = Kept { thing: Some(Box::new(thing)), kind: MemoryKind::Pinned, is_for_node: true };
    Allocation::new(None, Pending::default(), owner)
}

impl Owner for Kept {
    fn release(&mut self, pending: Pending) {
        drop_after(pending, Held::default(), self.thing.take());
    }

    fn kind(&self) -> MemoryKind {
        self.kind
    }

    fn answer(&self, question: &mut dyn Any) {
        if let Some(IsForNode(is_for_node)) = question.downcast_mut() {
            *is_for_node = self.is_for_node;
        }
    }
}

impl Use<'_> {
    /// Whether it is of a callback, an event, or a stream's use of a signal. No conditional's body
    /// can have those.
    pub(crate) fn reaches_outside_its_graph(self) -> bool {
        let mut question = IsForNode(false);
        self.memory.owner().answer(&mut question);
        question.0
    }
}
