//! Other libraries' memory and calls, with two devices and with a driver that fails.

use cuda_core::dlpack::{Abi, Tensor};
use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, Device, DeviceMemory, ErrorKind, OwnedSlice, PointerInfo, Result, Stream};
use cuda_sim::{CUresult, Machine};

use crate::errors::assert_fails;

#[test]
fn memory_and_streams_are_refused_on_another_device() {
    Machine::new().devices(2).run(|_| {
        let [first, second] = [0, 1].map(|it| Device::open(it).unwrap().new_stream().unwrap());
        let mut x = Buffer::from_slice(&second, &[7u32]).unwrap();
        assert_eq!(PointerInfo::of(x.address()).unwrap().unwrap().ordinal(), Some(1));
        let mut tensor = Tensor::new(&mut x, &[1]).unwrap();
        assert_eq!(tensor.dlpack_device(), (2, 1));

        let refused = [
            first.with_raw(&x, |_, _| unreachable!()),
            tensor.export(&first, Abi::Legacy).map(drop),
            Tensor::import(tensor.export(&second, Abi::Legacy).unwrap(), &first).map(drop),
            // SAFETY: it is refused.
            unsafe { OwnedSlice::<u32>::borrow_raw(&first, x.address(), 1, ()) }.map(drop),
        ];
        refused
            .into_iter()
            .for_each(|it| assert_fails(it, ErrorKind::InvalidArgument, &["device 1"]));
        // SAFETY: the stream outlives the result.
        let borrowed = unsafe { Stream::borrow_raw(first.device(), second.as_raw(), ()) };
        assert_fails(borrowed, ErrorKind::InvalidArgument, &["context of device 0"]);

        let again = Tensor::import(tensor.export(&second, Abi::Legacy).unwrap(), &second).unwrap();
        assert_eq!(again.elements::<u32>().unwrap().to_vec(&first).unwrap(), [7]);
    });
}

/// Sends a value through a foreign call, an export and an import, each on another stream.
fn tour([a, b, c]: &[Stream; 3]) -> Result<Vec<u32>> {
    let direct = DeviceMemory::new(a.device());
    let x = Buffer::from_slice_in(a, &[7u32], direct.clone())?;
    let mut y = Buffer::<u32>::uninit_in(a, 1, direct)?;
    // SAFETY: both have 4 bytes.
    b.with_raw((&x, &mut y), |s, (x, y)| unsafe { sys::cuMemcpyAsync(y as u64, x as u64, 4, s) })??;
    let managed = Tensor::new(&mut y, &[1])?.export(c, Abi::Versioned)?;
    drop((x, y));
    Tensor::import(managed, c)?.elements()?.to_vec(a)
}

#[test]
fn a_failed_call_is_an_error_or_made_good_and_frees_nothing_in_use() {
    Machine::new().run(|sim| {
        let (device, injected) = (Device::open(0).unwrap(), CUresult::CUDA_ERROR_UNKNOWN);
        let mut errors = 0;
        for nth in 1.. {
            let streams = [(); 3].map(|()| device.new_stream().unwrap());
            sim.take_calls();
            sim.fail_any(nth, injected);
            let outcome = tour(&streams);
            if sim.take_calls().len() < nth {
                assert_eq!(outcome.unwrap(), [7]);
                break;
            }
            match outcome {
                Ok(values) => assert_eq!(values, [7], "call {nth}"),
                Err(error) if error.code() == Some(injected.0) => errors += 1,
                Err(error) => panic!("call {nth} gave {error}"),
            }
            device.synchronize().unwrap();
            assert_eq!(sim.take_reports(), [], "call {nth}");
        }
        assert!(errors > 20);
    });
}
