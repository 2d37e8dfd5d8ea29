//! The address space that all devices and the host share.
//!
//! Addresses come from an arena that is inaccessible to the host except where host memory lies.
//! They have gaps between them, and come back only when the arena is used up, so a stray access
//! hits nothing.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use cuda_sys::driver::CUresult;

use super::backing::map;
use super::file::HostWindow;
use super::{Backing, Home, PAGE, Pool};
use crate::ReportKind;
use crate::ptx::{Access, POISON};
use crate::report::{Failure, INVALID_VALUE, OUT_OF_MEMORY, Status};
use crate::world::{Clock, Handle, Stamp};

const REMEMBERED_FREES: usize = 4096;
/// How much of new host memory is poisoned. It cannot wait for a first use, as device memory does.
const POISONED_HOST_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) enum Kind {
    Device,
    Global,
    Pinned,
    Registered,
    Managed(Steering),
    Pooled(Arc<Mutex<Pool>>),
    /// Pooled, and its free is queued.
    Returning,
    Virtual,
}

/// What the program has said about managed memory.
#[derive(Clone, Default)]
pub(crate) struct Steering {
    pub(crate) is_read_mostly: bool,
    pub(crate) preferred: Option<Home>,
    pub(crate) accessed_by: Vec<Home>,
    pub(crate) prefetched: Option<Home>,
}

pub(crate) struct Mapping {
    pub(crate) range: Range<u64>,
    pub(crate) kind: Kind,
    pub(crate) backing: Arc<Backing>,
    window: Option<HostWindow>,
    /// Whether the latest grant on it was the host's.
    pub(crate) was_last_granted_to_host: bool,
    /// Whether a network card could reach it.
    pub(crate) allows_rdma: bool,
    /// The context that it goes with, if any.
    pub(crate) context: Option<Handle>,
    /// A bit for each device.
    pub(crate) readers: u64,
    pub(crate) writers: u64,
    /// Its allocation in stream order, which every use must follow.
    pub(crate) birth: Option<Stamp>,
    /// The uses that no other use follows.
    pub(super) users: Vec<Stamp>,
}

impl Mapping {
    pub(crate) fn is_on_host(&self) -> bool {
        self.backing.is_on_host()
    }

    /// Lets the host reach it at its address, or keeps the host from that. It must be in a file.
    pub(crate) fn set_host_access(&mut self, is_granted: bool) -> Status {
        if !is_granted || self.window.is_none() {
            // SAFETY: memory in a file is only mapped in the arena, and the window goes with this.
            let open = || unsafe { self.backing.open_window(self.range.start) };
            self.window = is_granted.then(open).transpose()?;
        }
        Ok(())
    }

    /// For unmapping or freeing it at `clock`.
    pub(crate) fn check_unused(&self, clock: &Clock) -> Status {
        let Some(user) = self.users.iter().chain(&self.birth).find(|user| !clock.follows(user))
        else {
            return Ok(());
        };
        let message = format!("releases {self} with no order after {user}");
        Err(Failure::new(INVALID_VALUE, ReportKind::UnmapUnderPendingWork, message))
    }
}

impl std::fmt::Display for Mapping {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = match self.kind {
            Kind::Device => "device memory",
            Kind::Global => "a global",
            Kind::Pinned => "pinned memory",
            Kind::Registered => "registered memory",
            Kind::Managed(_) => "managed memory",
            Kind::Pooled(_) | Kind::Returning => "pooled memory",
            Kind::Virtual => "mapped memory",
        };
        write!(f, "the {} bytes of {kind} at {:#x}", self.backing.len, self.range.start)
    }
}

struct Freed {
    range: Range<u64>,
    what: String,
    by: &'static str,
    serial: u64,
}

pub(crate) struct Space {
    arena: Range<u64>,
    /// Where the search for room starts.
    next: u64,
    /// The parts of the arena that are taken: each start with its end, and whether the program
    /// reserved it.
    taken: BTreeMap<u64, (u64, bool)>,
    mappings: BTreeMap<u64, Mapping>,
    freed: VecDeque<Freed>,
}

impl Space {
    pub(crate) fn new() -> Self {
        let arena = (24..=45).rev().find_map(|power| {
            // SAFETY: the system picks the range.
            let first = unsafe { map(0, 1 << power, libc::PROT_NONE) }? as u64;
            Some(first..first + (1 << power))
        });
        let arena = arena.unwrap_or_default();
        Self { next: arena.start, arena, taken: [].into(), mappings: [].into(), freed: [].into() }
    }

    /// Takes a range of the arena. `align` is a power of two.
    pub(crate) fn take(&mut self, len: usize, align: u64, is_reservation: bool) -> Status<u64> {
        let find = |mut from: u64| loop {
            let start = (from + PAGE).checked_next_multiple_of(align.max(PAGE))?;
            let end = start.checked_add(len as u64).filter(|&end| end <= self.arena.end)?;
            match self.taken.range(..end + PAGE).next_back() {
                Some((_, &(other_end, _))) if other_end + PAGE > start => from = other_end,
                _ => return Some(start..end),
            }
        };
        let range = find(self.next).or_else(|| find(self.arena.start)).ok_or(OUT_OF_MEMORY)?;
        self.next = range.end;
        self.taken.insert(range.start, (range.end, is_reservation));
        Ok(range.start)
    }

    /// The reservation that holds `address`.
    pub(crate) fn reservation(&self, address: u64) -> Option<Range<u64>> {
        let (&start, &(end, is_reservation)) = self.taken.range(..=address).next_back()?;
        (is_reservation && address < end).then_some(start..end)
    }

    pub(crate) fn release_reservation(&mut self, start: u64) {
        self.taken.remove(&start);
    }

    /// Maps `backing` at a vacant `address`, for `devices` to read and write.
    pub(crate) fn map(
        &mut self,
        address: u64,
        backing: Arc<Backing>,
        kind: Kind,
        context: Option<Handle>,
        devices: u64,
    ) -> u64 {
        let range = address..address + backing.len as u64;
        let (readers, writers) = (devices, devices);
        let mapping = Mapping {
            range,
            allows_rdma: matches!(kind, Kind::Device),
            kind,
            backing,
            window: None,
            was_last_granted_to_host: false,
            context,
            readers,
            writers,
            birth: None,
            users: vec![],
        };
        self.mappings.insert(address, mapping);
        address
    }

    /// Maps memory at a new address, for `devices`.
    pub(crate) fn add(
        &mut self,
        backing: Arc<Backing>,
        kind: Kind,
        context: Option<Handle>,
        devices: u64,
    ) -> Status<u64> {
        let address = self.take(backing.len, 1, false)?;
        Ok(self.map(address, backing, kind, context, devices))
    }

    /// Allocates memory that the host and every device reach at one address.
    pub(crate) fn add_for_host(&mut self, len: usize, kind: Kind, context: Handle) -> Status<u64> {
        let address = self.take(len, 1, false)?;
        // SAFETY: the range was just taken, and `remove` drops the backing as it gives that back.
        let backing = unsafe { Backing::in_place(address, len) }
            .inspect_err(|_| _ = self.taken.remove(&address))?;
        if !matches!(kind, Kind::Global) {
            backing.initialise(&vec![POISON; len.min(POISONED_HOST_BYTES)]);
        }
        Ok(self.map(address, backing, kind, Some(context), u64::MAX))
    }

    pub(crate) fn initialise(&mut self, address: u64, bytes: &[u8]) {
        self.mappings[&address].backing.initialise(bytes);
    }

    /// Removes the mapping that starts at `address`. The caller drops it before taking more room.
    /// Work that was queued before `serial` and uses it later was pending when it went.
    pub(crate) fn remove(
        &mut self,
        address: u64,
        by: &'static str,
        serial: u64,
    ) -> Option<Mapping> {
        let mapping = self.mappings.remove(&address)?;
        if !matches!(mapping.kind, Kind::Virtual) {
            self.taken.remove(&address);
        }
        self.freed.truncate(REMEMBERED_FREES - 1);
        self.freed.push_front(Freed {
            range: mapping.range.clone(),
            what: mapping.to_string(),
            by,
            serial,
        });
        Some(mapping)
    }

    pub(crate) fn remove_all_of(&mut self, context: Handle, serial: u64) {
        let own = self.mappings.values().filter(|mapping| mapping.context == Some(context));
        for address in Vec::from_iter(own.map(|mapping| mapping.range.start)) {
            self.remove(address, "the end of its context", serial);
        }
    }

    pub(crate) fn find(&mut self, address: u64) -> Option<&mut Mapping> {
        let (_, mapping) = self.mappings.range_mut(..=address).next_back()?;
        (address < mapping.range.end).then_some(mapping)
    }

    /// The live allocations of `pool`.
    pub(crate) fn of_pool(
        &mut self,
        pool: &Arc<Mutex<Pool>>,
    ) -> impl Iterator<Item = &mut Mapping> {
        let is_own = |kind: &Kind| matches!(kind, Kind::Pooled(own) if Arc::ptr_eq(own, pool));
        self.mappings.values_mut().filter(move |mapping| is_own(&mapping.kind))
    }

    /// Whether no byte of `range` is mapped.
    pub(crate) fn is_vacant(&self, range: &Range<u64>) -> bool {
        self.mappings
            .range(..range.end)
            .next_back()
            .is_none_or(|(_, last)| last.range.end <= range.start)
    }

    /// Whether `address` is the program's own memory, which the driver knows nothing of.
    pub(crate) fn is_pageable(&mut self, address: u64) -> bool {
        address >= PAGE && !self.arena.contains(&address) && self.find(address).is_none()
    }

    /// The first of the mappings that hold all of a range, which a call is about to `access`.
    pub(crate) fn cover(&mut self, address: u64, len: usize, access: Access) -> Status<&Mapping> {
        let mut at = address;
        while at == address || at - address < len as u64 {
            let Some(mapping) = self.find(at) else {
                return Err(self.stray(
                    INVALID_VALUE,
                    &format!("{access} {len} bytes at {address:#x}"),
                    at,
                ));
            };
            at = mapping.range.end;
        }
        Ok(self.find(address).expect("it was just found"))
    }

    /// Says what is wrong with `address`, where nothing is mapped, after what was being `done`.
    pub(crate) fn stray(&self, code: CUresult, done: &str, address: u64) -> Failure {
        if let Some(Freed { what, by, .. }) =
            self.freed.iter().find(|freed| freed.range.contains(&address))
        {
            return Failure::new(
                code,
                ReportKind::UseAfterFree,
                format!("{done}, in {what}, released by {by}"),
            );
        }
        let before = self
            .mappings
            .range(..=address)
            .next_back()
            .filter(|(_, m)| address - m.range.end < PAGE);
        let after =
            self.mappings.range(address..).next().filter(|&(start, _)| start - address < PAGE);
        let place = match (before, after) {
            (Some((_, mapping)), _) => format!("which runs past the end of {mapping}"),
            (_, Some((_, mapping))) => format!("which is before the start of {mapping}"),
            _ => "where there is no memory that the driver knows".into(),
        };
        Failure::new(code, ReportKind::OutOfBounds, format!("{done}, {place}"))
    }

    /// What was at `address` when the host was at `serial`, and who has released it since.
    pub(super) fn released_since(&self, address: u64, serial: u64) -> Option<(&str, &str)> {
        let mut since = self.freed.iter().filter(|freed| freed.serial > serial);
        since.find(|freed| freed.range.contains(&address)).map(|freed| (&*freed.what, freed.by))
    }

    /// What the program has yet to free.
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        let mappings =
            self.mappings.values().filter(|m| !matches!(m.kind, Kind::Global | Kind::Returning));
        let reservations = self.taken.iter().filter(|(_, (_, is_reservation))| *is_reservation);
        let reservations = reservations.map(|(start, (end, _))| {
            format!("the reservation of {} bytes at {start:#x}", end - start)
        });
        mappings.map(|mapping| format!("the allocation of {mapping}")).chain(reservations)
    }
}
