//! Executes `atom` and `red`.

use super::bytes::{MAX_ACCESS_SIZE, WarpBytes, load, store, unpack};
use super::context::Context;
use super::marks::{Mark, Marks, first_origin};
use super::spaces::{Run, Spaces};
use super::warp::{LaneFault, Path, Warp};
use crate::ptx::access::Access;
use crate::ptx::memory_operation::{Atomic, AtomicKind};
use crate::ptx::program::{Lanes, WARP_SIZE, each_lane, window};
use crate::ptx::races::Kind;

/// The two operands for one element of the vector, with their marks.
struct Operands {
    values: [Lanes; 2],
    marks: [Option<Box<Marks>>; 2],
}

impl Warp {
    pub(super) fn atomic(
        &mut self,
        atomic: &Atomic,
        lanes: u32,
        path: &mut Path,
        context: &mut Context,
    ) -> Result<(), LaneFault> {
        if let Some(scope) = atomic.release {
            context.fence(self.number, self.widen(lanes), scope);
        }
        let addresses = self.addresses(&atomic.address, path, context);
        let address_marks = self.marks_of(atomic.address.base, path).copied();
        let operands = Vec::from_iter(atomic.operands.iter().map(|pair| Operands {
            values: pair.map(|source| self.read(source, path, context)),
            marks: pair.map(|source| self.marks_of(source, path).copied().map(Box::new)),
        }));
        let has_marks = operands.iter().flat_map(|operands| &operands.marks).any(Option::is_some);
        let size = atomic.element.size() * operands.len();

        let mut found: WarpBytes = [0; WARP_SIZE * MAX_ACCESS_SIZE];
        let mut old_marks = Vec::new();
        let mut any_changed = false;
        let mut spaces = self.spaces(path, context);
        for lane in each_lane(lanes) {
            let run = Run::single(lane, addresses[lane], size);
            let old = &mut found[lane * size..][..size];
            let bytes = spaces.bytes(run, Access::AtomicWrite)?;
            old.copy_from_slice(bytes);
            update(atomic, &operands, lane, bytes);
            let kind = match atomic.kind {
                _ if bytes == old => Kind::AtomicRead,
                AtomicKind::Accumulate => Kind::AtomicWrite,
                _ => Kind::AtomicUpdate,
            };
            any_changed |= kind != Kind::AtomicRead;
            if !spaces.context.grid.has_checks {
                continue;
            }
            if !atomic.results.is_empty() {
                spaces.observe(run);
            }
            spaces.check(run, kind);
            spaces.publish(run);
            if has_marks || window::split(run.address).0 == window::SHARED {
                spaces.update_marks(atomic, &operands, run, old, &mut old_marks);
            }
        }
        if let Some(marks) = address_marks {
            spaces.check_addresses(lanes, &addresses, &marks);
        }

        for (index, &register) in atomic.results.iter().enumerate() {
            self.write(path.frame, register, lanes, &unpack(&found, size, atomic.element, index));
            if let Some(marks) = old_marks.get(index) {
                self.marks.set(path.frame.first_register + register, lanes, |lane| marks[lane]);
            }
        }
        if !any_changed && !atomic.results.is_empty() {
            self.poll(lanes, &addresses, &found[..WARP_SIZE * size], path, *context.now);
        }
        Ok(())
    }
}

/// Applies the operation of one lane to its `bytes`.
fn update(atomic: &Atomic, operands: &[Operands], lane: usize, bytes: &mut [u8]) {
    let size = atomic.element.size();
    let differs = |(bytes, operands): (&[u8], &Operands)| {
        load(bytes) != atomic.element.trim(operands.values[0][lane])
    };
    if atomic.kind == AtomicKind::CompareAndSwap && bytes.chunks(size).zip(operands).any(differs) {
        return;
    }
    for (bytes, Operands { values: [b, c], .. }) in bytes.chunks_mut(size).zip(operands) {
        store(bytes, (atomic.update)(load(bytes), b[lane], c[lane]));
    }
}

impl Spaces<'_, '_> {
    /// Marks the elements that one lane has updated from the values in `old`. If those had marks,
    /// stores them in `old_marks`, by element.
    fn update_marks(
        &mut self,
        atomic: &Atomic,
        operands: &[Operands],
        Run { lane, address, .. }: Run,
        old: &[u8],
        old_marks: &mut Vec<Marks>,
    ) {
        let size = atomic.element.size();
        for (index, Operands { values: [b, c], marks }) in operands.iter().enumerate() {
            let address = address + (index * size) as u64;
            let [b_mark, c_mark] = marks
                .each_ref()
                .map(|marks| marks.as_ref().map(|all| all[lane]).unwrap_or_default());
            let marks = [self.mark_at(lane, address, size), b_mark, c_mark];
            let Some(origin) = first_origin(&marks) else { continue };
            old_marks.resize(operands.len(), Marks::default());
            old_marks[index][lane] = marks[0];

            let first = [load(&old[index * size..][..size]), b[lane], c[lane]];
            let second = std::array::from_fn(|at| first[at] ^ marks[at].difference);
            let [first, second] = [first, second].map(|[old, b, c]| (atomic.update)(old, b, c));
            self.unmark(Run::single(lane, address, size));
            self.write_mark(lane, address, size, Mark { difference: first ^ second, origin });
        }
    }
}
