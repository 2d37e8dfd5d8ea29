//! Copies of 2D and 3D regions, and batches of copies.

use cuda_core::{Batch, Buffer, ErrorKind, PinnedBuffer, Region, Stream, scope};

use crate::errors::assert_fails;
use crate::fixture::*;

/// Where a region lies in the 3D array that is the source or the target of a copy.
#[derive(Clone, Copy)]
struct Placement {
    origin: [usize; 3],
    shape: [usize; 3],
}

impl Placement {
    /// The number of elements in the whole array.
    fn array_len(self) -> usize {
        self.shape.iter().product()
    }

    /// The index in the array of a point that is given relative to the region's origin.
    fn index(self, [x, y, z]: [usize; 3]) -> usize {
        let Self { origin, shape } = self;
        ((origin[2] + z) * shape[1] + origin[1] + y) * shape[0] + origin[0] + x
    }
}

/// Computes on the CPU the result of copying a region from an array that holds `0, 1, 2, …` into an
/// array of zeros.
fn expected(extent: [usize; 3], from: Placement, to: Placement) -> Vec<u32> {
    let mut values = vec![0; to.array_len()];
    for at in 0..extent.iter().product() {
        let point = [at % extent[0], at / extent[0] % extent[1], at / extent[0] / extent[1]];
        values[to.index(point)] = from.index(point) as u32;
    }
    values
}

#[test]
fn region_copies_are_correct_for_device_pinned_and_pageable_memory() {
    let [a, b] = streams();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let extent = [(); 3].map(|()| random.usize(1..6));
        let [from, to] = [(); 2].map(|()| {
            let origin = [(); 3].map(|()| random.usize(..3));
            let shape = [0, 1, 2].map(|axis| origin[axis] + extent[axis] + random.usize(..3));
            Placement { origin, shape }
        });
        let region =
            Region::new(extent).source(from.origin, from.shape).target(to.origin, to.shape);
        let source = counting(from.array_len() as u32);
        let len = to.array_len();
        let on_device = Buffer::from_slice(&a, &source).unwrap();
        let [mut copied, mut uploaded] = [(); 2].map(|()| Buffer::zeros(&a, len).unwrap());
        let mut pinned = PinnedBuffer::zeros(&device(), len).unwrap();
        let mut plain = vec![0; len];
        copied.copy_region(&b, &on_device, region).unwrap();
        pinned.copy_region(&b, &on_device, region).unwrap();
        scope(|scope| {
            uploaded.copy_region(&b, &scope.lend(&source), region)?;
            scope.lend_mut(&mut plain).copy_region(&b, &on_device, region)
        })
        .unwrap();
        for result in [
            copied.to_vec(&a).unwrap(),
            uploaded.to_vec(&a).unwrap(),
            pinned.to_vec(&a).unwrap(),
            plain,
        ] {
            assert_eq!(result, expected(extent, from, to), "{region:?}");
        }
    }
}

#[test]
fn a_column_copy_can_span_pool_chunks_and_needs_no_padding_after_its_last_row() {
    let [a] = streams();
    let pitch = MIB;
    let mut image = Buffer::<u32>::uninit(&a, 3 * pitch + 2).unwrap();
    let column = Buffer::from_slice(&a, &[5, 6, 7, 8]).unwrap();
    let mut back = Buffer::zeros(&a, 4).unwrap();
    let work = |s: &Stream| {
        image.copy_region(s, &column, Region::new([1, 4]).target([1, 0], [pitch, 4]))?;
        back.copy_region(s, &image, Region::new([1, 4]).source([1, 0], [pitch, 4]))
    };
    captured(&a, work).unwrap().0.launch(&a).unwrap();
    assert_eq!(back.to_vec(&a).unwrap(), vec![5, 6, 7, 8]);
    assert_eq!(image.get(&a, 3 * pitch + 1).unwrap(), 8);
}

#[test]
fn a_region_that_does_not_fit_is_an_error() {
    let [a] = streams();
    let [from, mut to] = [(); 2].map(|()| Buffer::<u32>::zeros(&a, 12).unwrap());
    for (region, words) in [
        (Region::new([3, 2]).source([2, 0], [4, 3]), ["source", "out of bounds"]),
        (Region::new([3, 2]).target([0, usize::MAX], [4, usize::MAX]), ["target", "out of bounds"]),
        (Region::new([3, 2]).target([0, 0], [10, 2]), ["target", "past its 12 elements"]),
        (Region::new([1, 3]).source([0, 0], [1 << 63, 3]), ["source", "past its 12 elements"]),
    ] {
        assert_fails(to.copy_region(&a, &from, region), ErrorKind::InvalidArgument, &words);
    }
    to.copy_region(&a, &from, Region::new([0, 100])).unwrap();
}

#[test]
fn a_batch_is_ordered_after_and_before_other_streams_and_can_be_captured() {
    let [a, b] = streams();
    let pinned = PinnedBuffer::from_slice(&device(), &counting(8)).unwrap();
    let mut x = Buffer::uninit(&a, 64).unwrap();
    let mut y = Buffer::uninit(&a, 64).unwrap();
    let mut bytes = Buffer::<u8>::zeros(&a, 8).unwrap();
    for (value, is_captured) in [(1, false), (2, true)] {
        bytes.fill(&a, 0).unwrap();
        fill_after(&a, &mut x, value, SLOW);
        let mut work = |s: &Stream| {
            let mut batch = Batch::new();
            let source = pinned.cast()?;
            batch.copy(&mut y, &x)?;
            batch.copy_parts(
                &mut bytes,
                &source,
                [(6, 4..5), (0, 28..29), (3, 0..0), (1, 8..9)],
            )?;
            batch.queue(s)
        };
        if is_captured {
            captured(&b, work).unwrap().0.launch(&b).unwrap();
        } else {
            work(&b).unwrap();
        }
        x.fill(&a, 0).unwrap();
        assert_eq!(y.to_vec(&a).unwrap(), vec![value; 64]);
        assert_eq!(bytes.to_vec(&a).unwrap(), vec![7, 2, 0, 0, 0, 0, 1, 0]);
    }
}

#[test]
fn a_batch_can_copy_slices_that_a_scope_lends() {
    let [a] = streams();
    let input = counting(4);
    let mut output = [0; 4];
    let x = Buffer::from_slice(&a, &[9; 4]).unwrap();
    let mut y = Buffer::uninit(&a, 4).unwrap();
    scope(|scope| {
        let input = scope.lend(&input);
        let mut output = scope.lend_mut(&mut output);
        let mut batch = Batch::new();
        batch.copy(&mut y, &input)?;
        batch.copy(&mut output, &x)?;
        batch.queue(&a)
    })
    .unwrap();
    assert_eq!((output, y.to_vec(&a).unwrap()), ([9; 4], input));
}

#[test]
fn an_invalid_batch_copies_nothing() {
    let [a] = streams();
    let module = module();
    let from = Buffer::from_slice(&a, &[1u32; 4]).unwrap();
    let mut to = Buffer::zeros(&a, 4).unwrap();
    for parts in [[(0, 0..1), (3, 0..2)], [(0, 0..1), (0, 3..5)], [(0, 0..1), (usize::MAX, 0..1)]] {
        let mut batch = Batch::new();
        assert_fails(batch.copy_parts(&mut to, &from, parts), ErrorKind::InvalidArgument, &[]);
        batch.queue(&a).unwrap();
    }
    let mut batch = Batch::new();
    batch.copy_parts(&mut to, &from, [(2, 0..2), (0, 0..3)]).unwrap();
    assert_fails(batch.queue(&a), ErrorKind::InvalidArgument, &["overlap"]);

    // The borrow checker cannot see that two handles to one global overlap.
    let [mut written, read] = [(); 2].map(|()| module.global::<[u32]>("constants").unwrap());
    let mut batch = Batch::new();
    batch.copy(&mut written, &from).unwrap();
    batch.copy(&mut to, &read).unwrap();
    assert_fails(batch.queue(&a), ErrorKind::InvalidArgument, &["overlap"]);
    assert_eq!(to.to_vec(&a).unwrap(), [0; 4]);
}
