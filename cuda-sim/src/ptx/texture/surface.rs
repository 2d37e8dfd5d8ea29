//! Finds the bytes that a load or a store on a surface accesses.

use super::descriptor::Image;
use crate::ptx::error::Cause;

/// What an access does if its coordinates are outside the surface.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::ptx) enum OutOfRange {
    Trap,
    Clamp,
    /// A load gives zeros, and a store does nothing.
    Zero,
}

/// Returns the address of the `size` bytes at `coordinates`, or `None` if nothing is accessed. The
/// first coordinate counts bytes.
pub(in crate::ptx) fn locate(
    image: &Image,
    coordinates: [i64; 3],
    size: u64,
    mode: OutOfRange,
) -> Result<Option<u64>, Cause> {
    if coordinates[0] % size as i64 != 0 {
        return Err(Cause::Misaligned { address: coordinates[0] as u64, size: size as usize });
    }
    let [width, height, depth] = image.extent.map(i64::from);
    let accesses_in_row = width * image.texel_bytes() as i64 / size as i64;
    let last = [(accesses_in_row - 1) * size as i64, height - 1, depth - 1];
    let [x, y, z] = [0, 1, 2].map(|axis| coordinates[axis].min(last[axis]).max(0));
    if accesses_in_row > 0 && ([x, y, z] == coordinates || mode == OutOfRange::Clamp) {
        return Ok(Some(image.row(y as u64, z as u64) + x as u64));
    }
    match mode {
        OutOfRange::Trap => Err(Cause::OutsideSurface(coordinates)),
        _ => Ok(None),
    }
}
