//! The model: a copy on the CPU of the bytes that each container must hold.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

/// Identifies a container. No later container gets the same number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Id(usize);

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}

/// A range of bytes in a container.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) id: Id,
    pub(crate) start: usize,
    pub(crate) len: usize,
}

impl Span {
    pub(crate) fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// Returns the span of the first `len` bytes.
    pub(crate) fn first(self, len: usize) -> Self {
        assert!(len <= self.len);
        Self { len, ..self }
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}[{:?}]", self.id, self.range())
    }
}

struct Contents {
    /// This never shrinks, because a graph keeps using bytes that were truncated after its capture.
    bytes: Vec<u8>,
    len: usize,
}

#[derive(Default)]
pub(crate) struct Model {
    /// Includes containers that have been dropped, for as long as a graph uses their memory.
    contents: HashMap<Id, Contents>,
    next_id: usize,
    /// How many times host callbacks must have been called once all queued work has run.
    pub(crate) callbacks: u64,
}

impl Model {
    /// Returns the ID that the next container will get.
    pub(crate) fn next_id(&self) -> Id {
        Id(self.next_id)
    }

    pub(crate) fn add(&mut self, bytes: Vec<u8>) -> Id {
        let id = self.next_id();
        self.next_id += 1;
        self.contents.insert(id, Contents { len: bytes.len(), bytes });
        id
    }

    pub(crate) fn retain(&mut self, is_needed: impl Fn(Id) -> bool) {
        self.contents.retain(|&id, _| is_needed(id));
    }

    /// Returns the span that covers all of a container.
    pub(crate) fn whole(&self, id: Id) -> Span {
        Span { id, start: 0, len: self.contents[&id].len }
    }

    pub(crate) fn get(&self, span: Span) -> &[u8] {
        &self.contents[&span.id].bytes[span.range()]
    }

    pub(crate) fn get_mut(&mut self, span: Span) -> &mut [u8] {
        &mut self.contents_mut(span.id).bytes[span.range()]
    }

    pub(crate) fn set(&mut self, span: Span, bytes: &[u8]) {
        self.get_mut(span).copy_from_slice(bytes);
    }

    /// Sets a container's length. The caller must then set any bytes that it has gained.
    pub(crate) fn set_len(&mut self, id: Id, len: usize) {
        let contents = self.contents_mut(id);
        let missing = len.saturating_sub(contents.bytes.len());
        contents.bytes.extend_from_slice(&vec![0; missing]);
        contents.len = len;
    }

    fn contents_mut(&mut self, id: Id) -> &mut Contents {
        self.contents.get_mut(&id).expect("the model keeps every container that is in use")
    }
}
