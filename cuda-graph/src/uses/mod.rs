//! What graphs use: keeping it alive, finding the nodes that conflict over it, and ordering a
//! replay against other streams' work on it.

mod conflicts;
mod outputs;
mod replay;
mod set;

pub(crate) use conflicts::{
    AccessIndex, find_conflicts, find_conflicts_in_stream, sort_latest_first,
};
pub(crate) use outputs::{AllocatedBuffer, InitialWrite, Outputs};
pub(crate) use replay::ReplayedUses;
pub(crate) use set::{Uses, check_use};
