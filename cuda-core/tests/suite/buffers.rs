//! Resizing, cloning and splitting buffers, and accessing single elements.

use cuda_core::adaptors::Limited;
use cuda_core::{Buffer, ErrorKind, PinnedMemory, Pool, bf16, f16};

use crate::errors::assert_fails;
use crate::fixture::*;

#[test]
fn resizing_keeps_the_elements_and_moves_only_beyond_the_capacity() {
    let [a] = streams();
    let mut x = Buffer::from_slice(&a, &[1, 2]).unwrap();
    x.reserve(&a, 3).unwrap();
    let address = x.address();
    x.resize(&a, 5, 9).unwrap();
    x.truncate(3);
    x.resize(&a, 4, 8).unwrap();
    assert_eq!(x.to_vec(&a).unwrap(), vec![1, 2, 9, 8]);
    assert_eq!(x.capacity(), 5);
    assert_eq!(x.address(), address);
    x.resize(&a, 6, 7).unwrap();
    assert_eq!((x.to_vec(&a).unwrap(), x.capacity()), (vec![1, 2, 9, 8, 7, 7], 6));
    x.resize(&a, 1, 0).unwrap();
    assert_eq!(x.to_vec(&a).unwrap(), [1]);
}

#[test]
fn a_reallocation_and_a_clone_wait_for_a_write_on_another_stream() {
    let [a, b, c] = streams();
    let mut x = Buffer::uninit(&a, 64).unwrap();
    fill_after(&a, &mut x, 5, SLOW);
    let copy = x.clone_on(&c).unwrap();
    x.resize(&b, 128, 5).unwrap();
    assert_eq!(x.to_vec(&b).unwrap(), [5; 128]);
    x.fill(&b, 6).unwrap();
    assert_eq!(copy.to_vec(&c).unwrap(), [5; 64]);
}

#[test]
fn a_failed_resize_changes_nothing() {
    let [a] = streams();
    let mut x =
        Buffer::from_slice_in(&a, &[1u8, 2], Limited::new(PinnedMemory::new(&device()), 100))
            .unwrap();
    x.reserve(&a, 2).unwrap();
    let address = x.address();
    assert_fails(x.resize(&a, 100, 0), ErrorKind::OutOfMemory, &[]);
    assert_fails(x.reserve(&a, usize::MAX), ErrorKind::OutOfMemory, &[]);
    assert_eq!(x.to_vec(&a).unwrap(), [1, 2]);
    std::mem::forget(x.read().unwrap());
    for len in [4, 10] {
        assert_fails(x.resize(&a, len, 0), ErrorKind::HeldByHost, &[]);
    }
    assert_eq!(&*x.read().unwrap(), &[1, 2][..]);
    assert_eq!(x.capacity(), 4);
    assert_eq!(x.address(), address);
}

#[test]
fn the_parts_of_a_split_wait_for_earlier_work_but_not_for_each_other() {
    let [a, b, c] = streams();
    let mut first = Buffer::uninit(&a, 96).unwrap();
    fill_after(&a, &mut first, 1, SLOW);
    let mut second = first.split_off(32).unwrap();
    let mut third = second.split_off(32).unwrap();
    assert_eq!(third.to_vec(&c).unwrap(), [1; 32]);

    let gate = Gate::close(&a);
    first.fill(&a, 2).unwrap();
    second.fill(&b, 3).unwrap();
    third.fill(&c, 4).unwrap();
    assert_eq!([second.to_vec(&b).unwrap(), third.to_vec(&c).unwrap()], [[3; 32], [4; 32]]);
    gate.open();
    assert_eq!(first.to_vec(&b).unwrap(), [2; 32]);
}

#[test]
fn split_memory_is_freed_with_its_last_part_and_reused_after_the_work_on_every_part() {
    let [a, b, c] = streams();
    let pool = Pool::builder(&device()).limit(512).build().unwrap();
    let mut first = Buffer::<u32>::uninit_in(&a, 64, pool.clone()).unwrap();
    let mut second = first.split_off(32).unwrap();
    fill_after(&a, &mut first, 1, 2 * SLOW);
    fill_after(&b, &mut second, 1, SLOW);
    drop(first);
    assert_eq!(pool.statistics().live_bytes, 512);
    drop(second);
    let next = Buffer::<u32>::zeros_in(&c, 64, pool).unwrap();
    device().synchronize().unwrap();
    assert_eq!(next.to_vec(&c).unwrap(), [0; 64]);
}

#[test]
fn the_parts_of_a_buffer_that_a_graph_uses_stay_ordered_with_its_replays() {
    let [a, b] = streams();
    let mut first = Buffer::zeros_in(&a, 64, PinnedMemory::new(&device())).unwrap();
    let (graph, ()) = captured(&a, |s| try_fill_after(s, &mut first, 7, SLOW)).unwrap();
    let second = first.split_off(32).unwrap();
    graph.launch(&a).unwrap();
    assert_eq!(second.to_vec(&b).unwrap(), [7; 32]);
    let _guard = second.read().unwrap();
    assert_fails(graph.launch(&a), ErrorKind::HeldByHost, &[]);
}

#[test]
fn growing_one_part_of_a_split_does_not_overwrite_the_other() {
    let [a] = streams();
    let mut first = Buffer::from_slice(&a, &counting(6)).unwrap();
    first.truncate(4);
    assert_fails(first.split_off(5), ErrorKind::InvalidArgument, &["4 elements"]);
    let second = first.split_off(2).unwrap();
    assert_eq!((first.capacity(), second.capacity()), (2, 4));
    first.resize(&a, 4, 9).unwrap();
    assert_eq!(
        [first.to_vec(&a).unwrap(), second.to_vec(&a).unwrap()],
        [vec![0, 1, 9, 9], vec![2, 3]]
    );
}

#[test]
fn a_buffer_can_be_split_and_grown_very_many_times() {
    let [a] = streams();
    let mut rest = Buffer::from_slice(&a, &counting(100_000)).unwrap();
    while rest.len() > 1 {
        rest = rest.split_off(1).unwrap();
    }
    assert_eq!(rest.to_vec(&a).unwrap(), [99_999]);

    let mut empty = Buffer::<[u8; 0]>::uninit(&a, 0).unwrap();
    for len in 1..=100_000 {
        empty.resize(&a, len, []).unwrap();
    }
    assert_eq!(empty.len(), 100_000);
}

#[test]
fn get_and_set_are_ordered_and_check_bounds() {
    let [a, b] = streams();
    let mut x = Buffer::uninit(&a, 3).unwrap();
    fill_after(&a, &mut x, 1, SLOW);
    x.set(&b, 2, 5).unwrap();
    assert_eq!([0, 2].map(|index| x.get(&a, index).unwrap()), [1, 5]);
    for index in [3, usize::MAX] {
        assert_fails(x.get(&a, index), ErrorKind::InvalidArgument, &["3 elements"]);
        assert_fails(x.set(&a, index, 0), ErrorKind::InvalidArgument, &["3 elements"]);
    }
}

#[test]
fn buffers_can_hold_f16_and_bf16() {
    let [a] = streams();
    let mut x = Buffer::from_slice(&a, &[f16::from_f32(1.5)]).unwrap();
    x.resize(&a, 2, f16::NEG_ONE).unwrap();
    assert_eq!(x.cast::<u16>().unwrap().to_vec(&a).unwrap(), [0x3e00, 0xbc00]);
    let mut y = Buffer::<bf16>::zeros(&a, 2).unwrap();
    y.set(&a, 1, bf16::PI).unwrap();
    assert_eq!(y.to_vec(&a).unwrap(), [bf16::ZERO, bf16::PI]);
}

#[test]
fn from_bytes_accepts_unaligned_input_but_no_partial_element() {
    let [a] = streams();
    let file = [&[0][..], &7u32.to_ne_bytes(), &9u32.to_ne_bytes()].concat();
    assert_eq!(Buffer::<u32>::from_bytes(&a, &file[1..]).unwrap().to_vec(&a).unwrap(), [7, 9]);
    assert!(Buffer::<u32>::from_bytes(&a, &[]).unwrap().is_empty());
    assert_fails(
        Buffer::<u32>::from_bytes(&a, &file),
        ErrorKind::TypeMismatch,
        &["9 bytes", "u32"],
    );
}
