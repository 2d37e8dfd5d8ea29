//! Advice, prefetches and discards for managed memory.

use cuda_core::adaptors::Prefetching;
use cuda_core::sys::driver::{self as sys, CUmem_range_attribute as Attribute};
use cuda_core::{Advice, Buffer, DeviceSlice, ErrorKind, Location, ManagedMemory, Stream};

use crate::errors::assert_fails;
use crate::fixture::*;

/// The location that the driver reports for the host (`CU_DEVICE_CPU`).
const HOST: i32 = -1;
/// The location that the driver reports when there is none (`CU_DEVICE_INVALID`).
const NOWHERE: i32 = -2;

fn managed(stream: &Stream, len: usize) -> Buffer<u32> {
    Buffer::zeros_in(stream, len, ManagedMemory::new(&device()).unwrap()).unwrap()
}

/// Waits for the device, and then asks the driver for an attribute of `memory`.
fn range_attribute(memory: &DeviceSlice<u32>, which: Attribute) -> i32 {
    let mut answer = 0;
    let address = memory.address();
    let bytes = memory.byte_len();
    device().synchronize().unwrap();
    device().make_current().unwrap();
    // SAFETY: the range is managed memory, and `answer` has room for the 4 bytes.
    unsafe { sys::cuMemRangeGetAttribute((&raw mut answer).cast(), 4, which, address, bytes) }
        .unwrap();
    answer
}

#[test]
fn each_advice_reaches_the_driver() {
    let [a] = streams();
    let here = Location::Device(device());
    let x = managed(&a, MIB);
    let mostly = Attribute::CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY;
    let preferred = Attribute::CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION;
    let accessed = Attribute::CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY;
    for (advice, which, answer) in [
        (Advice::ReadMostly, mostly, 1),
        (Advice::NotReadMostly, mostly, 0),
        (Advice::Prefer(here.clone()), preferred, 0),
        (Advice::Prefer(Location::Host), preferred, HOST),
        (Advice::PreferNowhere, preferred, NOWHERE),
        (Advice::AccessedBy(here.clone()), accessed, 0),
        (Advice::NotAccessedBy(here), accessed, NOWHERE),
        (Advice::AccessedBy(Location::HostNode(0)), accessed, HOST),
    ] {
        x.advise(&device(), &advice).unwrap();
        assert_eq!(range_attribute(&x, which), answer, "{advice:?}");
    }
}

#[test]
fn a_prefetch_moves_pages_and_keeps_values() {
    let [a, b] = streams();
    let last = Attribute::CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION;
    let mut x = managed(&a, 4096);
    for (value, location, answer) in [(1, Location::Device(device()), 0), (2, Location::Host, HOST)]
    {
        fill_after(&a, &mut x, value, SLOW);
        x.prefetch(&b, &location).unwrap();
        b.synchronize().unwrap();
        assert!(a.is_idle().unwrap(), "the prefetch waits for the write");
        assert_eq!((range_attribute(&x, last), &*x.read().unwrap()), (answer, &[value; 4096][..]));
    }
    x.prefetch(&a, &Location::HostNode(0)).unwrap();
    assert_fails(
        x.prefetch(&a, &Location::HostNode(999)),
        ErrorKind::InvalidArgument,
        &["prefetching"],
    );
    assert_fails(captured(&a, |s| x.prefetch(s, &Location::Host)), ErrorKind::Capture, &[]);

    let prefetching = Prefetching::new(ManagedMemory::new(&device()).unwrap()).unwrap();
    assert_eq!(range_attribute(&Buffer::uninit_in(&a, 4096, prefetching).unwrap(), last), 0);
    assert_eq!(range_attribute(&managed(&a, 4096), last), NOWHERE);
}

#[test]
fn a_discard_keeps_the_bytes_outside_its_range() {
    let [a] = streams();
    let len = 2 * MIB;
    let mut x = managed(&a, len);
    x.fill(&a, 1).unwrap();
    for range in [3..len - 3, 1..2] {
        let mut middle = x.slice_mut(range).unwrap();
        // SAFETY: the elements are written before the host reads them.
        match unsafe { middle.discard(&a) } {
            Err(error) if cuda_core::driver_version().unwrap() < (13, 0) => {
                assert_eq!(error.kind(), ErrorKind::Unsupported);
            }
            outcome => outcome.unwrap(),
        }
        middle.prefetch(&a, &Location::Host).unwrap();
        middle.fill(&a, 2).unwrap();
    }
    let values = x.read().unwrap();
    assert_eq!([&values[..4], &values[len - 4..]], [[1, 2, 1, 2], [2, 1, 1, 1]]);
}

#[test]
fn advice_prefetch_and_discard_reject_memory_that_is_not_managed() {
    let [a] = streams();
    let mut x = Buffer::<u32>::zeros(&a, 64).unwrap();
    // SAFETY: the call fails, so nothing is discarded.
    let discarded = unsafe { x.discard(&a) };
    for result in
        [discarded, x.prefetch(&a, &Location::Host), x.advise(&device(), &Advice::ReadMostly)]
    {
        assert_fails(result, ErrorKind::InvalidArgument, &["only for managed memory"]);
    }
    assert_fails(Prefetching::new(pool()), ErrorKind::InvalidArgument, &["device memory"]);
}
