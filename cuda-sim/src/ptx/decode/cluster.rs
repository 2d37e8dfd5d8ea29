//! Decodes the instructions that address other blocks of a cluster.

use super::statement::{Decoded, Statement};

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    Err(statement.unsupported())
}
