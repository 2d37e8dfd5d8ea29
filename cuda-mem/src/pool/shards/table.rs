//! A table that only grows, and that is read without a lock.

use std::ops::Index;

/// This many entries are stored inline, where finding one is a plain array access.
const INLINE_LEN: usize = 64;

pub(super) struct Table<T> {
    inline: [T; INLINE_LEN],
    rest: boxcar::Vec<T>,
}

impl<T: Default> Table<T> {
    pub(super) fn new() -> Self {
        Self { inline: std::array::from_fn(|_| T::default()), rest: boxcar::Vec::new() }
    }

    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> Option<&T> {
        self.inline.get(index).or_else(|| self.get_from_rest(index))
    }

    #[inline(never)]
    fn get_from_rest(&self, index: usize) -> Option<&T> {
        self.rest.get(index - INLINE_LEN)
    }

    /// Returns the entry at `index`, after adding default entries up to it if there are too few.
    pub(super) fn get_or_grow(&self, index: usize) -> &T {
        for _ in INLINE_LEN + self.rest.count()..=index {
            self.rest.push(T::default());
        }
        &self[index]
    }
}

impl<T: Default> Index<usize> for Table<T> {
    type Output = T;
    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        self.get(index).expect("the table has grown to this index")
    }
}
