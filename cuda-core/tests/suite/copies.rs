//! Views of buffers, copies, fills, and host access to pinned memory.

use std::fmt::Debug;
use std::ops::Bound;

use cuda_core::{Buffer, ErrorKind, OwnedSlice, PinnedBuffer, Pod, f16};

use crate::errors::assert_fails;
use crate::fixture::*;

#[test]
fn values_survive_a_round_trip_through_every_kind_of_copy() {
    let [stream] = streams();
    let values = Vec::from_iter((0..1_000_003u32).map(|i| i.wrapping_mul(2_654_435_761)));
    let first = Buffer::from_slice(&stream, &values).unwrap();
    let [mut pinned, mut again] =
        [(); 2].map(|()| PinnedBuffer::zeros(&device(), values.len()).unwrap());
    let mut second = OwnedSlice::uninit(&device(), values.len()).unwrap();
    let mut third = Buffer::uninit(&stream, values.len()).unwrap();
    pinned.copy_from(&stream, &first).unwrap();
    again.copy_from(&stream, &pinned).unwrap();
    second.copy_from(&stream, &again).unwrap();
    third.copy_from(&stream, &second).unwrap();
    let mut back = vec![0; values.len()];
    third.copy_to_slice(&stream, &mut back).unwrap();
    assert!(back == values);
}

#[test]
fn a_copy_between_different_sizes_fails_and_reports_both_sizes() {
    let [stream] = streams();
    let mut small = Buffer::<u32>::zeros(&stream, 4).unwrap();
    let mut large = Buffer::<u32>::zeros(&stream, 1000).unwrap();
    let results = [
        small.copy_to_slice(&stream, &mut [0; 1000]),
        large.copy_to_slice(&stream, &mut [0; 4]),
        small.copy_from_slice(&stream, &[0; 1000]),
        large.copy_from_slice(&stream, &[0; 4]),
        small.copy_from(&stream, &large),
        large.copy_from(&stream, &small),
    ];
    for result in results {
        assert_fails(result, ErrorKind::InvalidArgument, &["16 bytes", "4000 bytes"]);
    }
}

#[test]
fn operations_on_zero_bytes_succeed_without_waiting() {
    let [stream] = streams();
    let gate = Gate::close(&stream);
    let mut empty = Buffer::<u32>::zeros(&stream, 0).unwrap();
    empty.copy_from(&stream, &Buffer::from_slice(&stream, &[]).unwrap()).unwrap();
    empty.copy_from(&stream, &OwnedSlice::uninit(&device(), 0).unwrap()).unwrap();
    add(&stream, &mut empty, 1).unwrap();
    assert_eq!(empty.to_vec(&stream).unwrap(), []);
    assert_eq!(*PinnedBuffer::<u64>::zeros(&device(), 0).unwrap().read().unwrap(), []);
    assert_eq!(Buffer::<()>::zeros(&stream, 3).unwrap().to_vec(&stream).unwrap(), [(); 3]);
    drop(empty);
    gate.open();
}

#[test]
fn a_size_that_overflows_is_an_error() {
    let [stream] = streams();
    let len = (1 << 61) + 1;
    let words = ["2305843009213693953", "u64"];
    assert_fails(Buffer::<u64>::zeros(&stream, len), ErrorKind::OutOfMemory, &words);
    assert_fails(OwnedSlice::<u64>::uninit(&device(), len), ErrorKind::OutOfMemory, &words);
    assert_fails(PinnedBuffer::<u64>::zeros(&device(), len), ErrorKind::OutOfMemory, &words);
    assert_fails(Buffer::<u8>::zeros(&stream, isize::MAX as usize), ErrorKind::OutOfMemory, &[]);
}

#[test]
fn a_view_accesses_only_its_own_elements() {
    let [stream] = streams();
    let mut values = Buffer::from_slice(&stream, &[0u32, 1, 2, 3, 4, 5, 6, 7]).unwrap();
    add(&stream, &mut values.slice_mut(1..=2).unwrap(), 10).unwrap();
    let (left, right) = values.split_at_mut(4).unwrap();
    right.into_slice(1..).unwrap().copy_from(&stream, &left.slice(..3).unwrap()).unwrap();
    assert_eq!(values.to_vec(&stream).unwrap(), [0, 11, 12, 3, 4, 0, 11, 12]);

    let (_, tail) = values.slice(2..).unwrap().split_at(4).unwrap();
    assert_eq!(tail.cast::<u64>().unwrap().to_vec(&stream).unwrap(), [12 << 32 | 11]);
    assert_eq!(values.cast::<u8>().unwrap().slice(4..6).unwrap().to_vec(&stream).unwrap(), [11, 0]);
    assert!(values.slice(8..).unwrap().is_empty());
}

#[test]
fn a_view_that_does_not_fit_is_an_error() {
    let [stream] = streams();
    let mut values = Buffer::<u32>::zeros(&stream, 7).unwrap();
    let reversed = (Bound::Included(5), Bound::Excluded(2));
    assert_fails(values.slice(..8), ErrorKind::InvalidArgument, &["0..8", "7 elements"]);
    assert_fails(values.slice(reversed), ErrorKind::InvalidArgument, &["5..2"]);
    assert_fails(values.slice_mut(..=usize::MAX), ErrorKind::InvalidArgument, &[]);
    assert_fails(values.split_at(8), ErrorKind::InvalidArgument, &[]);
    assert_fails(values.cast_mut::<u64>(), ErrorKind::TypeMismatch, &["28 bytes", "u64"]);
    assert_fails(values.cast::<()>(), ErrorKind::TypeMismatch, &[]);
    assert_fails(values.slice(1..).unwrap().cast::<u64>(), ErrorKind::TypeMismatch, &["aligned"]);
}

/// Fills all but the first and last element of a view that starts `offset` bytes into a buffer, and
/// checks every element.
fn check_fill<T: Pod + PartialEq + Debug>(value: T, offset: usize) {
    let [stream] = streams();
    let len = 1003;
    let mut bytes = Buffer::<u8>::zeros(&stream, offset + len * size_of::<T>()).unwrap();
    let mut values = bytes.slice_mut(offset..).unwrap().into_cast::<T>().unwrap();
    values.slice_mut(1..len - 1).unwrap().fill(&stream, value).unwrap();
    let expected = [vec![T::zeroed()], vec![value; len - 2], vec![T::zeroed()]].concat();
    assert_eq!(values.to_vec(&stream).unwrap(), expected);
}

#[test]
fn fill_takes_values_of_any_size_and_alignment() {
    check_fill(7u8, 0);
    check_fill(f16::from_f32(1.5), 0);
    check_fill(-2.5f32, 0);
    check_fill(std::f64::consts::PI, 0);
    check_fill(-1i64, 0);
    check_fill([1u8, 2, 3], 0);
    check_fill([1u8, 2, 3, 4], 1);
    check_fill([1u16, 2], 2);
    check_fill([1.0f32, 2.0, 3.0], 0);
}

#[test]
fn reading_pinned_memory_waits_for_the_download() {
    let [stream] = streams();
    let mut pinned = PinnedBuffer::zeros(&device(), 64).unwrap();
    let mut values = Buffer::uninit(&stream, 64).unwrap();
    fill_after(&stream, &mut values, 9, SLOW);
    pinned.copy_from(&stream, &values).unwrap();
    assert_eq!(*pinned.read().unwrap(), [9; 64]);
}

#[test]
fn writing_pinned_memory_waits_for_its_readers() {
    let [stream] = streams();
    let mut pinned = PinnedBuffer::from_slice(&device(), &[1; 64]).unwrap();
    let mut values = Buffer::uninit(&stream, 64).unwrap();
    copy_after(&stream, &pinned, &mut values, SLOW);
    pinned.write().unwrap().fill(2);
    assert_eq!(values.to_vec(&stream).unwrap(), [1; 64]);
    assert_eq!(pinned.to_vec(&stream).unwrap(), [2; 64]);
}

#[test]
fn a_host_guard_prevents_device_access_even_if_it_is_forgotten() {
    let [stream] = streams();
    let mut pinned = PinnedBuffer::from_slice(&device(), &[1u32; 4]).unwrap();
    let mut values = Buffer::uninit(&stream, 4).unwrap();
    let guard = pinned.read().unwrap();
    assert_fails(values.copy_from(&stream, &pinned), ErrorKind::HeldByHost, &[]);
    drop(guard);
    values.copy_from(&stream, &pinned).unwrap();
    std::mem::forget(pinned.write().unwrap());
    assert_fails(add(&stream, &mut pinned, 1), ErrorKind::HeldByHost, &[]);
}

#[test]
fn a_copy_with_a_plain_slice_is_done_with_it_on_return_even_if_it_is_pinned() {
    let [stream] = streams();
    let mut pinned = PinnedBuffer::from_slice(&device(), &[1u32; 64]).unwrap();
    let mut slice = pinned.write().unwrap();
    let mut values = Buffer::uninit(&stream, 64).unwrap();
    fill_after(&stream, &mut values, 0, SLOW);
    values.copy_from_slice(&stream, &slice).unwrap();
    slice.fill(2);
    assert_eq!(values.to_vec(&stream).unwrap(), [1; 64]);

    fill_after(&stream, &mut values, 3, SLOW);
    values.copy_to_slice(&stream, &mut slice).unwrap();
    assert_eq!(*slice, [3; 64]);
}
