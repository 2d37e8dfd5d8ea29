//! Reading allocation logs. `docs/logs.md` describes the format.

mod cells;
mod lines;
mod table;

use std::collections::HashMap;
use std::io::Read;

use cuda_sys::Result;

use self::cells::Action;
use self::lines::line_error;
use self::table::{Row, Table};

/// A log of allocations that [`Logged`](crate::adaptors::Logged) or RMM wrote. Each free in it is
/// matched with its allocation.
///
/// ```
/// let text = "Thread,Time,Action,Pointer,Size,Stream
/// 7,10:00:00.000001,allocate,0x7f0000,512,0
/// 7,10:00:00.000002,free,0x7f0000,512,0";
/// let log = cuda_mem::AllocationLog::read(text.as_bytes())?;
/// assert_eq!((log.operations().len(), log.peak_live_bytes()), (2, 512));
/// # Ok::<(), cuda_mem::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct AllocationLog {
    title: Option<String>,
    operations: Vec<Operation>,
    slots: u32,
    streams: usize,
    failures: usize,
    peak_live_bytes: usize,
}

/// An allocation or a free in an [`AllocationLog`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operation {
    /// The block's size in bytes. If it is 0, there is no block and `slot` has no meaning.
    pub size: usize,
    /// Identifies the block among the live ones. It is less than [`AllocationLog::slots`], and is
    /// reused after the block has been freed.
    pub slot: u32,
    /// The stream's number. Streams are numbered from 0 in the order in which they first appear.
    pub stream: u32,
    /// The operation's line in the log, counted from 1.
    pub line: u32,
    /// True for a free, and false for an allocation.
    pub is_free: bool,
}

/// Builds a log from its rows, and matches frees with allocations. The keys of its maps come from a
/// file, so they use std's hasher, which resists collisions.
#[derive(Default)]
struct LogBuilder {
    log: AllocationLog,
    /// The allocation of each live block, by address.
    live: HashMap<u64, Operation>,
    live_bytes: usize,
    vacant_slots: Vec<u32>,
    /// The number of each stream, by its handle in the log.
    streams: HashMap<u64, u32>,
}

impl AllocationLog {
    /// Reads a log, which may also have been saved by a spreadsheet or on Windows. Blocks until
    /// `source` ends.
    ///
    /// # Errors
    ///
    /// - [`Io`](cuda_sys::ErrorKind::Io) if `source` cannot be read.
    /// - [`InvalidArgument`](cuda_sys::ErrorKind::InvalidArgument) if there is no header.
    /// - `InvalidArgument` if a row is malformed, contradicts an earlier row or is longer than
    ///   64 KiB. The message gives the row's line and the cause.
    pub fn read(source: impl Read) -> Result<Self> {
        let (mut table, title) = Table::open(source)?;
        let mut builder = LogBuilder::default();
        while let Some(row) = table.next_row()? {
            builder.add(row).map_err(|cause| line_error(row.line, &cause))?;
        }
        Ok(Self { title, streams: builder.streams.len(), ..builder.log })
    }

    /// Returns the first line of text above the log's header, if there is one.
    pub fn title(&self) -> Option<&str> {
        self.title.as_deref()
    }

    /// Returns the allocations and frees, in order. Some blocks may never be freed.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// Returns the largest number of blocks that were live at once.
    pub fn slots(&self) -> usize {
        self.slots as usize
    }

    /// Returns the number of different streams in the operations.
    pub fn streams(&self) -> usize {
        self.streams
    }

    /// Returns the number of failed allocations in the log. They are not among the operations.
    pub fn failures(&self) -> usize {
        self.failures
    }

    /// Returns the largest number of bytes that were live at once.
    pub fn peak_live_bytes(&self) -> usize {
        self.peak_live_bytes
    }
}

impl LogBuilder {
    /// Adds a row, or says how it contradicts the earlier rows.
    fn add(&mut self, Row { line, action, address, size, stream }: Row) -> Result<(), String> {
        if action == Action::Failure {
            self.log.failures += 1;
            return Ok(());
        }
        let next_stream = self.streams.len() as u32;
        let stream = *self.streams.entry(stream).or_insert(next_stream);
        let is_free = action == Action::Free;
        let mut operation = Operation { size, slot: 0, stream, line, is_free };
        // Empty blocks are not tracked. Freeing a live block as 0 bytes is an error all the same.
        if is_free && (size > 0 || self.live.contains_key(&address)) {
            operation.slot = self.free(address, size)?;
        } else if size > 0 {
            operation.slot = self.take_slot();
            self.allocate(address, operation)?;
        }
        self.log.operations.push(operation);
        Ok(())
    }

    fn take_slot(&mut self) -> u32 {
        self.vacant_slots.pop().unwrap_or_else(|| {
            self.log.slots += 1;
            self.log.slots - 1
        })
    }

    fn allocate(&mut self, address: u64, operation: Operation) -> Result<(), String> {
        if let Some(Operation { line, .. }) = self.live.insert(address, operation) {
            return Err(format!("{address:#x} is allocated, but is still live from line {line}"));
        }
        let live_bytes = self.live_bytes.checked_add(operation.size);
        self.live_bytes = live_bytes.ok_or("more bytes are live than there are addresses")?;
        self.log.peak_live_bytes = self.log.peak_live_bytes.max(self.live_bytes);
        Ok(())
    }

    /// Returns the slot that the block had.
    fn free(&mut self, address: u64, size: usize) -> Result<u32, String> {
        let Some(Operation { size: allocated, slot, line, .. }) = self.live.remove(&address) else {
            return Err(format!(
                "{address:#x} is freed, but is not live; the log must start before its allocation"
            ));
        };
        if size != allocated {
            return Err(format!(
                "{address:#x} is freed as {size} bytes, but line {line} allocated {allocated}"
            ));
        }
        self.live_bytes -= size;
        self.vacant_slots.push(slot);
        Ok(slot)
    }
}
