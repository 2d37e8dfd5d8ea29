//! Decodes asynchronous copies.

use super::statement::{Decoded, Statement};

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    Err(statement.unsupported())
}
