//! Handles, and the tables that map them to the driver's objects.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut, Range};

use crate::report::{Failure, INVALID_HANDLE, ReportKind, Status};

/// A handle of any of the driver's objects, whatever its C type. It is a number, not an address.
pub(crate) type Handle = usize;

/// The distance between consecutive handles, which makes them look like aligned pointers.
const HANDLE_STRIDE: usize = 16;

/// The live objects of one kind.
pub(crate) struct Table<T> {
    /// What the objects are called in reports.
    kind: &'static str,
    entries: BTreeMap<Handle, T>,
    /// The range of all handles that the table has given out.
    issued: Range<Handle>,
    /// The destroyed handles that may be given out again, or `None` if handles are never reused.
    reusable: Option<Vec<Handle>>,
}

impl<T> Table<T> {
    /// Makes an empty table. Tables with different `number`s never give out the same handle.
    pub(crate) fn new(kind: &'static str, number: usize, recycles: bool) -> Self {
        let first = number << 40;
        Self {
            kind,
            entries: BTreeMap::new(),
            issued: first..first,
            reusable: recycles.then(Vec::new),
        }
    }

    /// Adds the object that `make` builds from its new handle.
    pub(crate) fn add_with(&mut self, make: impl FnOnce(Handle) -> T) -> Handle {
        let handle = self.reusable.as_mut().and_then(Vec::pop).unwrap_or_else(|| {
            self.issued.end += HANDLE_STRIDE;
            self.issued.end - HANDLE_STRIDE
        });
        self.entries.insert(handle, make(handle));
        handle
    }

    pub(crate) fn add(&mut self, entry: T) -> Handle {
        self.add_with(|_| entry)
    }

    /// Looks up a handle that the program has given. An invalid handle is a failure with a report.
    pub(crate) fn get(&mut self, handle: Handle) -> Status<&mut T> {
        let kind = self.kind;
        self.entries.get_mut(&handle).ok_or_else(|| {
            let message = if self.issued.contains(&handle) {
                format!("is given the {kind} {handle:#x}, which was destroyed")
            } else {
                format!("is given {handle:#x}, which is not a valid {kind}")
            };
            Failure::new(INVALID_HANDLE, ReportKind::DeadHandle, message)
        })
    }

    /// Looks up a handle that is allowed to be invalid.
    pub(crate) fn find(&self, handle: Handle) -> Option<&T> {
        self.entries.get(&handle)
    }

    pub(crate) fn remove(&mut self, handle: Handle) -> Status<T> {
        self.get(handle)?;
        if let Some(reusable) = &mut self.reusable {
            reusable.push(handle);
        }
        Ok(self.entries.remove(&handle).expect("the handle has been checked"))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Handle, &T)> {
        self.entries.iter().map(|(&handle, entry)| (handle, entry))
    }

    pub(crate) fn handles(&self, is_wanted: impl Fn(&T) -> bool) -> Vec<Handle> {
        self.iter().filter(|(_, entry)| is_wanted(entry)).map(|(handle, _)| handle).collect()
    }

    /// Describes each wanted object, for reports of leaks.
    pub(crate) fn names(
        &self,
        is_wanted: impl Fn(Handle, &T) -> bool,
    ) -> impl Iterator<Item = String> {
        let wanted = self.iter().filter(move |(handle, entry)| is_wanted(*handle, entry));
        wanted.map(|(handle, _)| format!("the {} {handle:#x}", self.kind))
    }
}

/// Indexing is for handles that have been checked since the world was last locked. It panics on an
/// invalid handle.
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
