//! Reading allocation logs. `docs/logs.md` has the format.

mod cells;
mod lines;
mod table;

use std::collections::HashMap;
use std::io::Read;

use self::table::{Action, Row, Table};
use crate::{Result, invalid};

/// A log from [`Logged`](crate::adaptors::Logged) or from RMM, with each free paired with its
/// allocation.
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
    /// The block's bytes. If that is 0 there is no block, and `slot` means nothing.
    pub size: usize,
    /// A number that no other live block has, below [`AllocationLog::slots`].
    pub slot: u32,
    /// Streams are numbered from 0, as they first appear.
    pub stream: u32,
    /// Its line in the log, from 1.
    pub line: u32,
    /// Whether it is the free.
    pub is_free: bool,
}

/// What is needed only while reading. The keys come from a file, so the hasher is std's.
#[derive(Default)]
struct Pairing {
    /// The allocation of each live block, by address.
    live: HashMap<u64, Operation>,
    live_bytes: usize,
    vacant: Vec<u32>,
    streams: HashMap<u64, u32>,
}

impl AllocationLog {
    /// Reads a log, also as a spreadsheet or Windows would have saved it. Blocks until `source`
    /// ends.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io), or [`InvalidArgument`](crate::ErrorKind::InvalidArgument) with
    /// the line and the cause if a row is bad, does not go with the rows before, or is over 64 KiB.
    pub fn read(source: impl Read) -> Result<Self> {
        let (mut table, title) = Table::open(source)?;
        let (mut log, mut pairing) = (Self { title, ..Self::default() }, Pairing::default());
        while let Some(row) = table.next_row()? {
            log.add(&mut pairing, row).map_err(|cause| bad_line(row.line, &cause))?;
        }
        log.streams = pairing.streams.len();
        Ok(log)
    }

    /// The first text above its header, if it has any.
    pub fn title(&self) -> Option<&str> {
        self.title.as_deref()
    }

    /// Its allocations and frees, in order. Some blocks may never be freed.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// The most blocks that were live at once.
    pub fn slots(&self) -> usize {
        self.slots as usize
    }

    /// How many streams its operations name.
    pub fn streams(&self) -> usize {
        self.streams
    }

    /// How many allocations it says failed. They are not among the operations.
    pub fn failures(&self) -> usize {
        self.failures
    }

    /// The most bytes that were live at once.
    pub fn peak_live_bytes(&self) -> usize {
        self.peak_live_bytes
    }

    fn add(&mut self, pairing: &mut Pairing, row: Row) -> Result<(), String> {
        let Row { line, action, address, size, stream } = row;
        let slot = match action {
            Action::Failure => {
                self.failures += 1;
                return Ok(());
            }
            _ if size == 0 && !pairing.live.contains_key(&address) => 0,
            Action::Allocate if size == 0 => 0,
            Action::Allocate => pairing.vacant.pop().unwrap_or_else(|| {
                self.slots += 1;
                self.slots - 1
            }),
            Action::Free => pairing.free(address, size)?,
        };
        let next = pairing.streams.len() as u32;
        let stream = *pairing.streams.entry(stream).or_insert(next);
        let operation = Operation { size, slot, stream, line, is_free: action == Action::Free };
        if size > 0 && !operation.is_free {
            pairing.allocate(address, operation)?;
            self.peak_live_bytes = self.peak_live_bytes.max(pairing.live_bytes);
        }
        self.operations.push(operation);
        Ok(())
    }
}

impl Pairing {
    fn allocate(&mut self, address: u64, operation: Operation) -> Result<(), String> {
        if let Some(Operation { line, .. }) = self.live.insert(address, operation) {
            return Err(format!("{address:#x} is allocated, but is still live from line {line}"));
        }
        let live = self.live_bytes.checked_add(operation.size);
        self.live_bytes = live.ok_or("more bytes are live than there are addresses")?;
        Ok(())
    }

    fn free(&mut self, address: u64, size: usize) -> Result<u32, String> {
        let unknown = || {
            format!(
                "{address:#x} is freed, but is not live; the log must start before its allocation"
            )
        };
        let Operation { size: allocated, slot, line, .. } =
            self.live.remove(&address).ok_or_else(unknown)?;
        if size != allocated {
            return Err(format!(
                "{address:#x} is freed as {size} bytes, but line {line} allocated {allocated}"
            ));
        }
        self.live_bytes -= size;
        self.vacant.push(slot);
        Ok(slot)
    }
}

fn bad_line(line: u32, cause: &str) -> crate::Error {
    invalid(format!("line {line}: {cause}"))
}
