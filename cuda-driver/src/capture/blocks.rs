//! What an arena needs to know of a capture, to give the same bytes to one buffer after another.
//!
//! A block that is placed during a capture is ordered by itself there, and is not kept by the
//! graph. Everywhere else the arena's memory stands for it.

use std::any::Any;
use std::sync::Arc;

use super::record::Memory;
use super::with_record;
use crate::memory::Allocation;
use crate::ordering::Access;
use crate::{DeviceSlice, Result, Stream};

/// What the [owner](crate::ext::Owner::placed) of a block has to show.
pub struct Placed {
    pub(crate) whole: Allocation,
    /// Where it was placed.
    pub birth: Birth,
}

/// Names a block among those of all captures.
#[derive(Clone, Copy)]
pub struct Birth {
    pub(super) capture: u64,
    pub(super) memory: usize,
}

/// What the capture of `stream` began with.
pub fn arena_of(stream: &Stream) -> Result<Arc<dyn Any + Send + Sync>> {
    with_record(stream, |record, _| Ok(record.arena.clone()))
}

/// Notes a new block of `whole`, the arena's memory, whose uses must follow these operations.
pub fn place(stream: &Stream, whole: &DeviceSlice<u8>, inherited: Vec<usize>) -> Result<Placed> {
    with_record(stream, |record, _| {
        let (seen, whole) = (&mut record.seen, whole.used(Access::Write).memory);
        seen.arena_memory.get_or_insert_with(|| whole.retain());
        seen.has_blocks = true;
        seen.memories.push(Memory { inherited, ..Memory::default() });
        let birth = Birth { capture: record.id, memory: seen.memories.len() - 1 };
        Ok(Placed { whole: whole.retain(), birth })
    })
}

/// The operations that the next owner of a dropped block has to follow. None while it can have no
/// other, since a loop that is being captured will read it again in its next round.
pub fn users_of(stream: &Stream, birth: Birth) -> Result<Option<Vec<usize>>> {
    with_record(stream, |record, _| {
        if birth.capture != record.id || (record.members.len() == 1 && record.marks.is_empty()) {
            return Ok(Some(Vec::new()));
        }
        let users = record.conflicts(birth.memory, Access::Write);
        let loops = record
            .scopes
            .iter()
            .filter(|scope| scope.is_loop && birth.memory < scope.older_memories);
        let is_needed = loops
            .filter_map(|scope| scope.parent)
            .any(|(_, start)| users.iter().any(|&user| user > start));
        Ok((!is_needed).then_some(users))
    })
}

/// Whether the next work on `stream` follows all of `operations` anyway.
pub fn follows(stream: &Stream, operations: &[usize]) -> Result<bool> {
    with_record(stream, |record, member| {
        Ok(operations.iter().all(|&operation| record.follows(member, operation)))
    })
}
