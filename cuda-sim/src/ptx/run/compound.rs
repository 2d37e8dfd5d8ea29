//! Executes [compound](crate::ptx::compound) instructions.

use super::bytes::{load, store};
use super::context::Context;
use super::marks::{Mark, Origin, first_origin, second_run};
use super::spaces::{Run, Spaces};
use super::warp::{LaneFault, Path, Warp};
use crate::ptx::access::Access;
use crate::ptx::compound::{Execution, LaneMemory};
use crate::ptx::program::{Compound, Lanes, each_lane};

impl Warp {
    /// Executes `compound`. If it is warp-wide, `lanes` are the whole warp.
    pub(super) fn compound(
        &mut self,
        compound: &Compound,
        lanes: u32,
        path: &Path,
        context: &mut Context,
    ) -> Result<(), LaneFault> {
        let resolve = |address| self.addresses(address, path, context);
        let addresses = &compound.address.as_ref().map(resolve).unwrap_or_default();
        let read = |&source| self.read(source, path, context);
        let mut sources = Vec::from_iter(compound.sources.iter().map(read));
        let execute = |sources: &[Lanes], memory: &mut dyn LaneMemory| {
            let mut results = vec![Lanes::default(); compound.results.len()];
            (compound.execute)(Execution {
                lanes,
                addresses,
                sources,
                results: &mut results,
                memory,
            })
            .map(|()| results)
        };

        // The warp makes the accesses as one, so they are ordered with those of all its lanes.
        let sync = |warp: usize, context: &mut Context| {
            if compound.is_warp_wide {
                context.sync_lanes(warp, u32::MAX);
            }
        };
        sync(self.number, context);
        let mut spaces = self.spaces(path, context);
        let results = execute(&sources, &mut spaces)?;
        let has_read_marks = spaces.has_read_marks;
        sync(self.number, context);

        let mut origin = None;
        for (values, &source) in sources.iter_mut().zip(&compound.sources) {
            if let Some(marks) = self.marks_of(source, path) {
                *values = second_run(values, Some(marks));
                origin = origin.or(first_origin(each_lane(lanes).map(|lane| &marks[lane])));
            }
        }
        let mut second = None;
        if has_read_marks || origin.is_some() {
            let mut memory = SecondRun { spaces: self.spaces(path, context), origin };
            // The second run is only imagined, so a fault in it does not stop the kernel.
            second = execute(&sources, &mut memory).ok().zip(memory.origin);
        }

        for (index, &register) in compound.results.iter().enumerate() {
            self.write(path.frame, register, lanes, &results[index]);
            if let Some((others, origin)) = &second {
                self.marks.set(path.frame.first_register + register, lanes, |lane| Mark {
                    difference: results[index][lane] ^ others[index][lane],
                    origin: *origin,
                });
            }
        }
        Ok(())
    }
}

/// Memory in the [second run](super::marks) of an instruction whose first run is over. A write only
/// marks the bytes that it would change.
struct SecondRun<'a, 'b> {
    spaces: Spaces<'a, 'b>,
    /// The origin of the first marked value that the instruction has read.
    origin: Option<Origin>,
}

impl LaneMemory for SecondRun<'_, '_> {
    fn read(&mut self, lane: usize, address: u64, bytes: &mut [u8]) -> Result<(), LaneFault> {
        let run = Run::single(lane, address, bytes.len());
        bytes.copy_from_slice(self.spaces.peek(run, Access::Read)?);
        for (part, address) in bytes.chunks_mut(8).zip((address..).step_by(8)) {
            let mark = self.spaces.mark_at(lane, address, part.len());
            store(part, load(part) ^ mark.difference);
            self.origin = self.origin.or(first_origin([&mark]));
        }
        Ok(())
    }

    fn write(&mut self, lane: usize, address: u64, bytes: &[u8]) -> Result<(), LaneFault> {
        for (part, address) in bytes.chunks(8).zip((address..).step_by(8)) {
            let first = self.spaces.peek(Run::single(lane, address, part.len()), Access::Write)?;
            let difference = load(first) ^ load(part);
            let mark = Mark { difference, origin: self.origin.unwrap_or_default() };
            self.spaces.write_mark(lane, address, part.len(), mark);
        }
        Ok(())
    }
}
