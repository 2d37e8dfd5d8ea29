//! Where blocks lie. There is no CUDA in here.
//!
//! The pool's memory is divided among [`Heap`]s, each of which places blocks by exact best fit and
//! merges them when they are freed, with no regard for the others. The [`Atlas`] knows where heaps
//! touch. It moves ranges between them, and finds *runs*: spare nodes that lie side by side.

mod atlas;
mod bins;
mod heap;
mod node;
mod runs;
mod sorted;

pub(crate) use atlas::Atlas;
pub(crate) use heap::Heap;
pub(crate) use node::{Node, Place, Side, State, Tag};
pub(crate) use sorted::Entry;

/// Every size is a positive multiple of this, and so every address is aligned to it.
pub(crate) const GRANULE: u64 = 512;

pub(crate) type Range = std::ops::Range<u64>;
