//! Reading the parameters of a node, in order to set an executable's node to them.

use cuda_driver::Device;
use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};

use super::calls::{copy_params, host_params, node_params, output_of};
use super::fill::Fill;

/// The parameters of `node`, if it is a kernel, a callback, or a copy or a fill of one row. Those
/// are the kinds of captured work that an executable's node can be set to. A kernel's parameters
/// point into the node.
///
/// # Safety
///
/// The [rules for raw graphs](crate::raw) apply, and the context must be current. `node` must be a
/// live node of `type_`.
pub(crate) unsafe fn changeable_params(
    device: &Device,
    node: sys::CUgraphNode,
    type_: Type,
) -> Result<Option<sys::CUgraphNodeParams>> {
    // SAFETY: each call is given a live node of its type, and a pointer that is valid for a write.
    unsafe {
        Ok(match type_ {
            Type::CU_GRAPH_NODE_TYPE_KERNEL => {
                let kernel = output_of(|kernel| sys::cuGraphKernelNodeGetParams_v2(node, kernel))?;
                Some(kernel_params(&kernel))
            }
            Type::CU_GRAPH_NODE_TYPE_MEMCPY => {
                let copy = output_of(|copy| sys::cuGraphMemcpyNodeGetParams(node, copy))?;
                (copy.Height <= 1 && copy.Depth <= 1).then(|| copy_params(device, copy))
            }
            Type::CU_GRAPH_NODE_TYPE_MEMSET => {
                let fill = Fill::of_node(node)?;
                fill.is_one_row().then(|| fill.params(device))
            }
            Type::CU_GRAPH_NODE_TYPE_HOST => {
                let host = output_of(|host| sys::cuGraphHostNodeGetParams(node, host))?;
                Some(host_params(host.fn_, host.userData))
            }
            _ => None,
        })
    }
}

fn kernel_params(from: &sys::CUDA_KERNEL_NODE_PARAMS) -> sys::CUgraphNodeParams {
    node_params(Type::CU_GRAPH_NODE_TYPE_KERNEL, |params| {
        params.kernel = sys::CUDA_KERNEL_NODE_PARAMS_v3 {
            func: from.func,
            gridDimX: from.gridDimX,
            gridDimY: from.gridDimY,
            gridDimZ: from.gridDimZ,
            blockDimX: from.blockDimX,
            blockDimY: from.blockDimY,
            blockDimZ: from.blockDimZ,
            sharedMemBytes: from.sharedMemBytes,
            kernelParams: from.kernelParams,
            extra: from.extra,
            kern: from.kern,
            ctx: from.ctx,
        }
    })
}
