//! Resolves a generic address to its bytes in global, shared, local or parameter memory, and checks
//! alignment and bounds.

use super::context::{BlockState, Context};
use super::warp::{LaneFault, Path};
use crate::ptx::access::{Access, GlobalMemory};
use crate::ptx::compound::LaneMemory;
use crate::ptx::error::Cause;
use crate::ptx::program::{WARP_SIZE, window};

/// The memory that the lanes of one path can access.
pub(super) struct Spaces<'a> {
    global: &'a mut dyn GlobalMemory,
    shared: &'a mut [u8],
    local: &'a mut [Vec<u8>; WARP_SIZE],
    /// The end of the innermost frame. Local memory after that is out of bounds.
    local_bytes: usize,
    parameters: &'a [u8],
    /// A buffer for reads of the parameters, which are immutable and so cannot be lent as `&mut`.
    copy: [u8; 32],
}

impl<'a> Spaces<'a> {
    #[inline]
    pub(super) fn new(
        local: &'a mut [Vec<u8>; WARP_SIZE],
        path: &Path,
        block: &'a mut BlockState,
        context: &'a mut Context,
    ) -> Self {
        let launch = context.launch;
        Self {
            global: context.memory,
            shared: &mut block.memory,
            local,
            local_bytes: path.frame.first_byte
                + launch.program.functions[path.frame.function].frame_bytes,
            parameters: &launch.parameters,
            copy: [0; 32],
        }
    }

    /// Returns the `size` bytes at `address` for `lane`. `size` is a power of two, and at most 32.
    #[inline]
    pub(super) fn bytes(
        &mut self,
        lane: usize,
        address: u64,
        size: usize,
        access: Access,
    ) -> Result<&mut [u8], LaneFault> {
        if address & (size as u64 - 1) != 0 {
            return Err((lane, Cause::Misaligned { address, size }));
        }
        let (window, offset) = window::split(address);
        let range = offset as usize..offset as usize + size;
        let out_of_range =
            |space, limit| (lane, Cause::OutOfRange { space, offset, size, access, limit });
        match window {
            window::SHARED => {
                let limit = self.shared.len();
                self.shared.get_mut(range).ok_or_else(|| out_of_range("shared", limit))
            }
            window::LOCAL => {
                let limit = self.local_bytes;
                self.local[lane][..limit].get_mut(range).ok_or_else(|| out_of_range("local", limit))
            }
            window::PARAMETERS if access.writes() => {
                Err((lane, Cause::Undefined("writes to the kernel's parameters")))
            }
            window::PARAMETERS => {
                let bytes = self.parameters.get(range);
                let bytes =
                    bytes.ok_or_else(|| out_of_range("parameter", self.parameters.len()))?;
                // For the usual small sizes, this avoids a call of `memcpy`.
                store(&mut self.copy[..size.min(8)], load(&bytes[..size.min(8)]));
                if size > 8 {
                    self.copy[..size].copy_from_slice(bytes);
                }
                Ok(&mut self.copy[..size])
            }
            _ => self.global.bytes(address, size, access).ok_or((lane, Cause::InvalidGlobalAccess)),
        }
    }
}

impl LaneMemory for Spaces<'_> {
    fn read(&mut self, lane: usize, address: u64, bytes: &mut [u8]) -> Result<(), LaneFault> {
        bytes.copy_from_slice(self.bytes(lane, address, bytes.len(), Access::Read)?);
        Ok(())
    }

    fn write(&mut self, lane: usize, address: u64, bytes: &[u8]) -> Result<(), LaneFault> {
        self.bytes(lane, address, bytes.len(), Access::Write)?.copy_from_slice(bytes);
        Ok(())
    }
}

/// Reads a little-endian value of up to 8 bytes. The usual sizes have their own cases, which avoid
/// a call of `memcpy`.
#[inline]
pub(super) fn load(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)),
    }
}

/// Writes the low bytes of `value`, as the reverse of [`load`].
#[inline]
pub(super) fn store(bytes: &mut [u8], value: u64) {
    let value = value.to_le_bytes();
    match bytes.len() {
        4 => bytes.copy_from_slice(&value[..4]),
        8 => bytes.copy_from_slice(&value),
        _ => bytes.iter_mut().zip(value).for_each(|(byte, value)| *byte = value),
    }
}
