//! Placement: which addresses are live and which are free. Nothing here involves CUDA.
//!
//! The pool's memory is divided among [`Heap`]s. A heap places blocks by exact best fit and merges
//! them when they are freed, without looking at any other heap. The [`HeapDirectory`] knows where
//! heaps touch, moves ranges between them, and finds free memory that lies across several.
//!
//! - A *node* is a heap's record of one range of addresses.
//! - A *pending free* is a block that has been freed but that its heap may not reuse yet.
//! - A node is *spare* if it is free or a pending free.
//! - A *run* is a maximal sequence of adjacent spare nodes, in whichever heaps they are. It never
//!   crosses the start or end of a slab.
//! - An *epoch* is a number that says when memory was last used. A higher one is later, and 0 means
//!   that no work can touch the memory.

mod best_fit;
mod bins;
mod directory;
mod node;
mod run_index;
mod runs;
mod sorted_set;

pub(crate) use best_fit::Heap;
pub(crate) use directory::HeapDirectory;
pub(crate) use node::{Extent, GRANULE, Node, NodeId, Range, Side, State, Tag};
