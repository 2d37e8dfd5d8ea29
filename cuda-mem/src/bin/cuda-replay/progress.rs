//! Showing how far a long job has got, on standard error.

use std::io::{self, Read};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A job of fewer bytes or operations is over too soon to show.
const LONG_READ: u64 = 16 << 20;
const LONG_REPLAY: u64 = 250_000;

/// A bar on a terminal, and elsewhere a line for each quarter.
pub(crate) struct Progress(Option<ProgressBar>);

impl Progress {
    pub(crate) fn reading(source: impl Read, len: u64) -> impl Read {
        Reader(source, Self::new("reading".into(), len, LONG_READ))
    }

    pub(crate) fn replaying(resource: impl ToString, operations: usize) -> Self {
        Self::new(format!("replaying on {}", resource.to_string()), operations as u64, LONG_REPLAY)
    }

    fn new(doing: String, total: u64, long: u64) -> Self {
        Self((total >= long).then(|| {
            let style =
                ProgressStyle::with_template("{msg} {wide_bar} {percent}%").expect("it is valid");
            ProgressBar::new(total)
                .with_style(style)
                .with_message(doing)
                .with_finish(ProgressFinish::AndClear)
        }))
    }

    pub(crate) fn advance(&self, steps: usize) {
        let Some(bar) = &self.0 else { return };
        let quarter = || bar.position() * 4 / bar.length().unwrap_or(1);
        let before = quarter();
        bar.inc(steps as u64);
        if bar.is_hidden() && quarter() > before {
            eprintln!("{}: {}%", bar.message(), 25 * quarter().min(4));
        }
    }
}

struct Reader<R>(R, Progress);

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.advance(count))
    }
}
