//! From a generic address to its bytes, with every bound checked.

use super::block::Common;
use super::warp::{Path, Stop};
use super::{Context, Memory};
use crate::ptx::program::{WARP, window};
use crate::ptx::{Access, Cause};

/// The memory that one path can reach.
pub(super) struct Spaces<'a> {
    global: &'a mut dyn Memory,
    shared: &'a mut [u8],
    local: &'a mut [Vec<u8>; WARP],
    /// The end of the innermost frame.
    local_bytes: usize,
    parameters: &'a [u8],
    /// A copy of the parameters that were asked for, which cannot be written.
    copy: [u8; 32],
}

impl<'a> Spaces<'a> {
    #[inline]
    pub(super) fn new(
        local: &'a mut [Vec<u8>; WARP],
        path: &Path,
        block: &'a mut Common,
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

    /// `size` is a power of two, up to 32.
    #[inline]
    pub(super) fn reach(
        &mut self,
        lane: usize,
        address: u64,
        size: usize,
        access: Access,
    ) -> Result<&mut [u8], Stop> {
        if address & (size as u64 - 1) != 0 {
            return Err((lane, Cause::Misaligned { address, size }));
        }
        let (window, offset) = window::split(address);
        let range = offset as usize..offset as usize + size;
        let beyond = |space, limit| (lane, Cause::Beyond { space, offset, size, access, limit });
        match window {
            window::SHARED => {
                let limit = self.shared.len();
                self.shared.get_mut(range).ok_or_else(|| beyond("shared", limit))
            }
            window::LOCAL => {
                let limit = self.local_bytes;
                self.local[lane][..limit].get_mut(range).ok_or_else(|| beyond("local", limit))
            }
            window::PARAMETERS if access.writes() => {
                Err((lane, Cause::Undefined("writes to the kernel's parameters")))
            }
            window::PARAMETERS => {
                let bytes = self.parameters.get(range);
                let bytes = bytes.ok_or_else(|| beyond("parameter", self.parameters.len()))?;
                store(&mut self.copy[..size.min(8)], load(&bytes[..size.min(8)]));
                if size > 8 {
                    self.copy[..size].copy_from_slice(bytes);
                }
                Ok(&mut self.copy[..size])
            }
            _ => self.global.reach(address, size, access).ok_or((lane, Cause::Refused)),
        }
    }
}

/// The value in up to 8 bytes. The usual sizes are spelled out, to spare a call of `memcpy`.
#[inline]
pub(super) fn load(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)),
    }
}

#[inline]
pub(super) fn store(bytes: &mut [u8], value: u64) {
    let value = value.to_le_bytes();
    match bytes.len() {
        4 => bytes.copy_from_slice(&value[..4]),
        8 => bytes.copy_from_slice(&value),
        _ => bytes.iter_mut().zip(value).for_each(|(byte, value)| *byte = value),
    }
}
