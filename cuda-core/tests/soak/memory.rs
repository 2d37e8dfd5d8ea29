//! A program's containers together with their model, and the random choice of spans in them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cuda_core::{MemoryKind, Result, Stream, View, ViewMut};

use crate::container::{Container, Limits, NewContainer};
use crate::failure::{Outcome, compare, ensure};
use crate::model::{Id, Model, Span};
use crate::random::{MAX_SIZE, MIB, Rng};

/// Two mappings can meet at any multiple of this.
const MAPPING_GRANULE: usize = 2 * MIB;

/// A live container, and what the program knows about it.
pub(crate) struct Slot {
    pub(crate) id: Id,
    pub(crate) container: Container,
    pub(crate) limits: Limits,
    /// The container's address after the last operation. A different address shows that it moved.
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
/// The containers that kernels and graphs can use.
pub(crate) const REACHABLE: Filter = |slot| !slot.is_pageable();

#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) slots: Vec<Slot>,
    pub(crate) model: Model,
    /// The containers that came from a split and have not moved since. Two of them may share an
    /// allocation. When one of the two moves, the library rejects older graphs that use the other.
    pub(crate) split_parts: Vec<Id>,
    /// How many times host callbacks have been called. Each callback holds a reference.
    pub(crate) callbacks: Arc<AtomicU64>,
}

impl Memory {
    /// Adds a container's bytes to the model, and returns a slot that the caller must store.
    pub(crate) fn adopt(
        &mut self,
        NewContainer { container, bytes, limits }: NewContainer,
    ) -> Slot {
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

    /// Borrows two different containers at once.
    pub(crate) fn two_containers(&mut self, first: Id, second: Id) -> [&mut Container; 2] {
        let positions = [first, second].map(|id| self.position(id));
        let slots = self.slots.get_disjoint_mut(positions).expect("the containers differ");
        slots.map(|slot| &mut slot.container)
    }

    /// Returns views of `to` and `from`, which must not overlap.
    pub(crate) fn views(&mut self, to: Span, from: Span) -> Result<[ViewMut<'_, u8>; 2]> {
        if to.id != from.id {
            let [target, source] = self.two_containers(to.id, from.id);
            return Ok([target.slice_mut(to.range())?, source.slice_mut(from.range())?]);
        }
        let (low, high) = self.container(to.id).split_at_mut(to.start.max(from.start))?;
        Ok(if to.start < from.start {
            [low.into_slice(to.range())?, high.into_slice(..from.len)?]
        } else {
            [high.into_slice(..to.len)?, low.into_slice(from.range())?]
        })
    }

    /// Chooses a container that passes `filter`, or returns `None` if there is none.
    pub(crate) fn choose(&self, rng: &mut Rng, filter: impl Fn(&Slot) -> bool) -> Option<Id> {
        let ids = Vec::from_iter(self.slots.iter().filter(|slot| filter(slot)).map(|slot| slot.id));
        (!ids.is_empty()).then(|| rng.pick(&ids))
    }

    /// Chooses a span of 1 to `max_len` bytes in a container that passes `filter`, which must
    /// exist.
    pub(crate) fn choose_span(&self, rng: &mut Rng, filter: Filter, max_len: usize) -> Span {
        let id = self.choose(rng, filter).expect("some containers are never pageable");
        self.choose_span_in(rng, id, max_len)
    }

    pub(crate) fn choose_span_in(&self, rng: &mut Rng, id: Id, max_len: usize) -> Span {
        let max_len = max_len.min(self.model.whole(id).len);
        let len = if rng.one_in(8) { max_len } else { rng.size(max_len) };
        self.place(rng, id, len)
    }

    /// Chooses a target and a source, which have the same length and do not overlap.
    pub(crate) fn choose_pair(&self, rng: &mut Rng, filter: Filter, max_len: usize) -> [Span; 2] {
        loop {
            let to = self.choose_span(rng, filter, max_len);
            let source = self.choose_span(rng, filter, MAX_SIZE).id;
            if source != to.id {
                let len = to.len.min(self.model.whole(source).len);
                return [self.place(rng, to.id, len), self.place(rng, source, len)];
            }
            // Both are in one container, so they become the two halves of the span.
            if to.len >= 2 {
                let low = to.first(to.len / 2);
                let high = Span { start: to.start + to.len - low.len, ..low };
                return rng.pick(&[[low, high], [high, low]]);
            }
        }
    }

    /// Chooses where `len` bytes lie in a container. If the container has an address at which two
    /// mappings may meet, the span crosses such an address half of the time.
    pub(crate) fn place(&self, rng: &mut Rng, id: Id, len: usize) -> Span {
        let total = self.model.whole(id).len;
        let last_start = total - len;
        let address = self.slot(id).container.address() as usize;
        let first_boundary = MAPPING_GRANULE - address % MAPPING_GRANULE;
        let start = if len >= 2 && first_boundary < total && rng.one_in(2) {
            let boundaries = (total - first_boundary).div_ceil(MAPPING_GRANULE);
            let boundary = first_boundary + MAPPING_GRANULE * rng.in_range(..boundaries);
            boundary.saturating_sub(rng.in_range(1..len)).min(last_start)
        } else {
            let anywhere = rng.in_range(..=last_start);
            rng.pick(&[0, last_start, anywhere, anywhere, anywhere / 256 * 256])
        };
        Span { id, start, len }
    }

    /// Downloads `span`, and compares it with the model.
    #[track_caller]
    pub(crate) fn check(&self, stream: &Stream, span: Span) -> Outcome {
        compare(span, &self.view(span)?.to_vec(stream)?, self.model.get(span))
    }

    /// Compares each container's length with the model.
    pub(crate) fn check_lengths(&self) -> Outcome {
        for slot in &self.slots {
            let found = slot.container.len();
            let expected = self.model.whole(slot.id).len;
            ensure(found == expected, || {
                format!("wrong length of {:?}: expected {expected}, found {found}", slot.id)
            })?;
        }
        Ok(())
    }
}
