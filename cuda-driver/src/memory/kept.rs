//! Things other than memory that are tracked like it, and dropped once their work has finished.

use std::any::Any;

use super::{Allocation, Owner, Use};
use crate::reclaim::{FreedBytes, drop_after};
use crate::{Device, MemoryKind, Pending};

struct Kept {
    thing: Option<Box<dyn Send + Sync>>,
    kind: MemoryKind,
    role: Option<Role>,
}

/// What a node does that reaches outside its graph.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    SignalWait,
    /// A callback, an event, or a write of a signal.
    Other,
}

/// Keeps `thing`, which belongs to `home` or else is for all devices. Dropping it does not block.
pub(crate) fn keep(home: Option<&Device>, thing: impl Send + Sync + 'static) -> Allocation {
    let kind = if home.is_some() { MemoryKind::Device } else { MemoryKind::Pinned };
    let owner = Kept { thing: Some(Box::new(thing)), kind, role: None };
    Allocation::new(home.cloned(), Pending::default(), owner)
}

/// As [`keep`], for a node that [reaches outside](Use::reaches_outside_its_graph) its graph.
pub(crate) fn keep_for_node(thing: impl Send + Sync + 'static, role: Role) -> Allocation {
    let owner = Kept { thing: Some(Box::new(thing)), kind: MemoryKind::Pinned, role: Some(role) };
    Allocation::new(None, Pending::default(), owner)
}

impl Owner for Kept {
    fn release(&mut self, pending: Pending) {
        drop_after(pending, FreedBytes::default(), self.thing.take());
    }

    fn kind(&self) -> MemoryKind {
        self.kind
    }

    fn answer(&self, question: &mut dyn Any) {
        if let Some(role) = question.downcast_mut::<Option<Role>>() {
            *role = self.role;
        }
    }
}

impl Use<'_> {
    /// Whether it is of a callback, an event, or a stream's use of a signal. No conditional's body
    /// can have those.
    pub(crate) fn reaches_outside_its_graph(self) -> bool {
        self.role().is_some()
    }

    pub(crate) fn is_of_signal_wait(self) -> bool {
        self.is_of_host_memory() && self.role() == Some(Role::SignalWait)
    }

    fn role(self) -> Option<Role> {
        let mut role = None;
        self.memory.owner().answer(&mut role);
        role
    }
}
