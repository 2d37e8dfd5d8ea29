//! Sharing memory and events between processes.

mod format;
mod pooled;
mod socket;
mod virtual_vec;

use std::any::type_name;
use std::ffi::c_void;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{fmt, mem, ptr};

use cuda_driver::ext::base::invalid;
use cuda_driver::{
    Device, DeviceSlice, Error, ErrorKind, Event, MemoryKind, OwnedSlice, Pending, Pod, Result, ext,
};
use cuda_sys::driver as sys;

use self::format::{Contents, Extent, Home, Subject, this_process};
use crate::virtual_memory::{Mapping, VirtualVec};

pub(crate) use self::pooled::{offer, withdraw};

/// What lets another process on this machine use a buffer, a virtual vector or an event.
///
/// It is some bytes and some file descriptors. [`send`](Self::send) and [`receive`](Self::receive)
/// pass both over a Unix socket, and [`to_bytes`](Self::to_bytes), [`files`](Self::files) and
/// [`from_parts`](Self::from_parts) serve any other way. Whoever has a buffer's descriptor can
/// reach its whole pool.
pub struct Descriptor {
    contents: Contents,
    files: Vec<OwnedFd>,
}

impl Descriptor {
    /// Describes memory that lies in a [shareable](crate::DriverPoolBuilder::shareable)
    /// `DriverPool`, through whatever pools and adaptors it came.
    ///
    /// Blocks until the work on it so far has finished. It then gives the host no guard any more.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] for any other memory or none, and [`ErrorKind::HeldByHost`]
    /// if the host holds a guard on it. [`ErrorKind::Io`] if its file descriptor cannot be
    /// duplicated.
    ///
    /// # Safety
    ///
    /// The buffer must not be dropped or moved by growing until all that was opened from the
    /// descriptor has been dropped. The caller orders this process's uses with the others'.
    #[doc(alias = "cuMemPoolExportPointer", alias = "cuMemPoolExportToShareableHandle")]
    pub unsafe fn of_buffer<T: Pod>(buffer: &DeviceSlice<T>) -> Result<Self> {
        ext::base::check()?;
        let descriptor = pooled::export(buffer.address(), buffer.byte_len())?;
        ext::memory::mark_exported(buffer).map(|()| descriptor)
    }

    /// Describes the elements that a vector of [shareable](crate::VirtualMemory::shareable) memory
    /// has now. It can go on growing, and be dropped: those who opened it keep the memory.
    ///
    /// As with [`of_buffer`](Self::of_buffer), it blocks until the work on it so far has finished,
    /// and the host then gets no guard.
    ///
    /// # Errors
    ///
    /// As `of_buffer`.
    ///
    /// # Safety
    ///
    /// The caller orders this process's uses with the others'.
    #[doc(alias = "cuMemExportToShareableHandle")]
    pub unsafe fn of_vec<T: Pod>(vec: &VirtualVec<T>) -> Result<Self> {
        ext::base::check()?;
        let descriptor =
            vec.with_pieces(|source, pieces| virtual_vec::export(source, pieces, vec.byte_len()))?;
        ext::memory::mark_exported(vec).map(|()| descriptor)
    }

    /// Describes an event from [`Device::new_shareable_event`].
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] for any other event.
    #[doc(alias = "cuIpcGetEventHandle")]
    pub fn of_event(event: &Event) -> Result<Self> {
        let mut handle = sys::CUipcEventHandle { reserved: [0; 64] };
        // SAFETY: the event is live, and the pointer is valid for a write.
        ext::device::enter(event.device(), || unsafe {
            sys::cuIpcGetEventHandle(&mut handle, event.as_raw())
        })
        .map_err(|error| {
            error.context("sharing an event, which must be from `new_shareable_event`")
        })?;
        Ok(Self::new(Subject::Event(bytemuck::cast(handle.reserved)), vec![]))
    }

    /// Opens the memory that it describes, for use on `device`, any number of times.
    ///
    /// The result gives the host no guard. Dropping it blocks until this process's work on it has
    /// finished.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if it describes an event, another device's memory, or more
    /// bytes than there are. [`ErrorKind::TypeMismatch`] if they are no whole, aligned elements.
    /// [`ErrorKind::Unsupported`] if it is a vector's, and `device` cannot map such memory.
    ///
    /// # Safety
    ///
    /// The descriptor must have been made by this library, in a process that keeps the promise of
    /// [`of_buffer`](Self::of_buffer). The caller orders uses of the result with all other uses of
    /// the memory, those through another opening included.
    #[doc(alias = "cuMemPoolImportPointer", alias = "cuMemImportFromShareableHandle")]
    #[doc(alias = "cuMemPoolImportFromShareableHandle")]
    pub unsafe fn open<T: Pod>(&self, device: &Device) -> Result<OwnedSlice<T>> {
        ext::base::check()?;
        let Subject::Memory(extent, source) = &self.contents.subject else {
            return Err(invalid("the descriptor is of an event, and not of memory"));
        };
        let Extent { home, offset, bytes } = *extent;
        if matches!(home, Home::Device(uuid) if uuid != device.properties().uuid) {
            return Err(invalid(format!(
                "the shared memory is not on {device:?}; open it on the device with its UUID"
            )));
        }
        // SAFETY: the caller vouches for the descriptor, whose files were counted when it was made.
        let (base, size, keep) =
            unsafe { source.open(device, home, self.contents.process, &self.files) }
                .map_err(|error| error.context("opening shared memory"))?;
        if offset.checked_add(bytes).is_none_or(|end| end > size) {
            return Err(invalid(format!(
                "the descriptor claims {bytes} bytes at offset {offset}, but there are {size}"
            )));
        }
        let (address, element) = (base + offset, size_of::<T>() as u64);
        if bytes.checked_rem(element) != Some(0) || !address.is_multiple_of(align_of::<T>() as u64)
        {
            let name = type_name::<T>();
            let message =
                format!("the {bytes} shared bytes at {address:#x} are no whole, aligned `{name}`s");
            return Err(Error::new(ErrorKind::TypeMismatch, message));
        }
        let kind =
            if matches!(home, Home::Device(_)) { MemoryKind::Device } else { MemoryKind::Pinned };
        let owner = Opened { device: device.clone(), kind, keep };
        // SAFETY: the elements lie in what the driver opened, which the owner keeps.
        let memory = unsafe {
            ext::memory::adopt(
                device,
                address,
                (bytes / element) as usize,
                Pending::default(),
                owner,
            )
        };
        ext::memory::mark_exported(&memory).map(|()| memory)
    }

    /// Opens the event that it describes, any number of times. All processes can then record it and
    /// wait for it. A wait is for the latest recording that any had queued when the wait was.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if it describes memory, or an event of this very process.
    ///
    /// # Safety
    ///
    /// The descriptor must have been made by this library, and the event that it was made of must
    /// outlive every use of the result.
    #[doc(alias = "cuIpcOpenEventHandle")]
    pub unsafe fn open_event(&self, device: &Device) -> Result<Event> {
        let Subject::Event(handle) = self.contents.subject else {
            return Err(invalid("the descriptor is of memory, and not of an event"));
        };
        if self.contents.process == this_process() {
            return Err(invalid("a process cannot open its own event; use the event itself"));
        }
        let (handle, mut raw) =
            (sys::CUipcEventHandle { reserved: bytemuck::cast(handle) }, ptr::null_mut());
        // SAFETY: the pointer is valid for a write, and the caller vouches for the handle.
        ext::device::enter(device, || unsafe { sys::cuIpcOpenEventHandle(&mut raw, handle) })
            .map_err(|error| error.context("opening a shared event"))?;
        // SAFETY: the driver has just made it in that context, for us to destroy.
        Ok(unsafe { Event::from_raw(device, raw) })
    }

    /// Its bytes. They mean something only beside its files, and while its maker lives.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.contents.to_bytes()
    }

    /// Its file descriptors, in order. They are closed on `exec`.
    pub fn files(&self) -> &[OwnedFd] {
        &self.files
    }

    /// Puts one together from [`to_bytes`](Self::to_bytes) and [`files`](Self::files).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if either is cut short or too long, or the bytes are not a
    /// descriptor's.
    pub fn from_parts(bytes: &[u8], files: Vec<OwnedFd>) -> Result<Self> {
        let contents = Contents::parse(bytes)?;
        match (contents.files(), files.len()) {
            (needed, given) if needed == given => Ok(Self { contents, files }),
            (needed, given) => {
                Err(invalid(format!("the descriptor needs {needed} files, and has {given}")))
            }
        }
    }

    fn new(subject: Subject, files: Vec<OwnedFd>) -> Self {
        Self { contents: Contents { process: this_process(), subject }, files }
    }
}

/// What keeps shared memory open until it is dropped. Memory of this very process needs nothing.
#[derive(Default)]
struct Keep {
    _mappings: Vec<Mapping>,
    _opening: Option<pooled::Opening>,
}

impl format::Source {
    /// The address and size of all that the driver opens, and what keeps that open.
    ///
    /// # Safety
    ///
    /// As [`Descriptor::open`], with as many `files` as it needs.
    unsafe fn open(
        &self,
        device: &Device,
        home: Home,
        process: u64,
        files: &[OwnedFd],
    ) -> Result<(u64, u64, Keep)> {
        // SAFETY: as the caller promises.
        unsafe {
            match *self {
                Self::Pool { serial, data } => {
                    pooled::open(device, home, (process, serial), data, &files[0])
                }
                Self::Pieces(ref sizes) => virtual_vec::open(device, home, sizes, files),
            }
        }
    }
}

struct Opened {
    device: Device,
    kind: MemoryKind,
    keep: Keep,
}

impl ext::memory::Owner for Opened {
    fn release(&mut self, pending: Pending) {
        let keep = mem::take(&mut self.keep);
        ext::reclaim::wait_and_free(pending, ext::reclaim::FreedBytes::default(), move || {
            drop(keep)
        });
    }

    fn kind(&self) -> MemoryKind {
        self.kind
    }

    fn is_reachable_from(&self, device: &Device) -> bool {
        *device == self.device
    }
}

/// Has the driver write a new file descriptor, and returns one that is closed on `exec`.
///
/// # Safety
///
/// If `export` succeeds, it must have written one that is the caller's to close.
unsafe fn new_file(
    device: &Device,
    export: impl FnOnce(*mut c_void) -> Result<()>,
) -> Result<OwnedFd> {
    let mut raw = -1;
    ext::device::enter(device, || export((&raw mut raw).cast()))?;
    // SAFETY: the caller vouches for it.
    Ok(unsafe { OwnedFd::from_raw_fd(raw) }.try_clone()?)
}

/// A file descriptor as the driver takes it.
fn as_handle(file: &OwnedFd) -> *mut c_void {
    ptr::without_provenance_mut(file.as_raw_fd() as usize)
}

impl fmt::Debug for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.contents.subject {
            Subject::Memory(extent, _) => write!(f, "descriptor of {} bytes", extent.bytes),
            Subject::Event(_) => f.write_str("descriptor of an event"),
        }
    }
}
