//! Which stream owns which free memory, and what work that memory still waits for.

use std::mem;

use cuda_driver::ext;

use super::heap::Heap;
use crate::Pending;

/// Freed bytes that other streams may still be using are left alone up to this many, or a quarter
/// of the pool if that is more. Beyond that, the pool makes a stream wait rather than grow.
const PARKED_FLOOR: u64 = 64 << 20;

/// Where a block lies: a shard, and a node of its heap.
#[derive(Clone, Copy)]
pub(super) struct Token(u32, u32);

impl Token {
    #[inline]
    pub(super) fn to_bits(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.1)
    }

    #[inline]
    pub(super) fn from_bits(bits: u64) -> Self {
        Self((bits >> 32) as u32, bits as u32)
    }
}

pub(super) struct Placed {
    pub(super) address: u64,
    pub(super) token: Token,
    pub(super) pending: Pending,
}

/// The slabs of one stream.
struct Shard {
    stream: u64,
    heap: Heap,
    /// All work that may touch the heap's free ranges. Usually that is on `stream` alone, which
    /// can then reuse them at once.
    pending: Pending,
}

/// A freed block that another stream used. It is kept out of the heap until that work has
/// finished, so that the owner does not have to wait for it.
struct Parked {
    token: Token,
    size: u64,
    pending: Pending,
}

#[derive(Default)]
pub(super) struct Shards {
    /// Tokens hold indices, so one with no slabs is reused and never removed.
    shards: Vec<Shard>,
    parked: Vec<Parked>,
    live_bytes: u64,
}

impl Shards {
    pub(super) fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    pub(super) fn held_bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.heap.size()).sum()
    }

    pub(super) fn held_by(&self, stream: u64) -> u64 {
        self.find(stream).map_or(0, |index| self.shards[index].heap.size())
    }

    /// Places a block in the stream's own free memory.
    #[inline]
    pub(super) fn allocate(&mut self, stream: u64, size: u64) -> Option<Placed> {
        self.place(self.find(stream)?, size)
    }

    /// Places a block in memory that other streams are done with. Makes a stream wait only if too
    /// much is parked.
    pub(super) fn allocate_idle(&mut self, stream: u64, size: u64) -> Option<Placed> {
        self.unpark(ext::poll);
        if let Some(placed) = self.allocate(stream, size) {
            return Some(placed);
        }
        let mut idle =
            self.shards.iter_mut().filter_map(|s| ext::poll(&mut s.pending).then_some(s));
        if let Some((address, slab_size)) = idle.find_map(|shard| shard.heap.take_slab(size)) {
            return Some(self.grow(stream, address, slab_size, size));
        }
        let parked: u64 = self.parked.iter().map(|parked| parked.size).sum();
        if parked > PARKED_FLOOR.max(self.held_bytes() / 4) {
            self.unpark(|_| true);
        }
        self.allocate(stream, size)
    }

    /// Places a block in any free memory, whatever it has to wait for.
    pub(super) fn allocate_any(&mut self, stream: u64, size: u64) -> Option<Placed> {
        self.unpark(|_| true);
        self.allocate(stream, size)
            .or_else(|| (0..self.shards.len()).find_map(|index| self.place(index, size)))
    }

    /// Gives the stream a slab that no work touches, and places a block that the slab holds.
    pub(super) fn grow(&mut self, stream: u64, address: u64, slab_size: u64, size: u64) -> Placed {
        let index = self.find(stream).unwrap_or_else(|| {
            let shard = Shard { stream, heap: Heap::new(), pending: Pending::default() };
            let vacant = self.shards.iter().position(|shard| shard.heap.size() == 0);
            match vacant {
                Some(index) => self.shards[index] = shard,
                None => self.shards.push(shard),
            }
            vacant.unwrap_or(self.shards.len() - 1)
        });
        self.shards[index].heap.add_slab(address, slab_size);
        self.place(index, size).expect("the new slab holds it")
    }

    /// Frees a block. If it has to be parked, returns the work that it waits for.
    #[inline]
    pub(super) fn free(&mut self, token: Token, size: u64, pending: Pending) -> Option<Pending> {
        self.live_bytes -= size;
        if ext::is_only_on(&pending, self.shards[token.0 as usize].stream) {
            self.release(token, pending);
            return None;
        }
        self.parked.push(Parked { token, size, pending: pending.clone() });
        Some(pending)
    }

    /// Removes every wholly free slab. Returns their addresses, each with the work on it.
    pub(super) fn take_free_slabs(&mut self) -> Vec<(u64, Pending)> {
        self.unpark(|_| true);
        let mut slabs = Vec::new();
        for shard in &mut self.shards {
            while let Some((address, _)) = shard.heap.take_slab(0) {
                slabs.push((address, shard.pending.clone()));
            }
            if shard.heap.size() == 0 {
                shard.pending = Pending::default();
            }
        }
        slabs
    }

    #[inline]
    fn find(&self, stream: u64) -> Option<usize> {
        self.shards.iter().position(|shard| shard.stream == stream)
    }

    #[inline]
    fn place(&mut self, index: usize, size: u64) -> Option<Placed> {
        let shard = &mut self.shards[index];
        let (address, node) = shard.heap.allocate(size)?;
        if !ext::is_only_on(&shard.pending, shard.stream) {
            ext::poll(&mut shard.pending);
        }
        self.live_bytes += size;
        Some(Placed { address, token: Token(index as u32, node), pending: shard.pending.clone() })
    }

    #[inline]
    fn release(&mut self, token: Token, pending: Pending) {
        let shard = &mut self.shards[token.0 as usize];
        shard.pending.merge(pending);
        shard.heap.free(token.1);
    }

    fn unpark(&mut self, is_due: impl Fn(&mut Pending) -> bool) {
        for mut parked in mem::take(&mut self.parked) {
            if is_due(&mut parked.pending) {
                self.release(parked.token, parked.pending);
            } else {
                self.parked.push(parked);
            }
        }
    }
}
