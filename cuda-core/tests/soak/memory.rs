//! A set of containers beside their model, and the choice of views in them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cuda_core::{MemoryKind, Result, Stream, View, ViewMut};

use crate::container::{Container, Filled, Limits};
use crate::dice::{Dice, MAX_SIZE, MIB};
use crate::failure::{Outcome, compare, ensure};
use crate::model::{Id, Model, Span};

/// Two mappings can meet at any multiple of this.
const MAPPING_GRANULE: usize = 2 * MIB;

pub(crate) struct Slot {
    pub(crate) id: Id,
    pub(crate) container: Container,
    pub(crate) limits: Limits,
    /// Its address after the last operation, which shows when it has moved.
    pub(crate) address: u64,
}

impl Slot {
    pub(crate) fn is_pageable(&self) -> bool {
        self.container.kind() == MemoryKind::Pageable
    }
}

/// Which containers an operation can use.
pub(crate) type Filter = fn(&Slot) -> bool;
pub(crate) const ANY: Filter = |_| true;
/// What kernels and graphs can use.
pub(crate) const REACHABLE: Filter = |slot| !slot.is_pageable();

#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) slots: Vec<Slot>,
    pub(crate) model: Model,
    /// The containers that have been split or split off, and have not moved since. Two of them may
    /// be one allocation. When one moves, the library then refuses older graphs that use the other.
    pub(crate) parts: Vec<Id>,
    /// How many times host callbacks have been called. Each callback holds a reference.
    pub(crate) callbacks: Arc<AtomicU64>,
}

impl Memory {
    /// Gives a container its model. The caller puts the slot in its place.
    pub(crate) fn adopt(&mut self, Filled { container, bytes, limits }: Filled) -> Slot {
        Slot { id: self.model.add(bytes), address: container.address(), container, limits }
    }

    fn position(&self, id: Id) -> usize {
        self.slots.iter().position(|slot| slot.id == id).expect("the container is live")
    }

    pub(crate) fn slot(&self, id: Id) -> &Slot {
        &self.slots[self.position(id)]
    }

    pub(crate) fn container(&mut self, id: Id) -> &mut Container {
        let position = self.position(id);
        &mut self.slots[position].container
    }

    pub(crate) fn view(&self, span: Span) -> Result<View<'_, u8>> {
        self.slot(span.id).container.slice(span.range())
    }

    pub(crate) fn view_mut(&mut self, span: Span) -> Result<ViewMut<'_, u8>> {
        self.container(span.id).slice_mut(span.range())
    }

    /// Two different containers.
    pub(crate) fn two(&mut self, first: Id, second: Id) -> [&mut Container; 2] {
        let positions = [first, second].map(|id| self.position(id));
        let slots = self.slots.get_disjoint_mut(positions).expect("the containers differ");
        slots.map(|slot| &mut slot.container)
    }

    /// Views of two spans that do not overlap.
    pub(crate) fn views(&mut self, to: Span, from: Span) -> Result<[ViewMut<'_, u8>; 2]> {
        if to.id != from.id {
            let [target, source] = self.two(to.id, from.id);
            return Ok([target.slice_mut(to.range())?, source.slice_mut(from.range())?]);
        }
        let (low, high) = self.container(to.id).split_at_mut(to.start.max(from.start))?;
        Ok(if to.start < from.start {
            [low.into_slice(to.range())?, high.into_slice(..from.len)?]
        } else {
            [high.into_slice(..to.len)?, low.into_slice(from.range())?]
        })
    }

    pub(crate) fn choose(&self, dice: &mut Dice, filter: impl Fn(&Slot) -> bool) -> Option<Id> {
        let ids = Vec::from_iter(self.slots.iter().filter(|slot| filter(slot)).map(|slot| slot.id));
        (!ids.is_empty()).then(|| dice.pick(&ids))
    }

    /// A span of at least one byte and at most `max_len`. Some container must pass `filter`.
    pub(crate) fn choose_span(&self, dice: &mut Dice, filter: Filter, max_len: usize) -> Span {
        let id = self.choose(dice, filter).expect("some containers are never pageable");
        self.choose_span_in(dice, id, max_len)
    }

    pub(crate) fn choose_span_in(&self, dice: &mut Dice, id: Id, max_len: usize) -> Span {
        let max_len = max_len.min(self.model.whole(id).len);
        let len = if dice.one_in(8) { max_len } else { dice.size(max_len) };
        self.place(dice, id, len)
    }

    /// Two spans of one length that do not overlap: a target and a source.
    pub(crate) fn choose_pair(&self, dice: &mut Dice, filter: Filter, max_len: usize) -> [Span; 2] {
        loop {
            let to = self.choose_span(dice, filter, max_len);
            let source = self.choose_span(dice, filter, MAX_SIZE).id;
            if source != to.id {
                let len = to.len.min(self.model.whole(source).len);
                return [self.place(dice, to.id, len), self.place(dice, source, len)];
            }
            if to.len >= 2 {
                let low = to.first(to.len / 2);
                let high = Span { start: to.start + to.len - low.len, ..low };
                return dice.pick(&[[low, high], [high, low]]);
            }
        }
    }

    /// Chooses where `len` bytes lie in a container. If there is an address in it at which two
    /// mappings may meet, they lie across that half of the time.
    pub(crate) fn place(&self, dice: &mut Dice, id: Id, len: usize) -> Span {
        let total = self.model.whole(id).len;
        let last_start = total - len;
        let address = self.slot(id).container.address() as usize;
        let first_boundary = MAPPING_GRANULE - address % MAPPING_GRANULE;
        let start = if len >= 2 && first_boundary < total && dice.one_in(2) {
            let boundaries = (total - first_boundary).div_ceil(MAPPING_GRANULE);
            let boundary = first_boundary + MAPPING_GRANULE * dice.within(..boundaries);
            boundary.saturating_sub(dice.within(1..len)).min(last_start)
        } else {
            let anywhere = dice.within(..=last_start);
            dice.pick(&[0, last_start, anywhere, anywhere, anywhere / 256 * 256])
        };
        Span { id, start, len }
    }

    /// Downloads `span`, and compares it with the model.
    #[track_caller]
    pub(crate) fn check(&self, stream: &Stream, span: Span) -> Outcome {
        compare(span, &self.view(span)?.to_vec(stream)?, self.model.get(span))
    }

    pub(crate) fn check_lengths(&self) -> Outcome {
        self.slots.iter().try_for_each(|slot| {
            let (found, expected) = (slot.container.len(), self.model.whole(slot.id).len);
            ensure(found == expected, || {
                format!("wrong length of {:?}: expected {expected}, found {found}", slot.id)
            })
        })
    }
}
