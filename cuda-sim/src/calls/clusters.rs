//! The launch attributes for clusters and cooperative grids: their limits, and the calls that query
//! those limits.

use cuda_sys::driver::{
    CUdevice_attribute as DeviceAttribute, CUfunction, CUlaunchAttributeID as Id,
    CUlaunchAttributeValue, CUlaunchConfig, CUresult,
};

use super::arguments::{array, input, output};
use super::devices::limit;
use super::entry::exports;
use super::functions::{blocks_per_sm, kernel};
use super::libraries::resolve_function;
use crate::ptx::{Launch, LaunchAttributes, volume};
use crate::report::{Failure, Status, ensure};
use crate::table::Handle;
use crate::world::World;

/// The most blocks that a cluster can have on every device.
const MAX_PORTABLE_CLUSTER_BLOCKS: u64 = 8;
/// The most blocks that a cluster can have on an H100, if its kernel allows that.
const MAX_CLUSTER_BLOCKS: u64 = 16;
const INVALID_CLUSTER_SIZE: CUresult = CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE;

exports!(
    fn cuOccupancyMaxActiveClusters(
        world: _,
        count: *mut i32,
        function: CUfunction,
        config: *const CUlaunchConfig,
    ) {
        let config = input(config)?;
        let function = function_of(world, function.addr(), config)?;
        let cluster = read_attributes(config)?.cluster.or(kernel(world, function)?.clusters.size);
        let cluster = cluster.ok_or(INVALID_CLUSTER_SIZE)?;
        check_cluster(
            world,
            function,
            cluster,
            [config.gridDimX, config.gridDimY, config.gridDimZ],
        )?;
        output(count)?.set((resident_blocks_of(world, function, config)? / volume(cluster)) as i32)
    }

    fn cuOccupancyMaxPotentialClusterSize(
        world: _,
        blocks: *mut i32,
        function: CUfunction,
        config: *const CUlaunchConfig,
    ) {
        let config = input(config)?;
        let function = function_of(world, function.addr(), config)?;
        let resident = resident_blocks_of(world, function, config)?;
        let allowed = match kernel(world, function)?.clusters.size {
            Some(size) => volume(size),
            None => max_cluster_blocks(world, function)?,
        };
        output(blocks)?.set(allowed.min(resident) as i32)
    }
);

/// Reads the attributes of a launch.
///
/// # Safety
///
/// `config.attrs` must point to `config.numAttrs` attributes, each with the value that its id
/// needs.
pub(super) unsafe fn read_attributes(config: &CUlaunchConfig) -> Status<LaunchAttributes> {
    let mut attributes = LaunchAttributes::default();
    // SAFETY: the caller guarantees that the array and its values are valid.
    unsafe {
        for attribute in array(config.attrs, config.numAttrs as usize)? {
            set_attribute(&mut attributes, attribute.id, &attribute.value)?;
        }
    }
    Ok(attributes)
}

/// Changes one of `attributes`. Those that are only hints have no effect here, and are not stored.
///
/// # Safety
///
/// `value` must hold the member that `id` needs.
pub(super) unsafe fn set_attribute(
    attributes: &mut LaunchAttributes,
    id: Id,
    value: &CUlaunchAttributeValue,
) -> Status {
    // SAFETY: each arm reads only the member for its id.
    unsafe {
        match id {
            Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => {
                let size = [value.clusterDim.x, value.clusterDim.y, value.clusterDim.z];
                attributes.cluster = (size != [0; 3]).then_some(size);
            }
            Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => {
                attributes.is_cooperative = value.cooperative != 0
            }
            Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION => {
                attributes.is_programmatic = value.programmaticStreamSerializationAllowed != 0;
            }
            Id::CU_LAUNCH_ATTRIBUTE_IGNORE
            | Id::CU_LAUNCH_ATTRIBUTE_PRIORITY
            | Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
            | Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
            | Id::CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {}
            other => return Err(Failure::not_modelled(format!("{other:?}"))),
        }
    }
    Ok(())
}

/// Checks the clusters of `launch`, whose kernel is `function`, and that its blocks can all run at
/// the same time if it is cooperative.
pub(super) fn check_attributes(world: &mut World, function: Handle, launch: &Launch) -> Status {
    match launch.explicit_cluster() {
        Some(cluster) => check_cluster(world, function, cluster, launch.blocks)?,
        None if launch.kernel().clusters.needs_size => return Err(INVALID_CLUSTER_SIZE.into()),
        None => {}
    }
    if launch.attributes.is_cooperative {
        require(world, DeviceAttribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)?;
        let sms = launch.partition.as_ref().map_or(launch.sm_count as usize, |sms| sms.len());
        let threads = volume(launch.threads) as i32;
        let resident = sms * blocks_per_sm(world, function, threads, launch.dynamic_shared_bytes)?;
        if volume(launch.blocks) > resident as u64 {
            return Err(CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE.into());
        }
    }
    Ok(())
}

/// Returns the function that `handle` stands for on the stream of `config`.
fn function_of(world: &mut World, handle: Handle, config: &CUlaunchConfig) -> Status<Handle> {
    let stream = world.resolve_stream(config.hStream.addr())?;
    resolve_function(world, handle, Some(world.streams[stream].context))
}

fn require(world: &World, feature: DeviceAttribute) -> Status {
    if limit(world, feature) == 0 { Err(CUresult::CUDA_ERROR_NOT_SUPPORTED.into()) } else { Ok(()) }
}

/// Checks that `function` can run a grid of `blocks` in clusters of this `size`.
fn check_cluster(world: &mut World, function: Handle, size: [u32; 3], blocks: [u32; 3]) -> Status {
    require(world, DeviceAttribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)?;
    let is_valid = (1..=max_cluster_blocks(world, function)?).contains(&volume(size))
        && kernel(world, function)?.clusters.accept(size, blocks);
    if is_valid { Ok(()) } else { Err(INVALID_CLUSTER_SIZE.into()) }
}

fn max_cluster_blocks(world: &mut World, function: Handle) -> Status<u64> {
    let of_kernel = kernel(world, function)?.clusters.max_blocks.unwrap_or(u64::MAX);
    let allows_large = world.functions[function].allows_large_clusters;
    Ok(of_kernel.min(if allows_large { MAX_CLUSTER_BLOCKS } else { MAX_PORTABLE_CLUSTER_BLOCKS }))
}

/// Returns how many blocks like those of `config` fit on the SMs of its stream.
fn resident_blocks_of(world: &mut World, function: Handle, config: &CUlaunchConfig) -> Status<u64> {
    let threads = volume([config.blockDimX, config.blockDimY, config.blockDimZ]);
    ensure(threads <= i32::MAX as u64)?;
    let per_sm = blocks_per_sm(world, function, threads as i32, config.sharedMemBytes as usize)?;
    let stream = world.resolve_stream(config.hStream.addr())?;
    let sms = match &world.streams[stream].partition {
        Some(sms) => sms.len(),
        None => limit(world, DeviceAttribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
    };
    Ok((sms * per_sm) as u64)
}
