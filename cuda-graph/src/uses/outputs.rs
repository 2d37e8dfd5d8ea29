//! The buffers that a capture has made or grown, whose values depend on its work being run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cuda_driver::ext::base::capture_error;
use cuda_driver::ext::stream::InitialValues;
use cuda_driver::ext::uses::{Allocation, MissingValues, Origin, Validity, WorkStatus};
use cuda_driver::{Stream, ext};
use cuda_mem::ext::Overwrites;
use cuda_sys::Result;

/// One capture's outputs. Every graph that has its work keeps this, so dropping it means that the
/// work cannot run any more.
pub(crate) struct Outputs {
    pub(crate) status: Arc<WorkStatus>,
    pub(crate) made: Vec<Made>,
    pub(crate) grown: Vec<Arc<Validity>>,
    /// Later captures' buffers that lie in bytes of the arena which this work uses too.
    pub(crate) overwrites: Arc<Overwrites>,
    /// That of a step, on which its buffers get their initial values if it fails.
    pub(crate) stream: Option<Stream>,
}

pub(crate) struct Made {
    pub(crate) validity: Arc<Validity>,
    /// Whether earlier buffers of the same capture had some of its bytes.
    pub(crate) reuses_bytes: bool,
    /// Whether the capture's first use of it replaces all of its values.
    pub(crate) is_replaced_first: bool,
    pub(crate) recipe: Option<Recipe>,
}

pub(crate) struct Recipe {
    pub(crate) initial: InitialValues,
    /// The allocation that tracks the buffer, and where that lies in it.
    pub(crate) whole: Allocation,
    pub(crate) address: u64,
    /// How many writes the buffer had had by then. After any more, these are not its values.
    pub(crate) writes: u32,
}

impl Made {
    pub(crate) fn origin(&self) -> &Origin {
        self.validity.origin.as_ref().expect("a capture made it")
    }

    /// Whether its allocation still exists.
    pub(crate) fn is_alive(&self) -> bool {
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
        let mut bytes = unsafe {
            ext::memory::slice_of::<u8>(recipe.whole, recipe.address, self.origin().bytes)
        };
        match recipe.initial {
            InitialValues::Fill(word) => match bytes.len() % 4 {
                0 => bytes.cast_mut()?.fill(stream, word),
                2 => bytes.cast_mut()?.fill(stream, [word[0], word[1]]),
                _ => bytes.fill(stream, word[0]),
            },
            InitialValues::Upload(values) => bytes.copy_from(stream, &values),
        }?;
        self.validity.change(|state| state.missing = None);
        Ok(())
    }
}

impl Outputs {
    /// For the capture with this id. A step passes its stream.
    pub(crate) fn new(capture: u64, stream: Option<Stream>) -> Self {
        let status = Arc::new(WorkStatus::new(capture));
        Self { status, made: Vec::new(), grown: Vec::new(), overwrites: Arc::default(), stream }
    }

    /// Notes that the capture has ended well.
    pub(crate) fn close(mut self) -> Arc<Self> {
        self.made.retain(Made::is_alive);
        for made in &self.made {
            made.validity.change(|state| {
                state.forget_moves_of_parts();
                if self.stream.is_none() {
                    state.missing = state.missing.map(|_| MissingValues::NotReplayed);
                    state.shares_bytes_with_temporaries =
                        made.reuses_bytes && !made.is_replaced_first;
                }
            });
        }
        Arc::new(self)
    }

    pub(crate) fn capture(&self) -> u64 {
        self.status.capture
    }

    /// Fails unless the buffers that it made are fit for a replay.
    pub(crate) fn check(&self) -> Result<()> {
        let mut validity = self.made.iter().map(|made| &made.validity);
        validity.try_for_each(|it| if it.may_refuse() { it.check_for_own_graph() } else { Ok(()) })
    }

    /// Fails if some buffer would be left without values by a conditional that skips this work.
    pub(crate) fn check_for_body(&self) -> Result<()> {
        let awaits_values =
            |made: &Made| made.is_alive() && made.origin().is_initialised.load(Relaxed);
        if !self.status.is_queued()
            && (!self.grown.is_empty() || self.made.iter().any(awaits_values))
        {
            return Err(capture_error(
                "this graph has made or grown a buffer, which would have no values if the body of \
                 the conditional does not run; launch the graph once before making it a child there",
            ));
        }
        Ok(())
    }

    /// Notes that this work has been queued. That gives its own buffers their values, and takes
    /// them from the later captures' buffers whose bytes it uses.
    pub(crate) fn note_queued(&self) {
        self.overwrites.apply();
        for made in self.made.iter().filter(|made| made.validity.may_refuse()) {
            let origin = made.origin();
            let is_written = origin.writes.load(Relaxed) > 0;
            let is_output = is_written && !origin.is_read_before_written.load(Relaxed);
            made.validity.change(|state| {
                if is_written || state.missing != Some(MissingValues::Overwritten) {
                    state.missing = None;
                }
                state.shares_bytes_with_temporaries &= !is_output;
            });
        }
        self.decide(true);
    }

    /// Sets the status, unless that is known already. Says whether it did.
    fn decide(&self, is_queued: bool) -> bool {
        let is_new = self.status.decide(is_queued);
        if is_new {
            for validity in &self.grown {
                validity.change(|state| state.end_growth(self.capture(), is_queued));
            }
        }
        is_new
    }
}

impl Drop for Outputs {
    fn drop(&mut self) {
        if !ext::base::is_running() {
            return;
        }
        let never_ran = self.decide(false);
        for made in self.made.iter_mut().filter(|made| made.is_alive()) {
            if !made.validity.may_refuse() {
                continue;
            }
            made.validity.change(|state| {
                state.shares_bytes_with_temporaries = false;
                if never_ran {
                    state.missing = state.missing.map(|_| MissingValues::Discarded);
                }
            });
            if let Some(stream) = self.stream.as_ref().filter(|_| never_ran) {
                // If this fails too, using the buffer gives an error.
                let _ = made.initialise(stream);
            }
        }
    }
}
