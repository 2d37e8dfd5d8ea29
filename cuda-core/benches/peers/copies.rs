//! Measures copies between host memory and the device, and the allocation of pinned memory.

use std::cell::RefCell;
use std::ffi::c_void;
use std::{env, ptr};

use criterion::Criterion;
use cuda_core::sys::driver as sys;
use cuda_core::{Batch, Buffer, DeviceSlice, PinnedBuffer, Stream};
use libloading::Library;

use crate::contest::{Contest, OURS, OnDrop, Row};
use crate::peer::CudarcModes;
use crate::setup::{Result, Setup};

const GIB: usize = 1 << 30;
/// The number of rounds for the slowest operations: copying 1 GiB, and pinning.
const SLOW_ROUNDS: usize = 7;
/// The sizes that [`by_size`] copies, in bytes. The library changes its method after 64 KiB.
const SIZES: [usize; 13] = [
    4,
    1 << 10,
    16 << 10,
    64 << 10,
    65 << 10,
    256 << 10,
    1 << 20,
    2 << 20,
    4 << 20,
    8 << 20,
    16 << 20,
    64 << 20,
    256 << 20,
];

/// PyTorch's copies, which are the functions of `shims/torch_copies.cpp`.
#[derive(Clone, Copy)]
struct Torch {
    upload: unsafe extern "C" fn(*const c_void, usize) -> bool,
    download: unsafe extern "C" fn(*mut c_void, usize) -> bool,
    release: unsafe extern "C" fn(bool),
}

impl Torch {
    /// Loads the file that `BENCH_TORCH_COPIES` names, or returns `None` if that is not set.
    fn load() -> Result<Option<Self>> {
        let Some(file) = env::var_os("BENCH_TORCH_COPIES") else {
            println!("PyTorch's copies are left out: BENCH_TORCH_COPIES names no shim.");
            return Ok(None);
        };
        // SAFETY: the file is our shim, whose functions have these types. The library is leaked, so
        // the function pointers stay valid.
        unsafe {
            let library = Box::leak(Box::new(Library::new(file)?));
            Ok(Some(Self {
                upload: *library.get("peer_upload")?,
                download: *library.get("peer_download")?,
                release: *library.get("peer_release")?,
            }))
        }
    }
}

/// Turns the return value of one of PyTorch's copies into a result.
fn torch_result(has_succeeded: bool) -> Result<()> {
    if has_succeeded { Ok(()) } else { Err("PyTorch threw an exception".into()) }
}

/// Returns random bytes. Writing them touches every page, so no copy pays for page faults.
fn random_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::fill(&mut bytes);
    bytes
}

/// Copies with a raw driver call, and waits until the copy has finished.
///
/// # Safety
///
/// `to` and `from` must each be the address of at least `bytes` bytes that nothing else is using.
unsafe fn copy_and_wait(stream: &Stream, to: u64, from: u64, bytes: usize) -> Result<()> {
    // SAFETY: the caller guarantees that both ranges are valid, and the stream is live.
    unsafe {
        sys::cuMemcpyAsync(to, from, bytes, stream.as_raw())?;
        Ok(sys::cuStreamSynchronize(stream.as_raw())?)
    }
}

/// Times copies of 1 GiB from and to pageable memory until they have finished. A copy from or to
/// pinned memory shows the limit that the bus sets.
pub(crate) fn large(name: &'static str, setup: &Setup, _: &mut Criterion) -> Result<Vec<Row>> {
    let device = &setup.device;
    let stream = device.new_stream()?;
    let torch = Torch::load()?;
    let cudarc = CudarcModes::new(setup, "saxpy")?.own_stream.stream;
    let source = &random_bytes(GIB);
    let target = &RefCell::new(random_bytes(GIB));
    let our_buffer = Buffer::from_slice(&stream, source)?;
    let cudarc_buffer = cudarc.clone_htod(source)?;
    let pinned = PinnedBuffer::from_slice(device, source)?;
    let new_contest = |method| Contest::new(format!("{name}, {method}"), device, 1);

    let mut from_slice = new_contest("from_slice");
    from_slice.add("cudarc", || {
        let buffer = cudarc.clone_htod(source)?;
        cudarc.synchronize()?;
        Ok(buffer)
    });
    // SAFETY: both buffers have `GIB` bytes, and both hold the same values.
    from_slice.add("the bus, from pinned memory", || unsafe {
        copy_and_wait(&stream, our_buffer.address(), pinned.address(), GIB)
    });
    from_slice.add(OURS, || Ok(Buffer::from_slice(&stream, source)?));

    let mut to_slice = new_contest("to a slice");
    to_slice.add("cudarc", || {
        cudarc.memcpy_dtoh(&cudarc_buffer, &mut target.borrow_mut()[..])?;
        Ok(cudarc.synchronize()?)
    });
    // SAFETY: both buffers have `GIB` bytes, and both hold the same values.
    to_slice.add("the bus, to pinned memory", || unsafe {
        copy_and_wait(&stream, pinned.address(), our_buffer.address(), GIB)
    });
    to_slice.add(OURS, || Ok(our_buffer.copy_to_slice(&stream, &mut target.borrow_mut())?));

    let mut to_vec = new_contest("to_vec");
    to_vec.add("cudarc", || {
        let values = cudarc.clone_dtoh(&cudarc_buffer)?;
        cudarc.synchronize()?;
        Ok(values)
    });
    to_vec.add(OURS, || Ok(our_buffer.to_vec(&stream)?));

    if let Some(Torch { upload, download, release }) = torch {
        // SAFETY: `source` and `target` have `GIB` bytes. The contest that uploads runs first, so
        // the downloads have a tensor to read.
        unsafe {
            from_slice.add("PyTorch", move || torch_result(upload(source.as_ptr().cast(), GIB)));
            to_slice.add("PyTorch", move || {
                torch_result(download(target.borrow_mut().as_mut_ptr().cast(), GIB))
            });
            to_vec.add("PyTorch", move || {
                torch_result(download(ptr::null_mut(), GIB))?;
                Ok(OnDrop(move || release(false)))
            });
        }
    }

    let mut rows = Vec::new();
    for contest in [from_slice, to_slice, to_vec] {
        rows.extend(contest.run_rounds(SLOW_ROUNDS));
    }
    if let Some(torch) = torch {
        // SAFETY: the function frees only the shim's own tensors.
        unsafe { (torch.release)(true) };
    }
    if our_buffer.to_vec(&stream)? != *source {
        return Err("the downloaded bytes differ from the uploaded bytes".into());
    }
    Ok(rows)
}

/// Times uploads from and downloads to pageable memory at each of the [`SIZES`].
pub(crate) fn by_size(name: &'static str, setup: &Setup, _: &mut Criterion) -> Result<Vec<Row>> {
    let device = &setup.device;
    let stream = device.new_stream()?;
    let mut rows = Vec::new();
    for size in SIZES {
        let host = RefCell::new(random_bytes(size));
        let buffer = RefCell::new(Buffer::<u8>::uninit(&stream, size)?);
        let host_pointer = host.borrow_mut().as_mut_ptr();
        let address = buffer.borrow().address();
        // Smaller copies are repeated more often, in each turn and in rounds.
        let copies_per_turn = ((4 << 20) / size).clamp(1, 64) as u32;
        let rounds = (2 * GIB / size).clamp(9, 101);
        let mut up = Contest::new(format!("{name}, up {size}"), device, copies_per_turn);
        let mut down = Contest::new(format!("{name}, down {size}"), device, copies_per_turn);

        // SAFETY: both ranges have `size` bytes, and each turn starts on an idle device.
        unsafe {
            up.add("cuMemcpyHtoD", || {
                Ok(sys::cuMemcpyHtoD_v2(address, host_pointer.cast(), size)?)
            });
            up.add("cuMemcpyAsync and a wait", || {
                copy_and_wait(&stream, address, host_pointer as u64, size)
            });
            up.add("cuMemcpyAsync alone", || {
                Ok(sys::cuMemcpyAsync(address, host_pointer as u64, size, stream.as_raw())?)
            });
            down.add("cuMemcpyDtoH", || {
                Ok(sys::cuMemcpyDtoH_v2(host_pointer.cast(), address, size)?)
            });
            down.add("cuMemcpyAsync and a wait", || {
                copy_and_wait(&stream, host_pointer as u64, address, size)
            });
        }
        up.add(OURS, || Ok(buffer.borrow_mut().copy_from_slice(&stream, &host.borrow())?));
        up.add("cuda-core and a wait", || {
            buffer.borrow_mut().copy_from_slice(&stream, &host.borrow())?;
            Ok(stream.synchronize()?)
        });
        down.add(OURS, || Ok(buffer.borrow().copy_to_slice(&stream, &mut host.borrow_mut())?));
        rows.extend(up.run_rounds(rounds));
        rows.extend(down.run_rounds(rounds));
    }
    Ok(rows)
}

/// Times many small copies between pinned memory and the device until they have finished. They copy
/// every other block of a buffer.
pub(crate) fn batched(name: &'static str, setup: &Setup, _: &mut Criterion) -> Result<Vec<Row>> {
    const BLOCK_SIZE: usize = 4 << 10;
    const COPIES: usize = 512;
    let device = &setup.device;
    let stream = device.new_stream()?;
    let run_contest = |direction, to: &mut DeviceSlice<u8>, from: &DeviceSlice<u8>| {
        let offsets = (0..to.len()).step_by(2 * BLOCK_SIZE);
        let to_address = to.address();
        let mut contest = Contest::new(format!("{name}, {direction}"), device, 1);
        contest.add("a driver call for each", || {
            for offset in offsets.clone() {
                let target = to_address + offset as u64;
                let source = from.address() + offset as u64;
                // SAFETY: each block lies within both buffers.
                unsafe { sys::cuMemcpyAsync(target, source, BLOCK_SIZE, stream.as_raw()) }?;
            }
            Ok(stream.synchronize()?)
        });
        contest.add(OURS, || {
            let parts = offsets.clone().map(|offset| (offset, offset..offset + BLOCK_SIZE));
            let mut batch = Batch::new();
            batch.copy_parts(to, from, parts)?;
            batch.queue(&stream)?;
            Ok(stream.synchronize()?)
        });
        contest.run_rounds(51)
    };

    let bytes = random_bytes(2 * COPIES * BLOCK_SIZE);
    let mut pinned = PinnedBuffer::from_slice(device, &bytes)?;
    let mut on_device = Buffer::from_slice(&stream, &bytes)?;
    let mut rows = run_contest("up", &mut on_device, &pinned);
    rows.extend(run_contest("down", &mut pinned, &on_device));
    Ok(rows)
}

/// Times the allocation of pinned memory. Freeing the memory is not timed.
pub(crate) fn pinning(name: &'static str, setup: &Setup, _: &mut Criterion) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for size in [8 << 20, GIB] {
        let mut contest = Contest::new(format!("{name}, {size}"), &setup.device, 1);
        contest.add("cuMemHostAlloc", || {
            let mut memory = ptr::null_mut();
            // SAFETY: the pointer is valid for a write, and the memory is freed once.
            unsafe {
                sys::cuMemHostAlloc(&mut memory, size, 0)?;
                Ok(OnDrop(move || sys::cuMemFreeHost(memory).expect("the memory is allocated")))
            }
        });
        contest.add(OURS, || Ok(PinnedBuffer::<u8>::zeros(&setup.device, size)?));
        rows.extend(contest.run_rounds(SLOW_ROUNDS));
    }
    Ok(rows)
}
