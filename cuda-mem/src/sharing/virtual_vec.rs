//! Exporting and importing the physical memory of a `VirtualVec`.

use std::os::fd::OwnedFd;

use cuda_driver::ext::base::invalid;
use cuda_driver::{Device, ErrorKind, Result, ext};
use cuda_sys::driver as sys;

use super::files::{as_os_handle, export_file};
use super::format::{Extent, Residence, Source, Subject};
use super::import::Import;
use crate::pages::FILE_HANDLE;
use crate::virtual_memory::{PhysicalMemory, VirtualMemory};

/// Exports as many of a vector's `pieces` as its first `bytes` need.
pub(super) fn export(
    source: &VirtualMemory,
    pieces: &[PhysicalMemory],
    bytes: usize,
) -> Result<(Subject, Vec<OwnedFd>)> {
    let pages = source.pages();
    if !pages.is_shareable() || bytes == 0 {
        return Err(invalid(
            "a vector can be shared only if it is not empty and uses shareable `VirtualMemory`",
        ));
    }
    let mut files = Vec::new();
    let mut sizes = Vec::new();
    let mut exported_bytes = 0;
    for piece in pieces {
        // SAFETY: the piece's handle is live, and the driver writes a new file descriptor.
        let file = unsafe {
            export_file(pages.device(), |file| {
                sys::cuMemExportToShareableHandle(file, piece.handle, FILE_HANDLE, 0)
            })
        }?;
        files.push(file);
        sizes.push(piece.size() as u64);
        exported_bytes += piece.size();
        if exported_bytes >= bytes {
            break;
        }
    }
    let residence = match pages.node() {
        Some(node) => Residence::Host(node),
        None => Residence::Device(pages.device().properties().uuid),
    };
    let extent = Extent { residence, offset: 0, bytes: bytes as u64 };
    Ok((Subject::Memory(extent, Source::Pieces(sizes)), files))
}

/// Imports one piece for each of `files`, and maps the pieces in order into a new reservation.
///
/// # Safety
///
/// The arguments must come from a descriptor that meets the conditions of
/// [`Descriptor::open`](crate::Descriptor::open).
pub(super) unsafe fn import(
    device: &Device,
    residence: Residence,
    sizes: &[u64],
    files: &[OwnedFd],
) -> Result<Import> {
    let node = if let Residence::Host(node) = residence { Some(node) } else { None };
    let source = VirtualMemory::at(device, node, true)?;
    let mut pieces = Vec::new();
    for (file, &size) in files.iter().zip(sizes) {
        let mut handle = 0;
        // SAFETY: `handle` is valid for a write, and the driver checks the file descriptor.
        ext::device::enter(device, || unsafe {
            sys::cuMemImportFromShareableHandle(&mut handle, as_os_handle(file), FILE_HANDLE)
        })?;
        let pages = source.pages().clone();
        pieces.push(PhysicalMemory { pages, handle, size: size as usize, held: None });
    }
    let size = sizes.iter().copied().fold(0, u64::saturating_add);
    let reservation = source.reserve(size as usize)?;
    // The driver maps a handle only at its true size, so this also checks the sizes.
    let mappings = reservation.map_all(0, &pieces).map_err(|error| match error.kind() {
        ErrorKind::Unsupported => invalid(format!("the descriptor misstates a size: {error}")),
        _ => error,
    })?;
    Ok(Import { address: reservation.address(), size, keep_open: Some(Box::new(mappings)) })
}
