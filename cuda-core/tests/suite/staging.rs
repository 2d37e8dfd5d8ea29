//! Small uploads that are set aside, and large copies that threads stage.

use std::{fs, thread};

use cuda_core::{Buffer, ErrorKind, PageableMemory, copy_threads, set_copy_threads};
use cuda_sim::isolate;

use crate::errors::assert_fails;
use crate::fixture::*;

/// Bytes whose period is no power of two, so that a piece in the wrong place shows.
fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let period = Vec::from_iter((0..65_521).map(|at| scramble(seed << 32 | at) as u8));
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

fn helpers() -> usize {
    let name = |task: std::io::Result<fs::DirEntry>| {
        fs::read_to_string(task.ok()?.path().join("comm")).ok()
    };
    fs::read_dir("/proc/self/task")
        .unwrap()
        .filter_map(name)
        .filter(|name| name == "cuda-copy\n")
        .count()
}

/// Threads start, take their names and end in their own time.
fn has_helpers(count: usize) -> bool {
    let pause = || thread::sleep(std::time::Duration::from_millis(10));
    (0..1000).inspect(|_| pause()).any(|_| helpers() == count)
}

#[test]
fn small_uploads_do_not_wait_and_keep_their_own_bytes() {
    const LEN: usize = 10_000;
    let [a, b] = streams();
    let mut x = Buffer::uninit(&a, 16 * LEN).unwrap();
    let mut values = vec![0; LEN];
    let gate = Gate::close(&a);
    for part in 0..16 {
        values.fill(part as u32);
        x.slice_mut(part * LEN..(part + 1) * LEN).unwrap().copy_from_slice(&a, &values).unwrap();
    }
    gate.open();
    drop(a);
    assert!(x.to_vec(&b).unwrap().chunks(LEN).zip(0..).all(|(part, value)| part == [value; LEN]));
}

#[test]
fn staged_copies_keep_every_byte_at_any_size_and_offset() {
    isolate(&[("CUDA_CORE_COPY_THREADS", "3".as_ref())], || {
        let [a, b] = streams();
        for (seed, (len, skew)) in
            (0..).zip([(4 * MIB, 0), (16 * MIB + 1, 1), (33 * MIB + 77, 4093)])
        {
            let source = pattern(seed, len + skew);
            let mut x = Buffer::<u8>::zeros(&a, len + 2).unwrap();
            fill_after(&b, &mut x.slice_mut(..256).unwrap().cast_mut().unwrap(), 0, SLOW);
            x.slice_mut(1..=len).unwrap().copy_from_slice(&a, &source[skew..]).unwrap();
            assert!(x.to_vec(&b).unwrap() == [&[0], &source[skew..], &[0]].concat());

            let mut target = vec![1; skew + len + 1];
            x.slice(1..=len).unwrap().copy_to_slice(&a, &mut target[skew..][..len]).unwrap();
            assert!(target == [&vec![1; skew], &source[skew..], &[1]].concat());
        }
        assert!(has_helpers(3));
    });
}

#[test]
fn pageable_buffers_are_staged_too() {
    isolate(&[("CUDA_CORE_COPY_THREADS", "2".as_ref())], || {
        let [a] = streams();
        let source = pattern(1, 17 * MIB);
        let mut host = Buffer::from_slice_in(&a, &source, PageableMemory::new()).unwrap();
        let mut x = Buffer::uninit(&a, source.len()).unwrap();
        assert_eq!(helpers(), 0);
        x.copy_from(&a, &host).unwrap();
        host.fill(&a, 0).unwrap();
        host.copy_from(&a, &x).unwrap();
        assert!(*host.read().unwrap() == source && has_helpers(2));
    });
}

#[test]
fn more_callers_than_threads_share_them() {
    isolate(&[("CUDA_CORE_COPY_THREADS", "1".as_ref())], || {
        thread::scope(|threads| {
            for (seed, stream) in (0..).zip(streams::<4>()) {
                threads.spawn(move || {
                    let source = pattern(seed, 16 * MIB + 5);
                    assert!(
                        Buffer::from_slice(&stream, &source).unwrap().to_vec(&stream).unwrap()
                            == source
                    );
                });
            }
        });
        assert!(has_helpers(1));
    });
}

#[test]
fn the_threads_can_be_sized_and_turned_off() {
    isolate(&[("CUDA_CORE_COPY_THREADS", "many".as_ref())], || {
        let [a] = streams();
        let x = Buffer::<u8>::zeros(&a, 8 * MIB).unwrap();
        assert_fails(x.to_vec(&a), ErrorKind::InvalidArgument, &["CUDA_CORE_COPY_THREADS", "many"]);
        assert_fails(set_copy_threads(257), ErrorKind::InvalidArgument, &["256"]);
        for count in [0, 3, 1, 0] {
            set_copy_threads(count).unwrap();
            assert!(x.to_vec(&a).unwrap() == vec![0; 8 * MIB]);
            assert_eq!((copy_threads().unwrap(), has_helpers(count)), (count, true));
        }
    });
}
