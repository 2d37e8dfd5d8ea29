//! Exporting and importing the physical memory of a `VirtualVec`.

use cuda_driver::ext::base::invalid;
use cuda_driver::{Device, ErrorKind, Result};
use cuda_sys::driver as sys;

use super::format::{Extent, Residence, Source, Subject};
use super::handles::{HandleRef, Handles};
use super::import::Import;
use crate::pages::Sharing;
use crate::virtual_memory::{PhysicalMemory, VirtualMemory};

/// Exports as many of a vector's `pieces` as its first `bytes` need.
pub(super) fn export(
    source: &VirtualMemory,
    pieces: &[PhysicalMemory],
    bytes: usize,
) -> Result<(Subject, Handles)> {
    let pages = source.pages();
    if pages.sharing() == Sharing::None || bytes == 0 {
        return Err(invalid(
            "a vector can be shared only if it is not empty and uses shareable `VirtualMemory`",
        ));
    }
    let mut handles = Handles::default();
    let mut sizes = Vec::new();
    let mut exported_bytes = 0;
    for piece in pieces {
        // SAFETY: the piece's handle is live, and the driver writes a new one.
        unsafe {
            handles.add(pages.device(), pages.sharing(), |place, type_| {
                sys::cuMemExportToShareableHandle(place, piece.handle, type_, 0)
            })
        }?;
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
    Ok((Subject::Memory(extent, Source::Pieces(sizes)), handles))
}

/// Imports one piece for each of `handles`, and maps the pieces in order into a new reservation.
///
/// # Safety
///
/// The arguments must come from a descriptor that meets the conditions of
/// [`Descriptor::open`](crate::Descriptor::open).
pub(super) unsafe fn import(
    device: &Device,
    residence: Residence,
    sizes: &[u64],
    handles: &[HandleRef],
) -> Result<Import> {
    let node = if let Residence::Host(node) = residence { Some(node) } else { None };
    let sharing = handles.first().map_or(Sharing::File, |handle| handle.sharing());
    let source = VirtualMemory::at(device, node, sharing)?;
    let mut pieces = Vec::new();
    for (shared, &size) in handles.iter().zip(sizes) {
        let pages = source.pages().for_import();
        let mut handle = 0;
        // SAFETY: `handle` is valid for a write, and the driver checks the shared handle.
        shared.import(device, |raw, type_| unsafe {
            sys::cuMemImportFromShareableHandle(&mut handle, raw, type_)
        })?;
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
