//! Sharing the physical memory of a virtual vector.

use std::os::fd::OwnedFd;

use cuda_driver::ext::base::invalid;
use cuda_driver::{Device, ErrorKind, Result, ext};
use cuda_sys::driver as sys;

use super::format::{Extent, Home, Source, Subject};
use super::{Descriptor, Keep, as_handle, new_file};
use crate::virtual_memory::{PhysicalMemory, VirtualMemory};

pub(super) fn export(
    source: &VirtualMemory,
    pieces: &[PhysicalMemory],
    bytes: usize,
) -> Result<Descriptor> {
    let (pages, kind) = (&source.0, crate::pages::handle_type(true));
    if !pages.is_shareable() || bytes == 0 {
        return Err(invalid(
            "only a vector that is not empty and has shareable `VirtualMemory` can be shared",
        ));
    }
    let (mut files, mut sizes, mut left) = (Vec::new(), Vec::new(), bytes);
    for piece in pieces {
        // SAFETY: the handle is live, and the driver writes a new file descriptor.
        files.push(unsafe {
            new_file(pages.device(), |file| {
                sys::cuMemExportToShareableHandle(file, piece.handle, kind, 0)
            })
        }?);
        sizes.push(piece.size() as u64);
        left = left.saturating_sub(piece.size());
        if left == 0 {
            break;
        }
    }
    let home = pages.node().map_or(Home::Device(pages.device().properties().uuid), Home::Host);
    let extent = Extent { home, offset: 0, bytes: bytes as u64 };
    Ok(Descriptor::new(Subject::Memory(extent, Source::Pieces(sizes)), files))
}

/// # Safety
///
/// As [`Descriptor::open`].
pub(super) unsafe fn open(
    device: &Device,
    home: Home,
    sizes: &[u64],
    files: &[OwnedFd],
) -> Result<(u64, u64, Keep)> {
    let node = if let Home::Host(node) = home { Some(node) } else { None };
    let source = VirtualMemory::at(device, node, true)?;
    let import = |(file, &size)| {
        let (mut handle, kind) = (0, crate::pages::handle_type(true));
        // SAFETY: the pointer is valid for a write, and the driver checks the file.
        ext::device::enter(device, || unsafe {
            sys::cuMemImportFromShareableHandle(&mut handle, as_handle(file), kind)
        })?;
        Ok(PhysicalMemory { pages: source.0.clone(), handle, size: size as usize })
    };
    let pieces = files.iter().zip(sizes).map(import).collect::<Result<Vec<_>>>()?;
    let total = sizes.iter().fold(0u64, |total, &size| total.saturating_add(size));
    let reservation = source.reserve(total as usize)?;
    // The driver maps a handle only at its true size.
    let mappings = reservation.map_all(0, &pieces).map_err(|error| match error.kind() {
        ErrorKind::Unsupported => invalid(format!("the descriptor misstates a size: {error}")),
        _ => error,
    })?;
    Ok((reservation.address(), total, Keep { _mappings: mappings, _opening: None }))
}
