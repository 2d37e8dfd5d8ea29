//! Pools and mappings on the host, shareable handles, and compound copies.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::{null_mut, without_provenance_mut};

use crate::agree;
use crate::raw::*;

const FILE: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
const ALL: CUmemAccess_flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

fn on_node(id: i32) -> CUmemLocation {
    CUmemLocation::new(CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA, id)
}

fn all_for(location: CUmemLocation) -> CUmemAccessDesc {
    CUmemAccessDesc { location, flags: ALL }
}

fn pool_at(location: CUmemLocation) -> CUmemPoolProps {
    CUmemPoolProps {
        allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        location,
        ..Default::default()
    }
}

#[test]
fn a_host_pool_can_be_copied_from_but_not_filled_until_access_is_granted() {
    agree(&[], || {
        let ([a], plain, pool) =
            (streams(), allocate(16), made!(cuMemPoolCreate(&pool_at(on_node(0)))));
        let (x, mut device) = (made!(cuMemAllocFromPoolAsync(16, pool, a)), on_device(0));
        let mut flags = ALL;
        ok!(cuMemPoolGetAccess(&mut flags, pool, &mut device));
        assert_eq!(flags, CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE);
        let anywhere = CUmemLocation::new(CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST, 0);
        let shareable = CUmemPoolProps { handleTypes: FILE, ..pool_at(anywhere) };
        let file: *mut i32 = &mut -1;
        returns!(
            cuMemcpyAsync(plain, x, 16, a) => SUCCESS,
            cuMemsetD32Async(x, 5, 4, a) => INVALID_VALUE,
            cuMemPoolSetAccess(pool, &all_for(device), 1) => SUCCESS,
            cuMemsetD32Async(x, 5, 4, a) => SUCCESS,
            cuStreamSynchronize(a) => SUCCESS,
            cuMemPoolExportToShareableHandle(file.cast(), pool, FILE, 0) => INVALID_VALUE,
            cuMemPoolCreate(&mut null_mut(), &pool_at(on_node(999))) => INVALID_VALUE,
            cuMemPoolCreate(&mut null_mut(), &shareable) => INVALID_VALUE,
        );
        // SAFETY: the host reaches the pool, and the fill has finished.
        assert_eq!(unsafe { *(x as *const [u32; 4]) }, [5; 4]);
    });
}

#[test]
fn an_imported_handle_maps_only_whole_and_no_fill_crosses_mappings_last_granted_to_the_host() {
    agree(&[], || {
        let properties = CUmemAllocationProp {
            requestedHandleTypes: FILE,
            location: on_node(0),
            ..physical_properties()
        };
        let (own, mut raw) = (made!(cuMemCreate(CHUNK, &properties, 0)), -1);
        ok!(cuMemExportToShareableHandle((&raw mut raw).cast(), own, FILE, 0));
        // SAFETY: the descriptor is new.
        let (file, stranger) =
            (unsafe { File::from_raw_fd(raw) }, File::open("/dev/null").unwrap());
        let handle = |file: &File| without_provenance_mut(file.as_raw_fd() as usize);
        let (imported, x) = (
            made!(cuMemImportFromShareableHandle(handle(&file), FILE)),
            made!(cuMemAddressReserve(2 * CHUNK, 0, 0, 0)),
        );
        let y = x + CHUNK as u64;
        returns!(
            cuMemImportFromShareableHandle(&mut 0, handle(&stranger), FILE) => UNKNOWN,
            cuMemMap(x, 2 * CHUNK, 0, imported, 0) => NOT_SUPPORTED,
            cuMemMap(x, CHUNK, 0, imported, 0) => SUCCESS,
            cuMemMap(y, CHUNK, 0, own, 0) => SUCCESS,
            cuMemSetAccess(x, 2 * CHUNK, &all_for(on_node(0)), 1) => SUCCESS,
        );
        let ([a], seam) = (streams(), y - 8);
        let device_then_host = [on_device(0), on_node(0)].map(all_for);
        grant(x, 2 * CHUNK, ALL);
        returns!(
            cuMemsetD32Async(seam, 1, 4, a) => SUCCESS,
            cuStreamSynchronize(a) => SUCCESS,
            cuMemUnmap(x, 2 * CHUNK) => SUCCESS,
            cuMemMap(x, CHUNK, 0, imported, 0) => SUCCESS,
            cuMemMap(y, CHUNK, 0, own, 0) => SUCCESS,
            cuMemSetAccess(x, 2 * CHUNK, device_then_host.as_ptr(), 2) => SUCCESS,
            cuMemsetD32Async(seam, 1, 4, a) => INVALID_VALUE,
            cuMemsetD32Async(seam, 1, 2, a) => SUCCESS,
            cuMemcpyAsync(allocate(16), seam, 16, a) => SUCCESS,
            cuStreamSynchronize(a) => SUCCESS,
        );
        // SAFETY: the host has been granted both.
        unsafe {
            (x as *mut u32).write_volatile(3);
            assert_eq!((y as *const u32).read_volatile(), 3);
        }
    });
}

#[test]
fn only_an_event_without_timing_can_be_shared_and_not_with_its_own_process() {
    agree(&[], || {
        let (shared, mut handle) =
            (made!(cuEventCreate(0b110)), CUipcEventHandle { reserved: [0; 64] });
        returns!(
            cuEventCreate(&mut null_mut(), 0b100) => INVALID_VALUE,
            cuIpcGetEventHandle(&mut handle, event()) => INVALID_HANDLE,
            cuIpcGetEventHandle(&mut handle, shared) => SUCCESS,
            cuIpcOpenEventHandle(&mut null_mut(), handle) => INVALID_CONTEXT,
            cuEventQuery(shared) => SUCCESS,
        );
    });
}

#[test]
fn a_pointer_that_the_driver_does_not_know_has_no_attributes_and_takes_no_advice() {
    agree(&[], || {
        let ([a], x, mut size) = (streams(), allocate(100), 0usize);
        let (value, which) =
            ((&raw mut size).cast(), CUpointer_attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE);
        let advice = CUmem_advise::CU_MEM_ADVISE_SET_READ_MOSTLY;
        returns!(
            cuPointerGetAttribute(value, which, value as u64) => INVALID_VALUE,
            cuPointerGetAttribute(value, which, x + 8) => SUCCESS,
            cuMemPrefetchAsync_v2(x, 100, on_device(0), 0, a) => INVALID_VALUE,
            cuMemAdvise_v2(x, 100, advice, on_device(0)) => INVALID_VALUE,
        );
        assert_eq!(size, 100);
    });
}

#[test]
fn a_pitched_copy_takes_its_origins_and_checks_its_pitch() {
    agree(&[], || {
        let ([a], x, words) = (streams(), allocate(16), [0u32, 1, 2, 3, 4, 5, 6, 7, 8]);
        let copy = CUDA_MEMCPY3D {
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
            srcHost: words.as_ptr().cast(),
            srcXInBytes: 4,
            srcY: 1,
            srcPitch: 12,
            srcHeight: 3,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstDevice: x,
            dstPitch: 8,
            dstHeight: 2,
            WidthInBytes: 8,
            Height: 2,
            Depth: 1,
            ..Default::default()
        };
        returns!(
            cuMemcpy3DAsync_v2(&CUDA_MEMCPY3D { dstPitch: 4, ..copy }, a) => INVALID_VALUE,
            cuMemcpy3DAsync_v2(&copy, a) => SUCCESS,
        );
        assert_eq!(read(a, x), [4, 5, 7, 8]);
    });
}
