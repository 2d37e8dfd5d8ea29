//! Showing the progress of a long job on standard error.

use std::fmt::Display;
use std::io::{self, Read};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A job with fewer bytes or operations than these ends too soon for its progress to be of
/// interest.
const MIN_SHOWN_BYTES: u64 = 16 << 20;
const MIN_SHOWN_OPERATIONS: u64 = 250_000;

/// Draws a bar on a terminal, and elsewhere prints a line after each quarter of the job.
pub(crate) struct Progress {
    /// It is `None` for a short job.
    bar: Option<ProgressBar>,
}

impl Progress {
    /// Wraps a source of `len` bytes, so that reading from it shows progress.
    pub(crate) fn reading(source: impl Read, len: u64) -> impl Read {
        Reader { source, progress: Self::new("reading".into(), len, MIN_SHOWN_BYTES) }
    }

    pub(crate) fn replaying(resource: impl Display, operations: usize) -> Self {
        Self::new(format!("replaying on {resource}"), operations as u64, MIN_SHOWN_OPERATIONS)
    }

    fn new(message: String, total: u64, min_shown: u64) -> Self {
        if total < min_shown {
            return Self { bar: None };
        }
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%");
        let bar = ProgressBar::new(total)
            .with_style(style.expect("the template is valid"))
            .with_message(message)
            .with_finish(ProgressFinish::AndClear);
        Self { bar: Some(bar) }
    }

    pub(crate) fn advance(&self, steps: usize) {
        let Some(bar) = &self.bar else { return };
        let quarters_done = || bar.position() * 4 / bar.length().unwrap_or(1);
        let before = quarters_done();
        bar.inc(steps as u64);
        if bar.is_hidden() && quarters_done() > before {
            eprintln!("{}: {}%", bar.message(), 25 * quarters_done().min(4));
        }
    }
}

struct Reader<R> {
    source: R,
    progress: Progress,
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.progress.advance(count);
        Ok(count)
    }
}
