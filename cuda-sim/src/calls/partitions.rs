//! Green contexts, as far as their streams go. Those count as streams of the primary context.

use std::ops::Range;

use cuda_sys::driver::{
    CUdevResource, CUdevResourceDesc, CUdevResourceType as Type, CUdevSmResource, CUgreenCtx,
    CUresult, CUstream,
};

use super::devices::limit;
use super::{array, check_flags, offer, out, streams};
use crate::CUdevice_attribute as Attribute;
use crate::report::{Status, ensure};
use crate::world::Partition;

/// Groups are multiples of this many SMs.
const GROUP: u32 = 2;

exports! { w;
    cuDeviceGetDevResource(device: i32, to: *mut CUdevResource, type_: Type) => {
        w.device(device).and(ensure(type_ == Type::CU_DEV_RESOURCE_TYPE_SM))?;
        out(to)?.set(resource(0..limit(w, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) as u32))
    };
    cuDevSmResourceSplitByCount(
        groups: *mut CUdevResource, count: *mut u32, whole: *const CUdevResource,
        rest: *mut CUdevResource, flags: u32, least: u32,
    ) => {
        check_flags(flags, 3, 0)?;
        let whole = sms(&array(whole, 1)?[0])?;
        if least > whole.len() as u32 {
            return Err(CUresult::CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION.into());
        }
        let size = least.max(1).next_multiple_of(GROUP);
        let room = if groups.is_null() { u32::MAX } else { array(count, 1)?[0] };
        let made = room.min(whole.len() as u32 / size);
        let start = |group: u32| whole.start + group * size;
        for group in (0..made).filter(|_| !groups.is_null()) {
            out(groups.add(group as usize))?.set(resource(start(group)..start(group + 1)))?;
        }
        offer(rest, resource(start(made)..whole.end)).and(out(count)?.set(made))
    };
    cuDevResourceGenerateDesc(to: *mut CUdevResourceDesc, groups: *mut CUdevResource, count: u32) => {
        ensure(count > 0)?;
        let all: Vec<_> = array(groups, count as usize)?.iter().map(sms).collect::<Status<_>>()?;
        out(to)?.set_handle(w.descriptions.add(all.into_iter().flatten().collect()))
    };
    cuGreenCtxCreate(to: *mut CUgreenCtx, of: CUdevResourceDesc, device: i32, flags: u32) => {
        ensure(flags == 1)?;
        let context = w.devices[w.device(device)?].primary;
        let sms = w.descriptions.get(of.addr())?.clone();
        out(to)?.set_handle(w.partitions.add(Partition { context, sms }))
    };
    cuGreenCtxDestroy(partition: CUgreenCtx) => w.partitions.remove(partition.addr()).map(drop);
    cuGreenCtxStreamCreate(to: *mut CUstream, partition: CUgreenCtx, flags: u32, priority: i32) => {
        ensure(flags == 1)?;
        let Partition { context, sms } = w.partitions.get(partition.addr())?.clone();
        let context = w.usable(context)?;
        let stream = streams::create_in(w, context, flags, priority)?;
        w.streams[stream].partition = Some(sms);
        out(to)?.set_handle(stream)
    };
}

/// The number of its first SM goes where the driver keeps its own notes.
fn resource(sms: Range<u32>) -> CUdevResource {
    let mut resource = CUdevResource::default();
    if !sms.is_empty() {
        resource.type_ = Type::CU_DEV_RESOURCE_TYPE_SM;
        resource._internal_padding[..4].copy_from_slice(&sms.start.to_ne_bytes());
        let mut sm = CUdevSmResource { smCount: sms.len() as u32, ..Default::default() };
        (sm.minSmPartitionSize, sm.smCoscheduledAlignment) = (GROUP, GROUP);
        resource.__bindgen_anon_1.sm = sm;
    }
    resource
}

fn sms(resource: &CUdevResource) -> Status<Range<u32>> {
    ensure(resource.type_ == Type::CU_DEV_RESOURCE_TYPE_SM)?;
    let first =
        u32::from_ne_bytes(*resource._internal_padding.first_chunk().expect("it is longer"));
    // SAFETY: the type says which field there is.
    Ok(first..first.saturating_add(unsafe { resource.__bindgen_anon_1.sm.smCount }))
}
