//! Resolves generic addresses to their bytes in global, shared, local or parameter memory, and
//! checks alignment and bounds. Every access of a kernel goes through [`Spaces::bytes`].
//!
//! The lanes of a warp mostly access neighbouring bytes or the same ones, so an access is split
//! into *runs* of such lanes, each of which is resolved and checked only once.

use std::ops::Range;

use super::bytes::{WarpBytes, equal_words, overwrite, repeat};
use super::context::Context;
use super::warp::{LaneFault, Path, Warp};
use crate::ptx::access::Access;
use crate::ptx::compound::LaneMemory;
use crate::ptx::error::Cause;
use crate::ptx::program::{Lanes, WARP_SIZE, window};
use crate::ptx::races::{Kind, LINE_SIZE};

/// The memory that one instruction of one warp can access.
pub(super) struct Spaces<'a, 'b> {
    pub(super) context: &'a mut Context<'b>,
    /// The number of the warp in its block.
    pub(super) warp: usize,
    /// The index of the instruction.
    pub(super) pc: usize,
    /// Each lane's local memory.
    local: &'a mut [Vec<u8>],
    /// The end of the innermost frame. Local memory after that is out of bounds.
    local_bytes: usize,
    /// Whether any read has found [marked](super::marks) bytes.
    pub(super) has_read_marks: bool,
    /// The mask of the 4-byte words in its line that the latest write is known not to have changed.
    pub(super) unchanged_words: u64,
}

/// Consecutive lanes that access consecutive bytes, or all the same bytes, within one line.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// The first of the lanes.
    pub(super) lane: usize,
    pub(super) count: usize,
    /// The address of the first lane's access.
    pub(super) address: u64,
    /// The size of each lane's access, which is a power of two.
    pub(super) size: usize,
    /// The distance between the lanes' addresses: 0 or `size`.
    pub(super) stride: usize,
}

impl Run {
    pub(super) fn single(lane: usize, address: u64, size: usize) -> Self {
        Self { lane, count: 1, address, size, stride: 0 }
    }

    /// Returns the longest run that starts with the first of `lanes`.
    #[inline]
    fn first(lanes: u32, addresses: &Lanes, size: usize) -> Self {
        let lane = lanes.trailing_zeros() as usize;
        let address = addresses[lane];
        let mut max_count = (lanes >> lane).trailing_ones() as usize;
        // Each lane has local memory of its own.
        if max_count == 1 || window::split(address).0 == window::LOCAL {
            return Self::single(lane, address, size);
        }
        let stride = addresses[lane + 1].wrapping_sub(address) as usize;
        if stride == size {
            let room = LINE_SIZE - address as usize % LINE_SIZE;
            max_count = max_count.min(room >> size.trailing_zeros()).max(1);
        } else if stride != 0 {
            return Self::single(lane, address, size);
        }
        let pairs = addresses[lane..lane + max_count].windows(2);
        let error = |pair: &[u64]| pair[1].wrapping_sub(pair[0]) ^ stride as u64;
        // The test of the whole range has no early exit, so it compiles to vector instructions.
        let count = match pairs.clone().fold(0, |errors, pair| errors | error(pair)) {
            0 => max_count,
            _ => 1 + pairs.take_while(|pair| error(pair) == 0).count(),
        };
        Self { lane, count, address, size, stride }
    }

    /// How many bytes the lanes access in all.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.size + self.stride * (self.count - 1)
    }

    /// The run of `count` lanes that starts `skipped` lanes into this one.
    #[inline]
    fn part(self, skipped: usize, count: usize) -> Self {
        let address = self.address + (skipped * self.stride) as u64;
        Self { lane: self.lane + skipped, count, address, ..self }
    }

    /// Where the lanes' values are in a [`WarpBytes`].
    #[inline]
    fn data_range(&self) -> Range<usize> {
        self.lane * self.size..(self.lane + self.count) * self.size
    }
}

impl Warp {
    /// Returns the memory for the instruction that `path` is at.
    #[inline]
    pub(super) fn spaces<'a, 'b>(
        &'a mut self,
        path: &Path,
        context: &'a mut Context<'b>,
    ) -> Spaces<'a, 'b> {
        if context.launch.attributes.is_programmatic {
            context.memory.set_early(self.is_early);
        }
        let frame_bytes = context.launch.program.functions[path.frame.function].frame_bytes;
        Spaces {
            local: &mut self.local,
            local_bytes: path.frame.first_byte + frame_bytes,
            ..Spaces::without_local_memory(context, self.number, path.pc)
        }
    }
}

impl<'a, 'b> Spaces<'a, 'b> {
    #[inline]
    pub(super) fn without_local_memory(
        context: &'a mut Context<'b>,
        warp: usize,
        pc: usize,
    ) -> Self {
        Self {
            context,
            warp,
            pc,
            local: &mut [],
            local_bytes: 0,
            has_read_marks: false,
            unchanged_words: 0,
        }
    }

    /// Reads `size` bytes for each of `lanes`.
    #[inline]
    pub(super) fn read_lanes(
        &mut self,
        lanes: u32,
        addresses: &Lanes,
        size: usize,
        access: Access,
        data: &mut WarpBytes,
    ) -> Result<(), LaneFault> {
        each_run(lanes, addresses, size, |run| {
            self.read_run(run, access, &mut data[run.data_range()])
        })
    }

    /// Writes `size` bytes for each of `lanes`.
    #[inline]
    pub(super) fn write_lanes(
        &mut self,
        lanes: u32,
        addresses: &Lanes,
        size: usize,
        access: Access,
        data: &WarpBytes,
    ) -> Result<(), LaneFault> {
        each_run(lanes, addresses, size, |run| self.write_run(run, access, &data[run.data_range()]))
    }

    #[inline]
    fn read_run(&mut self, run: Run, access: Access, data: &mut [u8]) -> Result<(), LaneFault> {
        let bytes = self.peek(run, access)?;
        if run.stride == 0 {
            repeat(data, bytes)
        } else {
            data.copy_from_slice(bytes)
        }
        if access.is_atomic() {
            self.observe(run);
            self.check(run, Kind::AtomicRead);
        } else {
            self.check(run, Kind::Read);
        }
        Ok(())
    }

    #[inline]
    fn write_run(&mut self, run: Run, access: Access, data: &[u8]) -> Result<(), LaneFault> {
        let has_checks = self.context.grid.has_checks;
        let bytes = self.bytes(run, access)?;
        if !has_checks && run.stride != 0 {
            bytes.copy_from_slice(data);
            return Ok(());
        }
        let is_wide = has_checks && run.size > 4 && bytes.len() == data.len();
        let unchanged_words = if is_wide { equal_words(bytes, data) } else { 0 };
        let changed = overwrite(bytes, data, run.size);
        self.unchanged_words = unchanged_words << (run.address as usize % LINE_SIZE / 4);
        let mut done = 0;
        while has_checks && done < run.count {
            let rest = changed >> done;
            let (kind, count) = match (rest & 1 == 1, access.is_atomic()) {
                (false, false) => (Some(Kind::Rewrite), rest.trailing_zeros()),
                (false, true) => (None, rest.trailing_zeros()),
                // Lanes that change the same bytes get a record each, so that their race is found.
                (true, false) if run.stride == 0 => (Some(Kind::Write), 1),
                (true, false) => (Some(Kind::Write), rest.trailing_ones()),
                (true, true) => (Some(Kind::AtomicWrite), rest.trailing_ones()),
            };
            let part = run.part(done, (count as usize).min(run.count - done));
            if let Some(kind) = kind {
                self.check(part, kind);
            }
            done += part.count;
        }
        self.unmark(run);
        if access.is_atomic() {
            self.publish(run);
        }
        Ok(())
    }

    /// Returns the bytes of `run` for reading, without looking for races between threads.
    #[inline]
    pub(super) fn peek(&mut self, run: Run, access: Access) -> Result<&[u8], LaneFault> {
        let (window, offset) = window::split(run.address);
        if window != window::PARAMETERS || access.writes() {
            return self.bytes(run, access).map(|bytes| &*bytes);
        }
        check_alignment(run)?;
        let parameters = &self.context.launch.parameters;
        let bytes = parameters.get(offset as usize..offset as usize + run.len());
        bytes.ok_or_else(|| out_of_range(run, access, "parameter", offset, parameters.len()))
    }

    /// Returns the bytes of `run`, without looking for races between threads.
    #[inline]
    pub(super) fn bytes(&mut self, run: Run, access: Access) -> Result<&mut [u8], LaneFault> {
        check_alignment(run)?;
        let undefined = |what| Err((run.lane, Cause::Undefined(what)));
        let (window, mut offset) = window::split(run.address);
        let (space, memory) = match window {
            window::SHARED => {
                let blocks = &mut self.context.cluster.blocks;
                let (mut rank, offset_in_block) = window::split_shared(offset);
                if rank < blocks.len() {
                    offset = offset_in_block as u64;
                } else {
                    rank = self.context.rank;
                }
                if rank != self.context.rank && blocks[rank].alive == 0 {
                    return undefined("accesses the shared memory of a block that has exited");
                }
                ("shared", &mut blocks[rank].memory[..])
            }
            window::LOCAL => ("local", &mut self.local[run.lane][..self.local_bytes]),
            window::WORKSPACE => ("workspace", &mut self.context.grid.workspace[..]),
            window::PARAMETERS => return undefined("writes to the kernel's parameters"),
            _ => {
                let bytes = self.context.memory.bytes(run.address, run.len(), access);
                let bytes = bytes.ok_or((run.lane, Cause::InvalidGlobalAccess))?;
                let bounds = &self.context.grid.bounds;
                let checked = bounds.check(self.pc, run.address, run.len(), access);
                return checked.map(|()| bytes).map_err(|cause| (run.lane, cause));
            }
        };
        let limit = memory.len();
        let bytes = memory.get_mut(offset as usize..offset as usize + run.len());
        bytes.ok_or_else(|| out_of_range(run, access, space, offset, limit))
    }
}

impl LaneMemory for Spaces<'_, '_> {
    fn read(&mut self, lane: usize, address: u64, bytes: &mut [u8]) -> Result<(), LaneFault> {
        self.read_run(Run::single(lane, address, bytes.len()), Access::Read, bytes)
    }

    fn write(&mut self, lane: usize, address: u64, bytes: &[u8]) -> Result<(), LaneFault> {
        self.write_run(Run::single(lane, address, bytes.len()), Access::Write, bytes)
    }
}

/// Splits an access into runs, and calls `access` with each. If a run fails, its lanes are tried
/// one at a time, so that the fault names the right one.
#[inline]
fn each_run(
    mut lanes: u32,
    addresses: &Lanes,
    size: usize,
    mut access: impl FnMut(Run) -> Result<(), LaneFault>,
) -> Result<(), LaneFault> {
    let mut has_failed = false;
    while lanes != 0 {
        let mut run = Run::first(lanes, addresses, size);
        if has_failed {
            run.count = 1;
        }
        match access(run) {
            Ok(()) => lanes &= !(u32::MAX >> (WARP_SIZE - run.count) << run.lane),
            Err(_) if run.count > 1 => has_failed = true,
            Err(fault) => return Err(fault),
        }
    }
    Ok(())
}

#[inline]
fn check_alignment(Run { lane, address, size, .. }: Run) -> Result<(), LaneFault> {
    let is_aligned = address & (size as u64 - 1) == 0;
    if is_aligned { Ok(()) } else { Err((lane, Cause::Misaligned { address, size })) }
}

#[cold]
fn out_of_range(
    run: Run,
    access: Access,
    space: &'static str,
    offset: u64,
    limit: usize,
) -> LaneFault {
    (run.lane, Cause::OutOfRange { space, offset, size: run.size, access, limit })
}
