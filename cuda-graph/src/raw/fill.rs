//! The parameters of a fill node.

use cuda_driver::Device;
use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};

use super::calls::{node_params, output_of};

/// A fill of `height` rows of `width` elements.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Fill {
    address: u64,
    value: u32,
    element_size: u32,
    width: usize,
    height: usize,
    pitch: usize,
}

impl Fill {
    /// A fill that repeats `word`, which has 1, 2 or 4 bytes, over one row of `bytes` at `address`.
    pub(crate) fn new(address: u64, bytes: usize, word: &[u8]) -> Self {
        let value = word.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte));
        let element_size = word.len() as u32;
        let width = bytes / word.len();
        Self { address, value, element_size, width, height: 1, pitch: 0 }
    }

    /// Reads the fill that `node` does.
    ///
    /// # Safety
    ///
    /// The [rules for raw graphs](crate::raw) apply. `node` must be a live fill node.
    pub(crate) unsafe fn of_node(node: sys::CUgraphNode) -> Result<Self> {
        // SAFETY: the caller promises a live fill node, and the pointer is valid for a write.
        let fill = output_of(|fill| unsafe { sys::cuGraphMemsetNodeGetParams(node, fill) })?;
        Ok(Self {
            address: fill.dst,
            value: fill.value,
            element_size: fill.elementSize,
            width: fill.width,
            height: fill.height.max(1),
            pitch: if fill.height > 1 { fill.pitch } else { 0 },
        })
    }

    /// Whether an executable has to be instantiated with this fill, and cannot be changed to it. If
    /// a node is changed to a fill of 2-byte elements, the driver may mix up the two bytes from the
    /// second launch on.
    pub(crate) fn needs_instantiation(&self) -> bool {
        self.element_size == 2
    }

    /// Whether the fill has one row. The driver can resize only such fills in an executable.
    pub(crate) fn is_one_row(&self) -> bool {
        self.height == 1
    }

    pub(crate) fn params(&self, device: &Device) -> sys::CUgraphNodeParams {
        node_params(Type::CU_GRAPH_NODE_TYPE_MEMSET, |params| {
            params.memset = sys::CUDA_MEMSET_NODE_PARAMS_v2 {
                dst: self.address,
                pitch: self.pitch,
                value: self.value,
                elementSize: self.element_size,
                width: self.width,
                height: self.height,
                ctx: device.as_raw(),
            }
        })
    }
}
