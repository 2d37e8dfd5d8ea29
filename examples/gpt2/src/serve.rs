//! Generates tokens for several prompts at once, which join and leave the batch.
//!
//! One stream *prefills*: it puts a new prompt in the cache, several tokens in a step. Meanwhile
//! another stream *decodes*: each of its steps adds one token to every sequence of the batch. Both
//! run the same forward pass, on different pages of one cache.

use std::collections::VecDeque;
use std::mem;

use anyhow::Result;
use cuda_core::{Buffer, Device, PinnedMemory, Pool, Steps, Stream};

use crate::batch::{MAX_ROWS, Row};
use crate::cache::Cache;
use crate::linear::Element;
use crate::model::Model;
use crate::output::Output;
use crate::sequence::Sequence;

pub(crate) struct Settings {
    /// The most sequences that are served at once, from 1 to `MAX_ROWS`.
    pub(crate) batch: usize,
    /// The size of the cache, which must be enough for any one sequence.
    pub(crate) pages: u16,
    pub(crate) is_eager: bool,
    pub(crate) keeps_logits: bool,
}

/// A stream with its graphs. Steps of one `Steps` share their temporaries, so each stream needs its
/// own.
struct Worker {
    stream: Stream,
    steps: Steps,
}

impl Worker {
    fn new(device: &Device) -> Result<Self> {
        Ok(Self { stream: device.new_stream()?, steps: Steps::new(device) })
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Prefill,
    Decode,
}

/// The results of a step that has been queued.
struct Step {
    /// One token for each row. They are in pinned memory, so that the host can read them while the
    /// device works on the next step.
    tokens: Buffer<u32>,
    /// The bytes of each row's logits, or nothing if they are not kept.
    logits: Vec<u8>,
}

pub(crate) struct Server<'a, T: Element> {
    model: &'a Model<T>,
    settings: Settings,
    cache: Cache<T>,
    pinned: Pool,
    prefill: Worker,
    decode: Worker,
    /// The sequence whose prompt is partly queued.
    prefilling: Option<Sequence>,
    /// The sequences whose prompts are fully queued, each with its last step.
    joining: VecDeque<(Sequence, Step)>,
    batch: Vec<Sequence>,
    /// The decoding step whose tokens have not been read yet.
    last_step: Option<Step>,
    /// The most sequences that a step has decoded.
    pub(crate) largest_batch: usize,
}

impl<'a, T: Element> Server<'a, T> {
    pub(crate) fn new(device: &Device, model: &'a Model<T>, settings: Settings) -> Result<Self> {
        let prefill = Worker::new(device)?;
        // SAFETY: a page passes from the decoding stream to the prefilling one only in `admit`,
        // and back only in `join`. Each of those orders the two streams' work on it. The two steps
        // below do not overlap, because the host waits for each.
        let cache = unsafe { Cache::new(&prefill.stream, &model.config, settings.pages) }?;
        let mut server = Self {
            model,
            settings,
            cache,
            pinned: Pool::builder(device).upstream(PinnedMemory::new(device)).build()?,
            prefill,
            decode: Worker::new(device)?,
            prefilling: None,
            joining: VecDeque::new(),
            batch: Vec::new(),
            last_step: None,
            largest_batch: 0,
        };
        // A stream's first step makes its graph and allocates its memory. Do that now, with one
        // token on page 0, so that the first prompt does not have to wait for it.
        for phase in [Phase::Prefill, Phase::Decode] {
            server.queue(phase, &[Row { previous_row: -1, ..Row::default() }])?.tokens.read()?;
        }
        Ok(server)
    }

    /// Serves the sequences in order, each as soon as there is room for it.
    pub(crate) fn run(&mut self, sequences: Vec<Sequence>, output: &mut Output) -> Result<()> {
        let mut waiting = VecDeque::from(sequences);
        while !output.is_complete() {
            self.admit(&mut waiting)?;
            self.prefill()?;
            self.join(output)?;
            self.decode(output)?;
        }
        Ok(())
    }

    /// Gives the next waiting sequence all the pages that it may need, if there is room.
    fn admit(&mut self, waiting: &mut VecDeque<Sequence>) -> Result<()> {
        if self.prefilling.is_none()
            && self.joining.len() + self.batch.len() < self.settings.batch
            && let Some(next) = waiting.front_mut()
            && let Some(pages) = self.cache.take(next.pages_needed(&self.model.config))
        {
            // A queued step may still use these pages for a sequence that has just ended.
            self.prefill.stream.follow(&self.decode.stream)?;
            next.pages = pages;
            self.prefilling = waiting.pop_front();
        }
        Ok(())
    }

    /// Queues only one step of a prompt, so that a long prompt does not hold up the batch.
    fn prefill(&mut self) -> Result<()> {
        let Some(mut sequence) = self.prefilling.take() else { return Ok(()) };
        let mut rows = Vec::new();
        sequence.add_rows(sequence.unqueued_tokens().min(MAX_ROWS), &mut rows);
        let step = self.queue(Phase::Prefill, &rows)?;
        sequence.logits.extend(&step.logits);
        if sequence.unqueued_tokens() > 0 {
            self.prefilling = Some(sequence);
        } else {
            self.joining.push_back((sequence, step));
        }
        Ok(())
    }

    /// Adds a sequence to the batch if its prefill has finished. Waits for that only if there is no
    /// other work to queue.
    fn join(&mut self, output: &mut Output) -> Result<()> {
        let Some((_, step)) = self.joining.front() else { return Ok(()) };
        let is_busy = !self.batch.is_empty() || self.prefilling.is_some();
        if is_busy && step.tokens.try_read()?.is_none() {
            return Ok(());
        }
        let (sequence, step) = self.joining.pop_front().expect("there is a first sequence");
        // Once the token can be read, the prefilling stream has finished with the sequence's pages.
        let token = step.tokens.read()?[sequence.last_row];
        self.accept(sequence, token, output)
    }

    /// Queues a step for the batch, and only then waits for the tokens of the step before.
    fn decode(&mut self, output: &mut Output) -> Result<()> {
        let unread_rows = Vec::from_iter(self.batch.iter().map(Sequence::unread_row));
        let mut rows = Vec::new();
        for sequence in self.batch.iter_mut().filter(|sequence| sequence.needs_step()) {
            sequence.add_rows(1, &mut rows);
        }
        self.largest_batch = self.largest_batch.max(rows.len());
        let step = if rows.is_empty() { None } else { Some(self.queue(Phase::Decode, &rows)?) };
        let Some(previous) = mem::replace(&mut self.last_step, step) else { return Ok(()) };

        let tokens = previous.tokens.read()?;
        let row_bytes = previous.logits.len() / tokens.len();
        for (mut sequence, row) in mem::take(&mut self.batch).into_iter().zip(unread_rows) {
            match row {
                Some(row) => {
                    sequence.logits.extend(&previous.logits[row * row_bytes..][..row_bytes]);
                    self.accept(sequence, tokens[row], output)?;
                }
                None => self.batch.push(sequence),
            }
        }
        Ok(())
    }

    /// Adds `token` to `sequence`, which then either goes into the batch or ends.
    fn accept(&mut self, mut sequence: Sequence, token: u32, output: &mut Output) -> Result<()> {
        let is_end_token = Some(token) == self.model.config.eos_token_id;
        if !is_end_token {
            sequence.tokens.push(token);
            output.add_token(sequence.index, token)?;
        }
        if is_end_token || sequence.is_full() {
            self.cache.give_back(&sequence.pages);
            return output.end_text(sequence.index, sequence.logits);
        }
        self.batch.push(sequence);
        Ok(())
    }

    fn queue(&mut self, phase: Phase, rows: &[Row]) -> Result<Step> {
        let (Worker { stream, steps }, previous) = match phase {
            Phase::Prefill => (&mut self.prefill, None),
            Phase::Decode => (&mut self.decode, self.last_step.as_ref().map(|step| &step.tokens)),
        };
        let mut tokens = Buffer::uninit_in(stream, rows.len(), self.pinned.clone())?;
        // SAFETY: `Sequence::new` has checked the tokens and the positions, and `admit` has given
        // the sequence its pages. A token that the host lacks comes from the last decoding step.
        // The row that `new` passes has token 0, position 0 and page 0, which no sequence has yet.
        let mut step = |stream: &Stream| unsafe {
            self.model.step(stream, &self.cache, rows, previous, &mut tokens)
        };
        let logits = if self.settings.is_eager { step(stream) } else { steps.run(stream, step) }?;
        let logits =
            if self.settings.keeps_logits { logits.cast()?.to_vec(stream)? } else { Vec::new() };
        Ok(Step { tokens, logits })
    }
}
