//! Executes loads and stores.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::bytes::{MAX_ACCESS_SIZE, WarpBytes, load, pack, unpack};
use super::context::Context;
use super::marks::Marks;
use super::spaces::Run;
use super::warp::{LaneFault, Path, Warp};
use crate::ptx::memory_operation::{Load, Store};
use crate::ptx::program::{Lanes, Source, WARP_SIZE, each_lane, window};

impl Warp {
    pub(super) fn load(
        &mut self,
        &Load { ref address, element, access, ref results }: &Load,
        lanes: u32,
        path: &mut Path,
        context: &mut Context,
    ) -> Result<(), LaneFault> {
        let size = element.size() * results.len();
        // Every warp starts by reading the kernel's parameters, which are the same for all lanes.
        if let (Source::Constant(base), &[register]) = (address.base, &results[..])
            && let address = base.wrapping_add(address.offset)
            && window::split(address).0 == window::PARAMETERS
        {
            let run = Run::single(lanes.trailing_zeros() as usize, address, size);
            let value = element.extend(load(self.spaces(path, context).peek(run, access)?));
            self.write(path.frame, register, lanes, &[value as u64; WARP_SIZE]);
            return Ok(());
        }

        let addresses = self.addresses(address, path, context);
        let mut data: WarpBytes = [0; WARP_SIZE * MAX_ACCESS_SIZE];
        let mut spaces = self.spaces(path, context);
        spaces.read_lanes(lanes, &addresses, size, access, &mut data)?;
        let has_read_marks = spaces.has_read_marks;
        for (index, &register) in results.iter().enumerate() {
            self.write(path.frame, register, lanes, &unpack(&data, size, element, index));
            if has_read_marks {
                let spaces = self.spaces(path, context);
                let mut marks = Marks::default();
                for lane in each_lane(lanes) {
                    let address = addresses[lane] + (index * element.size()) as u64;
                    marks[lane] = spaces.mark_at(lane, address, element.size());
                    marks[lane].difference = element.extend(marks[lane].difference) as u64;
                }
                self.marks.set(path.frame.first_register + register, lanes, |lane| marks[lane]);
            }
        }
        if access.is_atomic() {
            self.poll(lanes, &addresses, &data[..WARP_SIZE * size], path, *context.now);
        }
        Ok(())
    }

    /// Notes what an atomic read has found. If the warp's previous one was the same in every way,
    /// the path is probably spinning, so it pauses.
    pub(super) fn poll(
        &mut self,
        lanes: u32,
        addresses: &Lanes,
        found: &[u8],
        path: &mut Path,
        now: u64,
    ) {
        let poll = FxBuildHasher.hash_one((path.pc, lanes, addresses, found));
        if std::mem::replace(&mut self.latest_poll, poll) == poll {
            path.pause(now);
        }
    }

    pub(super) fn store(
        &mut self,
        &Store { ref address, element, access, release, ref values, .. }: &Store,
        lanes: u32,
        path: &Path,
        context: &mut Context,
    ) -> Result<(), LaneFault> {
        if let Some(scope) = release {
            context.fence(self.number, self.widen(lanes), scope);
        }
        let addresses = self.addresses(address, path, context);
        let size = element.size() * values.len();
        let mut data: WarpBytes = [0; WARP_SIZE * MAX_ACCESS_SIZE];
        for (index, &value) in values.iter().enumerate() {
            pack(&mut data, size, element, index, &self.read(value, path, context));
        }
        self.spaces(path, context).write_lanes(lanes, &addresses, size, access, &data)?;

        if self.marks.is_empty() {
            return Ok(());
        }
        if let Some(&marks) = self.marks_of(address.base, path) {
            self.spaces(path, context).check_addresses(lanes, &addresses, &marks);
        }
        for (index, &value) in values.iter().enumerate() {
            let Some(&marks) = self.marks_of(value, path) else { continue };
            // A vector that copies written and unwritten elements is how a struct with padding is
            // stored, so that is no mistake.
            let stored = self.read(value, path, context);
            let is_padding = |&lane: &usize| {
                let is_written = |&other: &Source| {
                    self.marks_of(other, path).is_none_or(|marks| marks[lane].difference == 0)
                };
                addresses[lane] < window::SHARED
                    && marks[lane].is_plain_copy(stored[lane])
                    && values.iter().any(is_written)
            };
            let padding: u32 = each_lane(lanes).filter(is_padding).map(|lane| 1 << lane).sum();
            let mut spaces = self.spaces(path, context);
            for lane in each_lane(lanes & !padding) {
                let address = addresses[lane] + (index * element.size()) as u64;
                spaces.write_mark(lane, address, element.size(), marks[lane]);
            }
        }
        Ok(())
    }
}
