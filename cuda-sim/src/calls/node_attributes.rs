//! The calls that read and set the launch attributes of kernel nodes.

use std::mem;

use cuda_sys::driver::{CUgraphNode, CUkernelNodeAttrID, CUkernelNodeAttrValue};

use super::arguments::{input, output};
use super::clusters::{check_attributes, set_attribute};
use super::entry::exports;
use super::nodes::kernel_params;
use crate::ptx::{Launch, LaunchAttributes};
use crate::report::{INVALID_VALUE, Status, ensure};
use crate::table::Handle;
use crate::world::World;

exports!(
    fn cuGraphKernelNodeSetAttribute(
        world: _,
        node: CUgraphNode,
        id: CUkernelNodeAttrID,
        value: *const CUkernelNodeAttrValue,
    ) {
        let mut attributes = launch_of(world, node.addr())?.attributes;
        let value = input(value)?;
        if id != CUkernelNodeAttrID::CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE {
            // The edges of a node say whether it is programmatic.
            ensure(
                id != CUkernelNodeAttrID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            )?;
            set_attribute(&mut attributes, id, value)?;
            return change_attributes(world, node.addr(), attributes);
        }
        // A node cannot stop being device-updatable.
        ensure(value.deviceUpdatableKernelNode.deviceUpdatable == 1)?;
        world.nodes[node.addr()].is_device_updatable = true;
        Ok(())
    }

    fn cuGraphKernelNodeCopyAttributes(world: _, to: CUgraphNode, from: CUgraphNode) {
        for node in [to, from] {
            ensure(!world.nodes.get(node.addr())?.is_device_updatable)?;
        }
        let attributes = launch_of(world, from.addr())?.attributes;
        change_attributes(world, to.addr(), attributes)
    }

    /// The attributes that are hints have no effect and are not stored, so they read as if they had
    /// not been set.
    fn cuGraphKernelNodeGetAttribute(
        world: _,
        node: CUgraphNode,
        id: CUkernelNodeAttrID,
        value: *mut CUkernelNodeAttrValue,
    ) {
        let attributes = launch_of(world, node.addr())?.attributes;
        let mut found: CUkernelNodeAttrValue = mem::zeroed();
        if id == CUkernelNodeAttrID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION {
            [found.clusterDim.x, found.clusterDim.y, found.clusterDim.z] =
                attributes.cluster.unwrap_or_default();
        } else if id == CUkernelNodeAttrID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE {
            found.cooperative = attributes.is_cooperative.into();
        } else if id == CUkernelNodeAttrID::CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE
            && world.nodes[node.addr()].is_device_updatable
        {
            found.deviceUpdatableKernelNode.deviceUpdatable = 1;
            found.deviceUpdatableKernelNode.devNode = node.cast();
        }
        output(value)?.set(found)
    }
);

/// Returns the launch of a kernel node.
fn launch_of(world: &mut World, node: Handle) -> Status<&mut Launch> {
    Ok(world.nodes.get(node)?.job.launch_mut().ok_or(INVALID_VALUE)?)
}

/// Gives a kernel node new `attributes`, if its launch is valid with them.
fn change_attributes(world: &mut World, node: Handle, attributes: LaunchAttributes) -> Status {
    let function = kernel_params(world, node)?.func.addr();
    let launch = Launch { attributes, ..launch_of(world, node)?.clone() };
    check_attributes(world, function, &launch)?;
    launch_of(world, node)?.attributes = attributes;
    Ok(())
}
