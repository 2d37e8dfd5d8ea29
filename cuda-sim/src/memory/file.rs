//! Memory in an anonymous file, which other processes can open and which can be mapped twice.

use std::ffi::c_void;
use std::fs::{File, OpenOptions};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{process, ptr};

use cuda_sys::driver::CUresult;

use super::PAGE;
use super::backing::map;
use crate::report::{OUT_OF_MEMORY, Status};

/// What the driver says to a file that is not its own.
const STRANGE: CUresult = CUresult::CUDA_ERROR_UNKNOWN;

/// Where memory is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Home {
    Device(usize),
    Host,
}

/// What a file is for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Physical = 1,
    Pool,
    Event,
}

/// A file's first page. The memory follows that.
#[repr(C)]
pub(crate) struct Header {
    magic: AtomicU64,
    /// 0 for the host, or else one more than the device.
    home: AtomicU64,
    /// For an event: how many recordings have been queued, and the latest that has been reached.
    pub(crate) recorded: AtomicU64,
    pub(crate) reached: AtomicU64,
}

pub(crate) struct SharedFile {
    file: File,
    /// The address of the header.
    header: usize,
}

fn magic(purpose: Purpose) -> u64 {
    u64::from_le_bytes(*b"cudasim\0") | (purpose as u64) << 56
}

impl SharedFile {
    pub(crate) fn create(purpose: Purpose, home: Home) -> Status<Arc<Self>> {
        // SAFETY: the name ends in a NUL, and a descriptor that it returns is new.
        let file = match unsafe { libc::memfd_create(c"cuda-sim".as_ptr(), libc::MFD_CLOEXEC) } {
            -1 => return Err(OUT_OF_MEMORY.into()),
            // SAFETY: as above.
            raw => unsafe { File::from_raw_fd(raw) },
        };
        file.set_len(PAGE).map_err(|_| OUT_OF_MEMORY)?;
        let shared = Self::new(file)?;
        shared.header().magic.store(magic(purpose), SeqCst);
        let home = if let Home::Device(device) = home { device as u64 + 1 } else { 0 };
        shared.header().home.store(home, SeqCst);
        Ok(shared)
    }

    /// # Safety
    ///
    /// `handle` must be an open file descriptor, as a pointer.
    pub(crate) unsafe fn import(purpose: Purpose, handle: *mut c_void) -> Status<Arc<Self>> {
        let raw = i32::try_from(handle.addr()).map_err(|_| STRANGE)?;
        // SAFETY: the caller vouches for it.
        let file = unsafe { BorrowedFd::borrow_raw(raw) }.try_clone_to_owned();
        Self::checked(purpose, file.map(File::from))
    }

    /// Opens the file that has this [`name`](Self::name) in a live process.
    pub(crate) fn open(purpose: Purpose, [process, raw]: [u32; 2]) -> Status<Arc<Self>> {
        let path = format!("/proc/{process}/fd/{raw}");
        Self::checked(purpose, OpenOptions::new().read(true).write(true).open(path))
    }

    fn checked(purpose: Purpose, file: std::io::Result<File>) -> Status<Arc<Self>> {
        let has_header = |file: &File| file.metadata().is_ok_and(|about| about.len() >= PAGE);
        let shared = Self::new(file.ok().filter(has_header).ok_or(STRANGE)?)?;
        if shared.header().magic.load(SeqCst) == magic(purpose) {
            Ok(shared)
        } else {
            Err(STRANGE.into())
        }
    }

    fn new(file: File) -> Status<Arc<Self>> {
        // SAFETY: the system picks the range.
        let header = unsafe { map_file(&file, 0, 0, PAGE as usize) }?;
        Ok(Arc::new(Self { file, header }))
    }

    pub(crate) fn header(&self) -> &Header {
        // SAFETY: the page is mapped while this lives, and any bytes are atomics.
        unsafe { &*ptr::with_exposed_provenance(self.header) }
    }

    pub(crate) fn home(&self) -> Home {
        let device = self.header().home.load(SeqCst).checked_sub(1);
        device.map_or(Home::Host, |device| Home::Device(device as usize))
    }

    /// The process, and its descriptor of the file.
    pub(crate) fn name(&self) -> [u32; 2] {
        [process::id(), self.file.as_raw_fd() as u32]
    }

    /// A new descriptor, for the program to close.
    pub(crate) fn export(&self) -> Status<i32> {
        Ok(self.file.try_clone().map_err(|_| OUT_OF_MEMORY)?.into_raw_fd())
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let identity = |shared: &Self| shared.file.metadata().ok().map(|about| about.ino());
        identity(self) == identity(other)
    }

    /// The bytes of memory in it.
    pub(crate) fn len(&self) -> u64 {
        self.file.metadata().map_or(0, |about| about.len().saturating_sub(PAGE))
    }

    /// Adds room for `len` bytes, and returns their offset.
    pub(crate) fn append(&self, len: usize) -> Status<u64> {
        let offset = self.len().next_multiple_of(PAGE);
        let end = (offset + PAGE).checked_add(len as u64).ok_or(OUT_OF_MEMORY)?;
        self.file.set_len(end).map_err(|_| OUT_OF_MEMORY)?;
        Ok(offset)
    }

    /// Maps `len` bytes of its memory from `offset`.
    ///
    /// # Safety
    ///
    /// Unless `at` is 0, the range must be the caller's to replace.
    pub(super) unsafe fn map(&self, at: u64, offset: u64, len: usize) -> Status<usize> {
        // SAFETY: the caller vouches for the range.
        unsafe { map_file(&self.file, at, PAGE + offset, len) }
    }
}

impl Drop for SharedFile {
    fn drop(&mut self) {
        // SAFETY: the page is this one's own.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.header), PAGE as usize) };
    }
}

/// # Safety
///
/// As [`SharedFile::map`].
unsafe fn map_file(file: &File, at: u64, offset: u64, len: usize) -> Status<usize> {
    let flags = if at == 0 { libc::MAP_SHARED } else { libc::MAP_SHARED | libc::MAP_FIXED };
    let (at, protection) =
        (ptr::without_provenance_mut(at as usize), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the caller vouches for the range.
    let first = unsafe { libc::mmap(at, len, protection, flags, file.as_raw_fd(), offset as i64) };
    if first == libc::MAP_FAILED {
        Err(OUT_OF_MEMORY.into())
    } else {
        Ok(first.expose_provenance())
    }
}

/// A part of the arena where the host can reach a file's memory, until this is dropped.
pub(super) struct HostWindow {
    pub(super) first: usize,
    pub(super) len: usize,
}

impl Drop for HostWindow {
    fn drop(&mut self) {
        // SAFETY: the range is this one's own, and goes back to being inaccessible.
        unsafe { map(self.first, self.len, libc::PROT_NONE) };
    }
}
