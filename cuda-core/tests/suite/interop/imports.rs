//! Importing another library's DLPack tensors, both valid and malformed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use cuda_core::dlpack::{Abi, Element, Managed, Tensor};
use cuda_core::{ErrorKind, Graph, MemoryKind, OwnedSlice, PinnedBuffer};
use dlpack_ffi::{self as ffi, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned};

use super::*;
use crate::errors::assert_fails;

/// An 8 by 8 tensor of `u32`, stored as another library would store it. Its deleter frees nothing
/// and only counts its calls.
struct Producer {
    versioned: DLManagedTensorVersioned,
    legacy: Option<DLManagedTensor>,
    shape: [i64; 2],
    strides: [i64; 2],
    deletions: Arc<AtomicU32>,
}

impl Producer {
    fn new(address: u64) -> Box<Self> {
        unsafe extern "C" fn delete(raw: *mut DLManagedTensorVersioned) {
            // SAFETY: `manager_ctx` points to the producer's counter, which outlives the tensor.
            unsafe { &*(*raw).manager_ctx.cast::<AtomicU32>() }.fetch_add(1, SeqCst);
        }
        let deletions = Arc::new(AtomicU32::new(0));
        let versioned = DLManagedTensorVersioned {
            version: ffi::DLPackVersion { major: 1, minor: 99 },
            manager_ctx: Arc::as_ptr(&deletions).cast_mut().cast(),
            deleter: Some(delete),
            flags: 0,
            dl_tensor: ffi::DLTensor {
                data: address as *mut _,
                device: ffi::DLDevice { device_type: DLDeviceType::kDLCUDA, device_id: 0 },
                ndim: 2,
                dtype: ffi::DLDataType { code: 1, bits: 32, lanes: 1 },
                shape: ptr::null_mut(),
                strides: ptr::null_mut(),
                byte_offset: 0,
            },
        };
        let mut new =
            Box::new(Self { versioned, legacy: None, shape: [8, 8], strides: [8, 1], deletions });
        new.raw().shape = new.shape.as_mut_ptr();
        new.raw().strides = new.strides.as_mut_ptr();
        new
    }

    fn raw(&mut self) -> &mut ffi::DLTensor {
        &mut self.versioned.dl_tensor
    }

    /// Imports the tensor. `self` must outlive the result and all work that uses it.
    fn import(&mut self, abi: Abi, stream: &Stream) -> cuda_core::Result<Tensor> {
        unsafe extern "C" fn delete(raw: *mut DLManagedTensor) {
            // SAFETY: `manager_ctx` points to the producer's counter, which outlives the tensor.
            unsafe { &*(*raw).manager_ctx.cast::<AtomicU32>() }.fetch_add(1, SeqCst);
        }
        let DLManagedTensorVersioned { dl_tensor, manager_ctx, deleter, .. } = self.versioned;
        let legacy = DLManagedTensor { dl_tensor, manager_ctx, deleter: deleter.and(Some(delete)) };
        let raw = match abi {
            Abi::Legacy => ptr::from_mut(self.legacy.insert(legacy)).cast(),
            _ => (&raw mut self.versioned).cast(),
        };
        // SAFETY: `raw` points to the struct that `abi` names, and each test keeps the producer and
        // its memory alive until the deleter has run.
        Tensor::import(unsafe { Managed::from_raw(raw, abi) }?, stream)
    }

    fn deletions(&self) -> u32 {
        self.deletions.load(SeqCst)
    }
}

/// Allocates directly from the driver, so that the driver knows the exact size and an import that
/// reaches past the end is detected.
fn memory() -> OwnedSlice<u32> {
    OwnedSlice::uninit(&device(), LEN).unwrap()
}

#[test]
fn uses_of_an_import_wait_for_the_producer_and_the_deleter_runs_once_after_them() {
    for abi in [Abi::Versioned, Abi::Legacy] {
        let [theirs, ours] = streams();
        let mut memory = memory();
        let mut producer = Producer::new(memory.address());
        fill_after(&theirs, &mut memory, 1, SLOW);
        let mut tensor = producer.import(abi, &theirs).unwrap();
        assert_eq!((tensor.data_type(), tensor.address()), (u32::TYPE, memory.address()));
        add(&ours, &mut tensor.elements_mut().unwrap(), 1).unwrap();
        assert_all(&ours, &tensor.elements().unwrap(), 2);

        let gate = Gate::close(&ours);
        tensor.elements_mut().unwrap().fill(&ours, 3u32).unwrap();
        thread::spawn(|| drop(tensor)).join().unwrap();
        assert_eq!(producer.deletions(), 0);
        gate.open();
        thread::scope(|scope| _ = scope.spawn(|| ours.synchronize().unwrap()));
        assert_eq!(producer.deletions(), 1);
        assert_all(&theirs, &memory, 3);
        device().synchronize().unwrap();
        assert_eq!(producer.deletions(), 1);
    }
}

#[test]
fn a_graph_and_an_export_each_keep_an_import_alive() {
    let [a] = streams();
    let memory = memory();
    let mut producer = Producer::new(memory.address());
    let mut tensor = producer.import(Abi::Versioned, &a).unwrap();
    let (graph, ()) = captured(&a, |s| tensor.elements_mut()?.fill(s, 5u32)).unwrap();
    let again = Tensor::import(tensor.export(&a, Abi::Legacy).unwrap(), &a).unwrap();
    drop(tensor);
    graph.launch(&a).unwrap();
    drop(graph);
    assert_all(&a, &again.elements().unwrap(), 5);
    a.synchronize().unwrap();
    assert_eq!(producer.deletions(), 0);
    drop(again);
    a.synchronize().unwrap();
    assert_eq!(producer.deletions(), 1);
}

/// An edit to a valid tensor.
type Change = fn(&mut Producer);

#[test]
fn every_valid_form_of_tensor_is_accepted() {
    let [a] = streams();
    let memory = memory();
    // Each case has the edit, the expected strides, and three expected numbers: where the tensor's
    // bytes start in `memory`, how many there are, and the offset of the first element in them.
    let forms: [(Change, &[isize], [usize; 3]); 9] = [
        (|p| p.raw().strides = ptr::null_mut(), &[8, 1], [0, 256, 0]),
        (|p| p.versioned.deleter = None, &[8, 1], [0, 256, 0]),
        (|p| p.versioned.flags = !1, &[8, 1], [0, 256, 0]),
        (|p| p.strides = [1, 8], &[1, 8], [0, 256, 0]),
        (|p| (p.strides, p.raw().byte_offset) = ([-8, 1], 224), &[-8, 1], [0, 256, 224]),
        // CuPy encodes a stride of -1 in this way.
        (|p| (p.strides, p.raw().byte_offset) = ([8, (1 << 62) - 1], 28), &[8, -1], [0, 256, 28]),
        (|p| (p.strides, p.raw().byte_offset) = ([0, 2], 8), &[0, 2], [8, 60, 0]),
        (|p| (p.shape, p.strides) = ([1, 2], [i64::MIN, 3]), &[isize::MIN, 3], [0, 16, 0]),
        (|p| (p.raw().ndim, p.raw().shape) = (0, ptr::null_mut()), &[], [0, 4, 0]),
    ];
    for (change, strides, place) in forms {
        let mut producer = Producer::new(memory.address());
        change(&mut producer);
        let tensor = producer.import(Abi::Versioned, &a).unwrap();
        let start = (tensor.bytes().address() - memory.address()) as usize;
        assert_eq!(tensor.strides(), strides);
        assert_eq!([start, tensor.bytes().len(), tensor.byte_offset()], place);
        assert!(!tensor.is_read_only());
        drop(tensor);
        a.synchronize().unwrap();
    }

    let pinned = PinnedBuffer::<u32>::zeros(&device(), LEN).unwrap();
    for (address, shape, device_type, kind) in [
        (0, [0, 8], DLDeviceType::kDLCUDA, MemoryKind::Device),
        (1, [8, 0], DLDeviceType::kDLCUDA, MemoryKind::Device),
        (pinned.address(), [8, 8], DLDeviceType::kDLCUDAHost, MemoryKind::Pinned),
        (pinned.address(), [8, 8], DLDeviceType::kDLCPU, MemoryKind::Pinned),
    ] {
        let mut producer = Producer::new(address);
        producer.shape = shape;
        producer.raw().device.device_type = device_type;
        let tensor = producer.import(Abi::Legacy, &a).unwrap();
        assert_eq!(tensor.elements::<u32>().unwrap().to_vec(&a).unwrap(), vec![0; tensor.len()]);
        assert_eq!(tensor.bytes().kind(), kind);
        drop(tensor);
        a.synchronize().unwrap();
        assert_eq!(producer.deletions(), 1);
    }
}

#[test]
fn a_malformed_tensor_is_an_error_and_is_deleted_once() {
    use ErrorKind::{InvalidArgument as Invalid, Unsupported};
    static ON_THE_HOST: [u32; LEN] = [0; LEN];
    let [a] = streams();
    let memory = memory();
    let defects: [(Change, ErrorKind, &str); 19] = [
        (|p| p.raw().ndim = -1, Invalid, "-1 axes"),
        (|p| p.raw().ndim = i32::MAX, Invalid, "axes"),
        (|p| p.raw().shape = ptr::null_mut(), Invalid, "shape is null"),
        (|p| p.shape = [8, -8], Invalid, "[8, -8]"),
        (|p| p.shape = [i64::MAX, 2], Invalid, "exceeds"),
        (|p| p.strides = [i64::MAX, 1], Invalid, "exceeds"),
        (|p| p.strides = [-(1 << 55), 1], Invalid, "beyond all addresses"),
        (|p| p.raw().byte_offset = u64::MAX, Invalid, "beyond all addresses"),
        (|p| p.shape = [9, 8], Invalid, "in no device"),
        (|p| p.raw().byte_offset = 4, Invalid, "in no device"),
        (|p| p.raw().data = ON_THE_HOST.as_ptr() as *mut _, Invalid, "in no device"),
        (|p| p.raw().data = ptr::null_mut(), Invalid, "data is null"),
        (|p| (p.shape, p.raw().byte_offset) = ([1, 1], 2), Invalid, "aligned"),
        (|p| p.raw().dtype.bits = 0, Invalid, "0 bits"),
        (|p| p.raw().dtype.lanes = 0, Invalid, "0 lanes"),
        (|p| p.raw().dtype.bits = 4, Unsupported, "whole bytes"),
        (|p| p.raw().device.device_id = -1, Invalid, "device -1"),
        (|p| p.raw().device.device_type = DLDeviceType::kDLROCM, Unsupported, "type 10"),
        (|p| p.raw().device.device_type = DLDeviceType(u32::MAX), Unsupported, "4294967295"),
    ];
    for (abi, (damage, kind, word)) in
        [Abi::Versioned, Abi::Legacy].into_iter().flat_map(|abi| defects.map(|case| (abi, case)))
    {
        let mut producer = Producer::new(memory.address());
        damage(&mut producer);
        assert_fails(producer.import(abi, &a), kind, &["DLPack", word]);
        assert_eq!(producer.deletions(), 1, "{word}");
    }

    let mut producer = Producer::new(memory.address());
    assert_fails(Graph::capture(&a, |s| producer.import(Abi::Legacy, s)), ErrorKind::Capture, &[]);
    producer.versioned.version.major = 2;
    assert_fails(producer.import(Abi::Versioned, &a), Unsupported, &["2.99"]);
    producer.versioned.version.major = 1;
    producer.versioned.flags = 4; // DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED
    producer.raw().dtype = ffi::DLDataType { code: 17, bits: 4, lanes: 2 };
    assert_fails(producer.import(Abi::Versioned, &a), Unsupported, &["padded"]);
    assert_eq!(producer.deletions(), 3);
    for address in [0, 4] {
        // SAFETY: a null or misaligned pointer is rejected without being read.
        let managed =
            unsafe { Managed::from_raw(ptr::without_provenance_mut(address), Abi::Legacy) };
        assert_fails(managed, Invalid, &["no DLPack tensor"]);
    }
}
