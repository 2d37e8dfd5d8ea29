//! Addresses and physical memory as separate things, and a vector that is built from them.

mod mapping;
mod vec;

use cuda_driver::{Device, Error, ErrorKind, MemoryKind, Result};

use crate::pages::Pages;

pub use mapping::{Mapping, PhysicalMemory, Reservation};
pub use vec::VirtualVec;

/// A large copy runs a few percent slower in aligned pieces of 8 MiB than in these, and a fifth or
/// more slower in pieces of 2 MiB. Larger ones gain nothing.
pub(crate) const FAST_CHUNK: usize = 32 << 20;

/// A source of [`Reservation`]s and [`PhysicalMemory`] for one device, on it or on the host.
///
/// ```
/// # cuda_sim::init();
/// use cuda_driver::{Device, OwnedSlice};
/// use cuda_mem::VirtualMemory;
///
/// let device = Device::open(0)?;
/// let stream = device.new_stream()?;
/// let memory = VirtualMemory::new(&device)?;
/// let mapping = memory.reserve(1 << 30)?.map(0, &memory.create(4)?)?;
/// // SAFETY: the mapping holds the element, and nothing else uses it.
/// let mut value = unsafe { OwnedSlice::borrow_raw(&stream, mapping.address(), 1, mapping) }?;
/// value.fill(&stream, 7)?;
/// assert_eq!(value.get(&stream, 0)?, 7);
/// # Ok::<(), cuda_mem::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct VirtualMemory(pub(crate) Pages);

impl VirtualMemory {
    /// The memory of `device`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] if it has no virtual memory management.
    pub fn new(device: &Device) -> Result<Self> {
        Self::at(device, None, false)
    }

    /// Pinned host memory that the host and `device` reach, on `node`, or else on the one nearest
    /// to the device.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] if the device cannot map such memory.
    pub fn on_host(device: &Device, node: Option<u16>) -> Result<Self> {
        Self::at(device, Some(node.map_or_else(|| crate::pages::nearest_node(device), Ok)?), false)
    }

    /// The same, but such that other processes can open it through a
    /// [`Descriptor`](crate::Descriptor).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] if the device cannot share memory by file descriptor.
    pub fn shareable(self) -> Result<Self> {
        Self::at(self.0.device(), self.0.node(), true)
    }

    pub(crate) fn at(device: &Device, node: Option<u16>, is_shareable: bool) -> Result<Self> {
        let place = node.map_or_else(String::new, |node| format!(" on the host's node {node}"));
        let what = format!("{}virtual memory{place}", if is_shareable { "shareable " } else { "" });
        let pages = Pages::at(device, node, is_shareable)
            .map_err(|error| error.context(format!("asking for {what}")))?;
        let lacking = || {
            Error::new(ErrorKind::Unsupported, format!("{device:?} has no {what}; use a `Buffer`"))
        };
        pages.map(Self).ok_or_else(lacking)
    }

    /// What every size is rounded up to, and every offset is a multiple of.
    #[doc(alias = "cuMemGetAllocationGranularity")]
    pub fn page_size(&self) -> usize {
        self.0.size() as usize
    }

    /// What its memory is: the device's, or pinned.
    pub fn kind(&self) -> MemoryKind {
        if self.0.node().is_some() { MemoryKind::Pinned } else { MemoryKind::Device }
    }

    /// At least one page, and at least `bytes`.
    fn whole_pages(&self, bytes: usize) -> Result<usize> {
        let rounded = bytes.max(1).checked_next_multiple_of(self.page_size());
        rounded
            .filter(|&size| size <= isize::MAX as usize)
            .ok_or_else(|| Error::out_of_memory(bytes))
    }
}
