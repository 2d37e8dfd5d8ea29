//! Objects by their handles.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use crate::ReportKind;
use crate::report::{Failure, INVALID_HANDLE, Status};

/// What the driver's handles are, whatever their C types. It is no address.
pub(crate) type Handle = usize;

const STEP: usize = 16;

pub(crate) struct Table<T> {
    kind: &'static str,
    entries: BTreeMap<Handle, T>,
    /// All the handles that it has given out.
    issued: std::ops::Range<Handle>,
    /// Those that may be given out again.
    spare: Option<Vec<Handle>>,
}

impl<T> Table<T> {
    /// No two tables with different `number`s share a handle.
    pub(super) fn new(kind: &'static str, number: usize, recycles: bool) -> Self {
        let first = number << 40;
        Self {
            kind,
            entries: BTreeMap::new(),
            issued: first..first,
            spare: recycles.then(Vec::new),
        }
    }

    /// Adds what `make` makes of its handle.
    pub(crate) fn add_with(&mut self, make: impl FnOnce(Handle) -> T) -> Handle {
        let handle = self.spare.as_mut().and_then(Vec::pop).unwrap_or_else(|| {
            self.issued.end += STEP;
            self.issued.end - STEP
        });
        self.entries.insert(handle, make(handle));
        handle
    }

    pub(crate) fn add(&mut self, entry: T) -> Handle {
        self.add_with(|_| entry)
    }

    pub(crate) fn get(&mut self, handle: Handle) -> Status<&mut T> {
        let (kind, was_live) = (self.kind, self.issued.contains(&handle));
        self.entries.get_mut(&handle).ok_or_else(|| {
            let message = match was_live {
                true => format!("is given the {kind} {handle:#x}, which was destroyed"),
                false => format!("is given {handle:#x}, which is no {kind}"),
            };
            Failure::new(INVALID_HANDLE, ReportKind::DeadHandle, message)
        })
    }

    pub(crate) fn find(&self, handle: Handle) -> Option<&T> {
        self.entries.get(&handle)
    }

    pub(crate) fn remove(&mut self, handle: Handle) -> Status<T> {
        self.get(handle)?;
        self.spare.iter_mut().for_each(|spare| spare.push(handle));
        Ok(self.entries.remove(&handle).expect("it was just found"))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Handle, &T)> {
        self.entries.iter().map(|(&handle, entry)| (handle, entry))
    }

    pub(crate) fn handles(&self, is_wanted: impl Fn(&T) -> bool) -> Vec<Handle> {
        self.iter().filter(|(_, entry)| is_wanted(entry)).map(|(handle, _)| handle).collect()
    }

    pub(super) fn names(
        &self,
        is_wanted: impl Fn(Handle, &T) -> bool,
    ) -> impl Iterator<Item = String> {
        let wanted = self.iter().filter(move |(handle, entry)| is_wanted(*handle, entry));
        wanted.map(|(handle, _)| format!("the {} {handle:#x}", self.kind))
    }
}

/// For handles that have been checked under the same lock.
impl<T> Index<Handle> for Table<T> {
    type Output = T;
    fn index(&self, handle: Handle) -> &T {
        &self.entries[&handle]
    }
}

impl<T> IndexMut<Handle> for Table<T> {
    fn index_mut(&mut self, handle: Handle) -> &mut T {
        self.entries.get_mut(&handle).expect("the handle has been checked")
    }
}
