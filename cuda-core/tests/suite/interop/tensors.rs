//! `Tensor`, a strided view of a buffer.

use cuda_core::dlpack::{DataType, Element, Tensor};
use cuda_core::{Buffer, ErrorKind, PinnedBuffer, bf16, scope};

use super::*;
use crate::errors::assert_fails;

#[test]
fn a_tensor_shares_its_buffers_memory_and_ordering_and_can_outlive_the_buffer() {
    let [a, b] = streams();
    let mut x = filled(&a, 0);
    let mut tensor = Tensor::new(&mut x, &[4, 2, 8]).unwrap();
    assert_eq!(tensor.strides(), &[16, 8, 1][..]);
    assert_eq!(tensor.len(), LEN);
    assert_eq!(tensor.address(), x.address());
    assert!(tensor.is_contiguous() && !tensor.is_read_only());
    fill_after(&a, &mut x, 1, SLOW);
    add(&b, &mut tensor.elements_mut().unwrap(), 1).unwrap();
    assert_all(&a, &x, 2);
    drop(x);
    let _later = filled(&a, 9);
    assert_all(&b, &tensor.elements().unwrap(), 2);
}

#[test]
fn a_layout_must_lie_within_the_memory() {
    let [a] = streams();
    let mut tensor = Tensor::new(&mut filled(&a, 0), &[LEN]).unwrap();
    for (shape, strides, offset, is_contiguous) in [
        (&[8, 8][..], &[1, 8][..], 0, false),
        (&[64], &[-1], 252, false),
        (&[1000, 2], &[0, 1], 248, false),
        (&[1, 4, 1], &[isize::MIN, 1, 77], 8, true),
        (&[], &[], 252, true),
        (&[0, 5], &[isize::MAX, 9], 256, true),
    ] {
        tensor.set_layout(shape, strides, offset).unwrap();
        assert_eq!(tensor.shape(), shape);
        assert_eq!(tensor.strides(), strides);
        assert_eq!(tensor.byte_offset(), offset);
        assert_eq!((tensor.len(), tensor.is_contiguous()), (shape.iter().product(), is_contiguous));
    }
    for (shape, strides, offset, word) in [
        (&[64][..], &[1][..], 4, "within 256 bytes"),
        (&[64], &[-1], 248, "within"),
        (&[], &[], 256, "within"),
        (&[0], &[1], 260, "within"),
        (&[1], &[1], usize::MAX, "within"),
        (&[1], &[1], 2, "aligned"),
        (&[2, 2], &[1], 0, "strides"),
        (&[2], &[isize::MAX], 0, "exceeds"),
        (&[1 << 32, 1 << 32], &[0, 0], 0, "exceeds"),
        (&[1; 65], &[1; 65], 0, "65 axes"),
    ] {
        assert_fails(
            tensor.set_layout(shape, strides, offset),
            ErrorKind::InvalidArgument,
            &[word],
        );
        assert_eq!(tensor.shape(), [0, 5]);
    }
    assert_fails(
        Tensor::new(&mut filled(&a, 0), &[7, 9]),
        ErrorKind::InvalidArgument,
        &["63", "64"],
    );
}

#[test]
fn elements_are_accessible_only_as_their_own_type() {
    let [a] = streams();
    let mut tensor = Tensor::read_only(&Buffer::from_slice(&a, &[0u8, 1]).unwrap(), &[2]).unwrap();
    assert_fails(tensor.elements::<i8>(), ErrorKind::TypeMismatch, &["u8[2]", "`i8`"]);
    assert_fails(tensor.elements_mut::<u8>(), ErrorKind::InvalidArgument, &["read-only"]);
    assert_fails(tensor.set_data_type(bf16::TYPE), ErrorKind::TypeMismatch, &["bf16", "u8"]);
    tensor.set_data_type(DataType::BOOL).unwrap();
    assert_fails(tensor.elements::<u8>(), ErrorKind::TypeMismatch, &["bool"]);
    assert_eq!(tensor.bytes().to_vec(&a).unwrap(), [0, 1]);

    let parts = |data_type: DataType| {
        (data_type.code(), data_type.bits(), data_type.lanes(), data_type.size())
    };
    assert_eq!(
        [i64::TYPE, u16::TYPE, f32::TYPE].map(parts),
        [(0, 64, 1, 8), (1, 16, 1, 2), (2, 32, 1, 4)]
    );
    assert_eq!(DataType::new(17, 4, 2).map(parts), Some((17, 4, 2, 1)));
    assert_eq!([DataType::new(17, 4, 1), DataType::new(2, 32, 0)], [None; 2]);
}

#[test]
fn no_host_guard_is_available_while_a_tensor_exists() {
    let mut pinned = PinnedBuffer::<u32>::zeros(&device(), LEN).unwrap();
    let guard = pinned.read().unwrap();
    assert_fails(Tensor::read_only(&pinned, &[LEN]), ErrorKind::HeldByHost, &["guard"]);
    drop(guard);

    let tensors = [(); 2].map(|()| Tensor::new(&mut pinned, &[LEN]).unwrap());
    for tensor in tensors {
        assert_fails(tensor.bytes().read(), ErrorKind::InvalidArgument, &["guard"]);
        assert_fails(pinned.write(), ErrorKind::InvalidArgument, &["guard"]);
    }
    assert_eq!(pinned.write().unwrap()[..], [0; LEN]);
    let plain = scope(|scope| Tensor::read_only(&scope.lend(&[1u32]), &[1]));
    assert_fails(plain, ErrorKind::InvalidArgument, &["pageable"]);
}
