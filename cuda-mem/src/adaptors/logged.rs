//! An adaptor that writes an allocation log.

use std::alloc::Layout;
use std::fs::File;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use cuda_driver::ext::ordering::{latest_stream, stream_id};
use cuda_driver::{Error, Result, Stream, ext};
use cuda_sys::ext::{Mutex, rank};
use rustc_hash::FxHashMap;

use super::shared::{Shared, impl_debug};
use crate::resource::{Block, MemoryResource, forward_to_upstream};

const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream\n";

/// Writes a row for each allocation, failed allocation and free, in RMM's CSV format. The program
/// `cuda-replay` can replay such a log.
///
/// Each allocation and free blocks until its row has been written. A free is logged on the stream
/// that used the block last, if the block still has pending work. Otherwise it is logged on the
/// stream that allocated the block.
#[derive(Clone)]
pub struct Logged(Arc<Shared<Mutex<Log, { rank::ALLOCATION_LOG }>>>);

struct Log {
    writer: Box<dyn Write + Send>,
    /// The error of the first write that failed. Nothing is written after that, so a log never has
    /// a gap.
    failure: Option<Error>,
    /// The id of the stream that allocated each live block, by the block's address.
    streams: FxHashMap<u64, u64>,
}

impl Logged {
    /// Wraps `upstream`, and logs to `writer` one row at a time. The writer must not allocate or
    /// free through this adaptor.
    ///
    /// # Errors
    ///
    /// Fails with [`Io`](crate::ErrorKind::Io) if the header cannot be written.
    pub fn new(
        upstream: impl MemoryResource,
        mut writer: impl Write + Send + 'static,
    ) -> Result<Self> {
        writer.write_all(HEADER.as_bytes()).map_err(write_error)?;
        let log = Log { writer: Box::new(writer), failure: None, streams: FxHashMap::default() };
        Ok(Self(Shared::new(upstream, Mutex::new(log))))
    }

    /// Wraps `upstream`, and logs to the file at `path`, which is created or truncated.
    ///
    /// Nothing is buffered, so the log is complete however the process ends. That costs a system
    /// call for each row.
    ///
    /// # Errors
    ///
    /// Fails with [`Io`](crate::ErrorKind::Io) if the file cannot be written.
    pub fn to_file(upstream: impl MemoryResource, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let add_path = |error: Error| error.context(format!("creating {}", path.display()));
        let file = File::create(path).map_err(|error| add_path(error.into()))?;
        Self::new(upstream, file).map_err(add_path)
    }

    /// Flushes the writer, and blocks until that is done.
    ///
    /// # Errors
    ///
    /// Fails with [`Io`](crate::ErrorKind::Io) if flushing fails or any earlier write has failed. A
    /// failed write ends the log, but does not make an allocation fail.
    pub fn flush(&self) -> Result<()> {
        ext::base::check()?;
        let mut log = self.0.state.lock();
        if let Some(failure) = &log.failure {
            return Err(failure.clone());
        }
        log.writer.flush().map_err(write_error)
    }
}

fn write_error(error: io::Error) -> Error {
    Error::from(error).context("writing an allocation log")
}

/// A number that identifies the current thread in all logs. The first thread to log gets 1.
fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: u64 = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

impl Log {
    fn write_row(&mut self, action: &str, address: u64, size: usize, stream: u64) {
        if self.failure.is_some() {
            return;
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let hours = now.as_secs() / 3600 % 24;
        let minutes = now.as_secs() / 60 % 60;
        let seconds = now.as_secs() % 60;
        let time = format_args!("{hours:02}:{minutes:02}:{seconds:02}.{:06}", now.subsec_micros());
        let row = format!("{},{time},{action},{address:#x},{size},{stream:#x}\n", thread_number());

        // Frees are logged from destructors, so a panic of the writer must not unwind from here.
        let written = catch_unwind(AssertUnwindSafe(|| self.writer.write_all(row.as_bytes())));
        let written = written.unwrap_or_else(|_| Err(io::Error::other("the writer panicked")));
        self.failure = written.err().map(write_error);
    }
}

// SAFETY: blocks pass to and from the upstream unchanged.
unsafe impl MemoryResource for Logged {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        ext::base::check()?;
        let outcome = self.0.upstream.allocate(stream, layout);
        let stream = stream_id(stream);
        let mut log = self.0.state.lock();
        match &outcome {
            Ok(block) => {
                log.streams.insert(block.address, stream);
                log.write_row("allocate", block.address, layout.size(), stream);
            }
            Err(_) => log.write_row("allocate failure", 0, layout.size(), stream),
        }
        outcome
    }

    unsafe fn deallocate(&self, block: Block) {
        // Write the row first, because another thread may get the address as soon as it is free.
        let mut log = self.0.state.lock();
        let allocating_stream = log.streams.remove(&block.address);
        let stream = latest_stream(&block.pending).or(allocating_stream).unwrap_or(0);
        log.write_row("free", block.address, block.layout.size(), stream);
        drop(log);
        // SAFETY: `allocate` took the block from the upstream, and did not change it.
        unsafe { self.0.upstream.deallocate(block) };
    }

    forward_to_upstream!(this => this.0.upstream);
}

impl_debug!(Logged);
