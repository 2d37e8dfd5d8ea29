//! Writing allocation logs.

use std::alloc::Layout;
use std::fs::File;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use cuda_driver::{Error, Result, Stream, ext};
use cuda_sys::ext::{Mutex, rank};
use rustc_hash::FxHashMap;

use super::{Shared, share};
use crate::resource::forward_questions;
use crate::resource::{Block, MemoryResource};

const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream\n";

/// Writes a row for each allocation, failure and free, in RMM's CSV format. `cuda-replay` replays
/// such a log.
///
/// A free is logged on the stream that used the block last, as far as the work that is still
/// pending tells, and otherwise on the one that allocated it. Each allocation and free blocks until
/// its row is written.
#[derive(Clone)]
pub struct Logged(Arc<Shared<Mutex<Log, { rank::ALLOCATION_LOG }>>>);

struct Log {
    writer: Box<dyn Write + Send>,
    /// The first failure to write. Nothing is written after it, so no log has a gap.
    failure: Option<Error>,
    /// The stream that allocated each live block, by address.
    streams: FxHashMap<u64, u64>,
}

impl Logged {
    /// Logs to `writer`, a row at a time. It must not allocate or free through this adaptor.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if the header cannot be written.
    pub fn new(
        upstream: impl MemoryResource,
        mut writer: impl Write + Send + 'static,
    ) -> Result<Self> {
        writer.write_all(HEADER.as_bytes()).map_err(failure_to_write)?;
        let log = Log { writer: Box::new(writer), failure: None, streams: FxHashMap::default() };
        Ok(Self(share(upstream, Mutex::new(log))))
    }

    /// Logs to a file, which it creates or empties. It buffers nothing, so that the log is whole
    /// however the process ends. That costs a system call for each row.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if the file cannot be written.
    pub fn to_file(upstream: impl MemoryResource, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let log =
            File::create(path).map_err(Error::from).and_then(|file| Self::new(upstream, file));
        log.map_err(|error| error.context(format!("creating {}", path.display())))
    }

    /// Flushes the writer. Blocks for as long as that takes.
    ///
    /// # Errors
    ///
    /// [`Io`](crate::ErrorKind::Io) if that or any earlier write failed. A failed write ends the
    /// log, but fails no allocation.
    pub fn flush(&self) -> Result<()> {
        ext::base::check()?;
        let mut log = self.0.state.lock();
        log.failure.clone().map_or(Ok(()), Err)?;
        log.writer.flush().map_err(failure_to_write)
    }
}

fn failure_to_write(error: io::Error) -> Error {
    Error::from(error).context("writing an allocation log")
}

impl Log {
    fn write(&mut self, action: &str, address: u64, size: usize, stream: u64) {
        static THREADS: AtomicU64 = AtomicU64::new(1);
        thread_local!(static THREAD: u64 = THREADS.fetch_add(1, Relaxed));

        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let (hours, minutes, seconds) =
            (now.as_secs() / 3600 % 24, now.as_secs() / 60 % 60, now.as_secs() % 60);
        let time = format_args!("{hours:02}:{minutes:02}:{seconds:02}.{:06}", now.subsec_micros());
        let row =
            format!("{},{time},{action},{address:#x},{size},{stream:#x}\n", THREAD.with(|id| *id));
        if self.failure.is_none() {
            // This runs in destructors.
            let written = catch_unwind(AssertUnwindSafe(|| self.writer.write_all(row.as_bytes())));
            let written = written.unwrap_or_else(|_| Err(io::Error::other("the writer panicked")));
            self.failure = written.err().map(failure_to_write);
        }
    }
}

// SAFETY: blocks pass through unchanged.
unsafe impl MemoryResource for Logged {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        ext::base::check()?;
        let (outcome, stream) =
            (self.0.upstream.allocate(stream, layout), ext::ordering::stream_id(stream));
        let mut log = self.0.state.lock();
        match &outcome {
            Ok(block) => {
                log.streams.insert(block.address, stream);
                log.write("allocate", block.address, layout.size(), stream);
            }
            Err(_) => log.write("allocate failure", 0, layout.size(), stream),
        }
        outcome
    }

    unsafe fn deallocate(&self, block: Block) {
        // The row comes first, since another thread may get the address as soon as it is free.
        let mut log = self.0.state.lock();
        let first = log.streams.remove(&block.address);
        let stream = ext::ordering::latest_stream(&block.pending).or(first).unwrap_or(0);
        log.write("free", block.address, block.layout.size(), stream);
        drop(log);
        // SAFETY: the block came from the upstream.
        unsafe { self.0.upstream.deallocate(block) };
    }

    forward_questions!(this => this.0.upstream);
}

debug_by_name!(Logged);
