//! Streams that share memory wait for each other when they must, and only then.

use std::thread;

use cuda_core::{Buffer, PinnedBuffer, Stream};

use crate::fixture::*;

/// Returns `N` buffers of 64 ones, uploaded on `stream`.
fn buffers<const N: usize>(stream: &Stream) -> [Buffer<u32>; N] {
    [(); N].map(|()| Buffer::from_slice(stream, &[1; 64]).unwrap())
}

#[test]
fn a_read_waits_for_the_write() {
    let [a, b] = streams();
    let [mut x] = buffers(&a);
    fill_after(&a, &mut x, 2, SLOW);
    assert_eq!(x.to_vec(&b).unwrap(), [2; 64]);
}

#[test]
fn a_write_waits_for_the_write() {
    let [a, b] = streams();
    let [mut x] = buffers(&a);
    fill_after(&a, &mut x, 2, SLOW);
    x.fill(&b, 3).unwrap();
    a.synchronize().unwrap();
    assert_eq!(x.to_vec(&b).unwrap(), [3; 64]);
}

#[test]
fn a_write_waits_for_every_reader() {
    for slowest in 0..2 {
        let [a, readers @ ..] = streams::<3>();
        let [mut x, mut copies @ ..] = buffers::<3>(&a);
        for (index, (reader, copy)) in readers.iter().zip(&mut copies).enumerate() {
            copy_after(reader, &x, copy, if index == slowest { SLOW } else { 0 });
        }
        x.fill(&a, 2).unwrap();
        assert_eq!(copies.map(|copy| copy.to_vec(&a).unwrap()), [[1; 64]; 2]);
    }
}

#[test]
fn readers_do_not_wait_for_each_other() {
    let [a, b] = streams();
    let [x, mut copy] = buffers(&a);
    let gate = Gate::close(&a);
    copy_after(&a, &x, &mut copy, 0);
    assert_eq!(x.to_vec(&b).unwrap(), [1; 64]);
    gate.open();
}

#[test]
fn waiting_does_not_block_the_host() {
    let [a, b] = streams();
    let [mut x] = buffers(&a);
    let gate = Gate::close(&a);
    x.fill(&a, 2).unwrap();
    add(&b, &mut x, 1).unwrap();
    assert!(!b.is_idle().unwrap());
    gate.open();
    assert_eq!(x.to_vec(&a).unwrap(), [3; 64]);
}

#[test]
fn memory_can_move_to_another_stream_while_its_last_stream_is_blocked() {
    let [a, b] = streams();
    let [mut x] = buffers(&a);
    x.fill(&a, 2).unwrap();
    let gate = Gate::close(&a);
    x.fill(&b, 3).unwrap();
    assert_eq!(x.to_vec(&b).unwrap(), [3; 64]);
    gate.open();
}

#[test]
fn earlier_work_is_not_held_up_by_an_automatic_wait() {
    let [a, b, c] = streams();
    let [mut x, mut y] = buffers(&a);
    let gate = Gate::close(&c);
    y.fill(&c, 5).unwrap();
    x.fill(&a, 2).unwrap();
    add(&a, &mut y, 1).unwrap();
    assert_eq!(x.to_vec(&b).unwrap(), [2; 64]);
    gate.open();
}

/// Queues slow, unrelated work on `a`, and returns whether `b` can read `x` before that work ends.
fn overtakes(a: &Stream, b: &Stream, x: &Buffer<u32>) -> bool {
    let mut unrelated = Buffer::uninit(a, 1).unwrap();
    fill_after(a, &mut unrelated, 0, 20 * SLOW);
    x.to_vec(b).unwrap();
    !a.is_idle().unwrap()
}

/// In each of three cases an event is recorded right after the write, so a reader need not wait for
/// the stream's later work: after `hand_off`, for memory that has been used on two streams, and
/// after an upload.
#[test]
fn a_reader_skips_later_work_when_an_event_was_recorded_eagerly() {
    let [a, b] = streams();
    let [mut x, mut y, mut z] = buffers(&a);
    let pinned = PinnedBuffer::zeros(&device(), 64).unwrap();
    x.fill(&a, 2).unwrap();
    a.hand_off().unwrap();
    assert!(overtakes(&a, &b, &x));

    a.synchronize().unwrap();
    y.fill(&b, 2).unwrap();
    y.fill(&a, 3).unwrap();
    assert!(overtakes(&a, &b, &y));

    a.synchronize().unwrap();
    z.copy_from(&a, &pinned).unwrap();
    assert!(overtakes(&a, &b, &z));
}

#[test]
fn a_new_stream_waits_for_the_work_of_a_dropped_stream() {
    let [a] = streams();
    let [mut x] = buffers(&a);
    fill_after(&a, &mut x, 2, SLOW);
    drop(a);
    let [b] = streams();
    add(&b, &mut x, 1).unwrap();
    assert_eq!(x.to_vec(&b).unwrap(), [3; 64]);
}

#[test]
fn a_write_waits_for_readers_on_many_short_lived_streams() {
    let [a] = streams();
    let [mut x, mut copies @ ..] = buffers::<41>(&a);
    for (index, copy) in copies.iter_mut().enumerate() {
        let [reader] = streams();
        copy_after(&reader, &x, copy, if index == 3 { 3 * SLOW } else { 0 });
    }
    x.fill(&a, 2).unwrap();
    assert_eq!(copies.map(|copy| copy.to_vec(&a).unwrap()), [[1; 64]; 40]);
}

#[test]
fn threads_can_write_the_parts_of_one_buffer_on_their_own_streams() {
    let [a, b, c] = streams();
    let mut values = Buffer::<u32>::zeros(&a, 192).unwrap();
    let (first, rest) = values.split_at_mut(64).unwrap();
    let (second, third) = rest.into_split_at(64).unwrap();
    thread::scope(|scope| {
        for (stream, mut part, amount) in [(&a, first, 1), (&b, second, 2), (&c, third, 3)] {
            scope.spawn(move || (0..300).try_for_each(|_| add(stream, &mut part, amount)).unwrap());
        }
    });
    assert_eq!(values.to_vec(&a).unwrap(), [[300; 64], [600; 64], [900; 64]].concat());
}

#[test]
fn a_write_waits_for_hundreds_of_readers() {
    let [writer, held] = streams();
    let readers = streams::<300>();
    let mut x = Buffer::<u32>::from_slice(&writer, &[1; 4]).unwrap();
    let mut copies = readers.each_ref().map(|reader| Buffer::<u32>::uninit(reader, 4).unwrap());
    let gate = Gate::close(&held);
    let opened = device().new_event().unwrap();
    opened.record(&held).unwrap();
    for (reader, copy) in readers.iter().zip(&mut copies) {
        reader.wait(&opened).unwrap();
        copy.copy_from(reader, &x).unwrap();
    }
    x.fill(&writer, 2).unwrap();
    gate.open();
    assert!(copies.iter().all(|copy| copy.to_vec(&writer).unwrap() == [1; 4]));
}
