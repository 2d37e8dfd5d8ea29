//! The buffers that a capture has made or grown, whose values depend on its work being run.

use std::mem;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, Weak};

use super::record::Record;
use super::{Purpose, refusal, with_record};
use crate::memory::{Allocation, Missing, Origin, Use, Validity};
use crate::ordering::Access;
use crate::sync::lock;
use crate::{DeviceSlice, OwnedSlice, Pod, Result, Stream, process};

/// What has become of a capture's work.
pub(crate) struct Outcome {
    pub(crate) capture: u64,
    state: AtomicU8,
}

const UNDECIDED: u8 = 0;
const QUEUED: u8 = 1;
const DISCARDED: u8 = 2;

impl Outcome {
    pub(crate) fn is_queued(&self) -> bool {
        self.state.load(Acquire) == QUEUED
    }

    pub(crate) fn is_discarded(&self) -> bool {
        self.state.load(Acquire) == DISCARDED
    }
}

/// One capture's outputs. Every graph that has its work keeps this, so dropping it means that the
/// work cannot run any more.
pub struct Outputs {
    outcome: Arc<Outcome>,
    made: Vec<Made>,
    grown: Vec<Arc<Validity>>,
    /// Later captures' buffers that lie in bytes of the arena which this work uses too.
    overwrites: Mutex<Vec<Weak<Validity>>>,
    /// That of a step, on which its buffers get their initial values if it fails.
    stream: Option<Stream>,
}

struct Made {
    validity: Arc<Validity>,
    /// Whether earlier buffers of the same capture had some of its bytes.
    reuses_bytes: bool,
    /// Whether the capture's first use of it replaces all of its values.
    is_replaced_first: bool,
    recipe: Option<Recipe>,
}

/// How to give a buffer the values of a fill or an upload that was captured and did not run.
pub(crate) enum Initial {
    /// With a value of 1, 2 or 4 bytes, repeated to make 4.
    Fill([u8; 4]),
    /// From the capture's copy of the values.
    Upload(OwnedSlice<u8>),
}

struct Recipe {
    initial: Initial,
    /// The allocation that tracks the buffer, and where that lies in it.
    whole: Allocation,
    address: u64,
    /// How many writes the buffer had had by then. After any more, these are not its values.
    writes: u32,
}

impl Record {
    fn outputs(&mut self) -> &mut Outputs {
        let is_step = self.purpose != Purpose::Editing;
        let (capture, members) = (self.id, &self.members);
        self.outputs.get_or_insert_with(|| Outputs {
            outcome: Arc::new(Outcome { capture, state: UNDECIDED.into() }),
            made: Vec::new(),
            grown: Vec::new(),
            overwrites: Mutex::default(),
            stream: members[0].stream.clone().filter(|_| is_step),
        })
    }

    /// Notes a use by the capture's next operation.
    #[inline]
    pub(super) fn note_output_use(&self, used: Use) {
        let Some(origin) = used.memory.validity().and_then(|it| it.origin_in(self.id)) else {
            return;
        };
        let writes = origin.writes.load(Relaxed);
        if used.access == Access::Write {
            origin.writes.store(writes.saturating_add(1), Relaxed);
        } else if writes == 0 {
            origin.is_read_before_written.store(true, Relaxed);
        }
    }

    /// How many buffers the capture has made.
    pub(super) fn made_count(&self) -> usize {
        self.outputs.as_ref().map_or(0, |outputs| outputs.made.len())
    }

    /// Fails if a buffer that was made in the open body, and given values, is still in use. If the
    /// body does not run, it would be left without them.
    pub(super) fn check_none_escapes(&self) -> Result<()> {
        let older = self.open_scope().older_outputs;
        // The capture itself keeps the buffers that are not from its arena.
        let is_only_ours = |made: &Made| {
            let mut kept = self.seen.memories.iter().filter_map(|it| it.allocation.as_ref());
            kept.any(|allocation| {
                let validity = allocation.borrow().validity();
                validity.is_some_and(|it| Arc::ptr_eq(it, &made.validity)) && allocation.is_unique()
            })
        };
        let escapes = |made: &Made| {
            made.origin().is_initialised.load(Relaxed) && made.is_alive() && !is_only_ours(made)
        };
        if self.outputs.iter().flat_map(|outputs| &outputs.made[older..]).any(escapes) {
            return Err(refusal(
                "a buffer that is made in the body of a conditional would have no values if the \
                 body does not run; make it before the conditional, or drop it in the body",
            ));
        }
        Ok(())
    }
}

/// Whether `stream` is part of this thread's capture with that id.
pub(crate) fn is_in(stream: &Stream, capture: u64) -> bool {
    stream.is_captured()
        && matches!(with_record(stream, |record, _| Ok(record.id)), Ok(id) if id == capture)
}

/// Notes that the capture of `stream` has just allocated `memory`, which `reuses_bytes` if earlier
/// buffers of the same capture had some of its bytes. Returns what [`Outputs::add_overwrite`] takes.
pub fn note_made<T: Pod>(
    stream: &Stream,
    memory: &DeviceSlice<T>,
    reuses_bytes: bool,
) -> Result<Weak<Validity>> {
    with_record(stream, |record, _| {
        let (allocation, outputs) = (memory.used(Access::Write).memory, record.outputs());
        let validity = Arc::new(Validity::made_in(Origin {
            capture: outputs.capture(),
            index: outputs.made.len(),
            bytes: memory.byte_len(),
            is_from_arena: allocation.placed().is_some(),
            ..Origin::default()
        }));
        allocation.set_validity(validity.clone());
        allocation.own_tracker().forget_latest();
        let weak = Arc::downgrade(&validity);
        outputs.made.push(Made { validity, reuses_bytes, is_replaced_first: false, recipe: None });
        Ok(weak)
    })
}

/// Notes that the capture's latest operation has replaced all values of a buffer that it made.
pub(crate) fn note_replacement(
    stream: &Stream,
    origin: &Origin,
    used: Use,
    address: u64,
    initial: Option<Initial>,
) {
    let writes = origin.writes.load(Relaxed);
    // The old recipe is returned, since it must not be dropped while the record is borrowed.
    let _old = with_record(stream, |record, _| {
        let is_conditional = record.is_in_body();
        let outputs = record.outputs();
        let made = &mut outputs.made[origin.index];
        made.is_replaced_first |= writes == 1 && !origin.is_read_before_written.load(Relaxed);
        let recipe =
            |initial| Recipe { initial, whole: used.memory.whole().retain(), address, writes };
        let initial = initial.filter(|_| outputs.stream.is_some() && !is_conditional);
        Ok(mem::replace(&mut made.recipe, initial.map(recipe)))
    });
}

/// Notes that the capture of `stream` is about to write new elements at the end of `used`. Returns
/// what says whether it ever does, or None if the capture made that memory itself.
pub(crate) fn note_growth(stream: &Stream, used: Use) -> Result<Option<Arc<Outcome>>> {
    with_record(stream, |record, _| {
        let (validity, scope) = (used.memory.validity_or_new(), record.open_scope());
        if validity.origin_in(record.id).is_some_and(|origin| origin.index >= scope.older_outputs) {
            return Ok(None);
        }
        if record.is_in_body() {
            return Err(refusal(
                "a buffer cannot grow in the body of a conditional, since its new elements would \
                 have no values if the body does not run; grow it before the conditional",
            ));
        }
        let outputs = record.outputs();
        validity.change(|state| state.note_growth(outputs.capture(), outputs.stream.is_some()));
        used.memory.own_tracker().forget_latest();
        outputs.grown.push(validity.clone());
        Ok(Some(outputs.outcome.clone()))
    })
}

impl Made {
    fn origin(&self) -> &Origin {
        self.validity.origin.as_ref().expect("a capture made it")
    }

    /// Whether its allocation still exists.
    fn is_alive(&self) -> bool {
        Arc::strong_count(&self.validity) > 1
    }

    /// Queues the fill or the upload that was its last write in a step that has failed.
    fn initialise(&mut self, stream: &Stream) -> Result<()> {
        let writes = self.origin().writes.load(Relaxed);
        let Some(recipe) = self.recipe.take().filter(|recipe| recipe.writes == writes) else {
            return Ok(());
        };
        // SAFETY: these are the bytes of a buffer that lies in that allocation. No other buffer gets
        // them until the next capture, whose work follows this.
        let mut bytes =
            unsafe { OwnedSlice::<u8>::new(recipe.whole, recipe.address, self.origin().bytes) };
        match recipe.initial {
            Initial::Fill(word) => match bytes.len() % 4 {
                0 => bytes.cast_mut()?.fill(stream, word),
                2 => bytes.cast_mut()?.fill(stream, [word[0], word[1]]),
                _ => bytes.fill(stream, word[0]),
            },
            Initial::Upload(values) => bytes.copy_from(stream, &values),
        }?;
        self.validity.change(|state| state.missing = None);
        Ok(())
    }
}

impl Outputs {
    /// Notes that the capture has ended well.
    pub(super) fn close(mut self) -> Arc<Self> {
        self.made.retain(Made::is_alive);
        for made in &self.made {
            made.validity.change(|state| {
                state.forget_moves_of_parts();
                if self.stream.is_none() {
                    state.missing = state.missing.map(|_| Missing::NotReplayed);
                    state.shares_bytes_with_temporaries =
                        made.reuses_bytes && !made.is_replaced_first;
                }
            });
        }
        Arc::new(self)
    }

    pub(super) fn capture(&self) -> u64 {
        self.outcome.capture
    }

    /// Notes that this work uses the bytes of a later capture's buffer too.
    pub fn add_overwrite(&self, buffer: Weak<Validity>) {
        let mut buffers = lock(&self.overwrites);
        if buffers.len() == buffers.capacity() {
            buffers.retain(|buffer| buffer.strong_count() > 0);
        }
        buffers.push(buffer);
    }

    /// Fails unless the buffers that it made are fit for a replay.
    pub(super) fn check(&self) -> Result<()> {
        let mut validity = self.made.iter().map(|made| &made.validity);
        validity.try_for_each(|it| if it.may_refuse() { it.check_for_own_graph() } else { Ok(()) })
    }

    /// Fails if some buffer would be left without values by a conditional that skips this work.
    pub(super) fn check_for_body(&self) -> Result<()> {
        let awaits_values =
            |made: &Made| made.is_alive() && made.origin().is_initialised.load(Relaxed);
        if !self.outcome.is_queued()
            && (!self.grown.is_empty() || self.made.iter().any(awaits_values))
        {
            return Err(refusal(
                "this graph has made or grown a buffer, which would have no values if the body of \
                 the conditional does not run; launch the graph once before making it a child there",
            ));
        }
        Ok(())
    }

    /// Notes that this work has been queued. That gives its own buffers their values, and takes
    /// them from the later captures' buffers whose bytes it uses.
    pub(super) fn note_queued(&self) {
        let set_overwritten = |buffer: Arc<Validity>| buffer.set_overwritten();
        lock(&self.overwrites).retain(|it| it.upgrade().map(set_overwritten).is_some());
        for made in self.made.iter().filter(|made| made.validity.may_refuse()) {
            let origin = made.origin();
            let is_written = origin.writes.load(Relaxed) > 0;
            let is_output = is_written && !origin.is_read_before_written.load(Relaxed);
            made.validity.change(|state| {
                if is_written || state.missing != Some(Missing::Overwritten) {
                    state.missing = None;
                }
                state.shares_bytes_with_temporaries &= !is_output;
            });
        }
        self.decide(QUEUED);
    }

    /// Sets the outcome, unless that is known already. Says whether it did.
    fn decide(&self, outcome: u8) -> bool {
        let is_new = self.outcome.state.load(Acquire) == UNDECIDED;
        if is_new {
            self.outcome.state.store(outcome, Release);
            for validity in &self.grown {
                validity.change(|state| state.end_growth(self.capture(), outcome == QUEUED));
            }
        }
        is_new
    }
}

impl Drop for Outputs {
    fn drop(&mut self) {
        if !process::is_running() {
            return;
        }
        let never_ran = self.decide(DISCARDED);
        for made in self.made.iter_mut().filter(|made| made.is_alive()) {
            if !made.validity.may_refuse() {
                continue;
            }
            made.validity.change(|state| {
                state.shares_bytes_with_temporaries = false;
                if never_ran {
                    state.missing = state.missing.map(|_| Missing::Discarded);
                }
            });
            if let Some(stream) = self.stream.as_ref().filter(|_| never_ran) {
                // If this fails too, using the buffer gives an error.
                let _ = made.initialise(stream);
            }
        }
    }
}
