//! Checks the sharing of memory and streams with other libraries, on two devices and when driver
//! calls fail.

use cuda_core::dlpack::{Abi, Tensor};
use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, Device, DeviceMemory, ErrorKind, OwnedSlice, PointerInfo, Result, Stream};
use cuda_sim::Machine;

use crate::errors::assert_fails;
use crate::helpers::{INJECTED, stream_on};

/// DLPack's number for the memory of a CUDA device.
const DLPACK_CUDA: u32 = 2;

#[test]
fn memory_and_streams_of_another_device_are_rejected() {
    Machine::new().devices(2).run(|_| {
        let [first, second] = [0, 1].map(stream_on);
        let mut x = Buffer::from_slice(&second, &[7u32]).unwrap();
        assert_eq!(PointerInfo::of(x.address()).unwrap().unwrap().ordinal(), Some(1));
        let mut tensor = Tensor::new(&mut x, &[1]).unwrap();
        assert_eq!(tensor.dlpack_device(), (DLPACK_CUDA, 1));

        let results = [
            first.with_raw(&x, |_, _| unreachable!()),
            tensor.export(&first, Abi::Legacy).map(drop),
            Tensor::import(tensor.export(&second, Abi::Legacy).unwrap(), &first).map(drop),
            // SAFETY: the address has one live value, and the result is dropped at once.
            unsafe { OwnedSlice::<u32>::borrow_raw(&first, x.address(), 1, ()) }.map(drop),
        ];
        for result in results {
            assert_fails(result, ErrorKind::InvalidArgument, &["device 1"]);
        }
        // SAFETY: the stream outlives the result.
        let borrowed = unsafe { Stream::borrow_raw(first.device(), second.as_raw(), ()) };
        assert_fails(borrowed, ErrorKind::InvalidArgument, &["context of device 0"]);

        // On the right device, the same export and import succeed.
        let imported =
            Tensor::import(tensor.export(&second, Abi::Legacy).unwrap(), &second).unwrap();
        assert_eq!(imported.elements::<u32>().unwrap().to_vec(&first).unwrap(), [7]);
    });
}

/// Passes the value 7 through a raw driver call, a DLPack export and an import, changing streams on
/// the way, and downloads it.
fn pass_through_interop([a, b, c]: &[Stream; 3]) -> Result<Vec<u32>> {
    let device_memory = DeviceMemory::new(a.device());
    let x = Buffer::from_slice_in(a, &[7u32], device_memory.clone())?;
    let mut y = Buffer::<u32>::uninit_in(a, 1, device_memory)?;
    b.with_raw((&x, &mut y), |stream, (from, to)| {
        // SAFETY: both buffers have 4 bytes.
        unsafe { sys::cuMemcpyAsync(to as u64, from as u64, 4, stream) }
    })??;
    let exported = Tensor::new(&mut y, &[1])?.export(c, Abi::Versioned)?;
    drop((x, y));
    Tensor::import(exported, c)?.elements()?.to_vec(a)
}

#[test]
fn any_failed_call_gives_an_error_or_the_right_result_and_frees_nothing_in_use() {
    Machine::new().run(|sim| {
        let device = Device::open(0).unwrap();
        let mut errors = 0;
        for nth in 1.. {
            let streams = [(); 3].map(|()| device.new_stream().unwrap());
            sim.take_calls();
            sim.fail_any(nth, INJECTED);
            let outcome = pass_through_interop(&streams);
            if sim.take_calls().len() < nth {
                // The work ended before the failure, so every call has had its turn.
                assert_eq!(outcome.unwrap(), [7]);
                break;
            }
            match outcome {
                Ok(values) => assert_eq!(values, [7], "call {nth}"),
                Err(error) if error.code() == Some(INJECTED.0) => errors += 1,
                Err(error) => panic!("call {nth} gave {error}"),
            }
            device.synchronize().unwrap();
            assert_eq!(sim.take_reports(), [], "call {nth}");
        }
        assert!(errors > 20);
    });
}
