//! The calls for green contexts, which partition a device's SMs.
//!
//! Only their streams are modelled. Such a stream belongs to the primary context, and its kernels
//! report SM numbers from the partition.

use std::ops::Range;

use cuda_sys::driver::{
    CUdevResource, CUdevResourceDesc, CUdevResourceType as Type, CUdevSmResource,
    CUdevice_attribute as Attribute, CUgreenCtx, CUgreenCtxCreate_flags, CUresult, CUstream,
    CUstream_flags,
};

use super::arguments::{array, check_flags, input, output, write_optional};
use super::devices::limit;
use super::entry::exports;
use super::streams;
use crate::report::{Status, ensure};
use crate::world::Partition;

/// The number of SMs in a group is a multiple of this.
const SM_GRANULARITY: u32 = 2;

exports!(
    fn cuDeviceGetDevResource(world: _, device: i32, resource: *mut CUdevResource, type_: Type) {
        world.device(device)?;
        ensure(type_ == Type::CU_DEV_RESOURCE_TYPE_SM)?;
        let sm_count = limit(world, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        output(resource)?.set(to_resource(0..sm_count as u32))
    }

    /// With null `groups`, this only counts how many groups there could be.
    fn cuDevSmResourceSplitByCount(
        world: _,
        groups: *mut CUdevResource,
        count: *mut u32,
        whole: *const CUdevResource,
        remainder: *mut CUdevResource,
        flags: u32,
        min_sms: u32,
    ) {
        check_flags(flags, 0b11, 0)?;
        let whole = to_sms(input(whole)?)?;
        if min_sms > whole.len() as u32 {
            return Err(CUresult::CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION.into());
        }
        let size = min_sms.max(1).next_multiple_of(SM_GRANULARITY);
        let start = |group: u32| whole.start + group * size;
        let mut group_count = whole.len() as u32 / size;
        if !groups.is_null() {
            group_count = group_count.min(*input(count)?);
            for group in 0..group_count {
                let resource = to_resource(start(group)..start(group + 1));
                output(groups.add(group as usize))?.set(resource)?;
            }
        }
        write_optional(remainder, to_resource(start(group_count)..whole.end));
        output(count)?.set(group_count)
    }

    fn cuDevResourceGenerateDesc(
        world: _,
        description: *mut CUdevResourceDesc,
        groups: *mut CUdevResource,
        count: u32,
    ) {
        ensure(count > 0)?;
        let mut sms = Vec::new();
        for group in array(groups, count as usize)? {
            sms.extend(to_sms(group)?);
        }
        output(description)?.set_handle(world.resource_descriptions.add(sms.into()))
    }

    fn cuGreenCtxCreate(
        world: _,
        partition: *mut CUgreenCtx,
        description: CUdevResourceDesc,
        device: i32,
        flags: u32,
    ) {
        ensure(flags == CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM.0)?;
        let context = world.devices[world.device(device)?].primary;
        let sms = world.resource_descriptions.get(description.addr())?.clone();
        output(partition)?.set_handle(world.partitions.add(Partition { context, sms }))
    }

    fn cuGreenCtxDestroy(world: _, partition: CUgreenCtx) {
        world.partitions.remove(partition.addr()).map(drop)
    }

    fn cuGreenCtxStreamCreate(
        world: _,
        stream: *mut CUstream,
        partition: CUgreenCtx,
        flags: u32,
        priority: i32,
    ) {
        ensure(flags == CUstream_flags::CU_STREAM_NON_BLOCKING.0)?;
        let Partition { context, sms } = world.partitions.get(partition.addr())?.clone();
        world.usable_context(context)?;
        let handle = streams::create_in(world, context, flags, priority)?;
        world.streams[handle].partition = Some(sms);
        output(stream)?.set_handle(handle)
    }
);

/// Describes a range of SMs to the program. The number of the first SM is stored in the bytes that
/// the struct reserves for the driver.
fn to_resource(sms: Range<u32>) -> CUdevResource {
    let mut resource = CUdevResource::default();
    if !sms.is_empty() {
        resource.type_ = Type::CU_DEV_RESOURCE_TYPE_SM;
        resource._internal_padding[..4].copy_from_slice(&sms.start.to_ne_bytes());
        resource.__bindgen_anon_1.sm = CUdevSmResource {
            smCount: sms.len() as u32,
            minSmPartitionSize: SM_GRANULARITY,
            smCoscheduledAlignment: SM_GRANULARITY,
        };
    }
    resource
}

/// The reverse of [`to_resource`].
fn to_sms(resource: &CUdevResource) -> Status<Range<u32>> {
    ensure(resource.type_ == Type::CU_DEV_RESOURCE_TYPE_SM)?;
    let start = resource._internal_padding.first_chunk().expect("the padding has over 4 bytes");
    let start = u32::from_ne_bytes(*start);
    // SAFETY: the type says that the union holds `sm`.
    let count = unsafe { resource.__bindgen_anon_1.sm.smCount };
    Ok(start..start.saturating_add(count))
}
