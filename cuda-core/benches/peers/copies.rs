//! Copies between ordinary host memory and the device, and pinning.

use std::cell::RefCell;
use std::ffi::c_void;
use std::{env, ptr};

use criterion::Criterion;
use cuda_core::sys::driver as sys;
use cuda_core::{Batch, Buffer, DeviceSlice, PinnedBuffer, Stream};
use libloading::Library;

use crate::contest::{Contest, Deferred, OURS, Row};
use crate::{Arena, Result, peer};

const GIB: usize = 1 << 30;
const LARGE_ROUNDS: usize = 7;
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

/// The functions of `torch_copies.cpp`.
#[derive(Clone, Copy)]
struct Torch {
    upload: unsafe extern "C" fn(*const c_void, usize) -> bool,
    download: unsafe extern "C" fn(*mut c_void, usize) -> bool,
    release: unsafe extern "C" fn(bool),
}

impl Torch {
    fn load() -> Result<Option<Self>> {
        let Some(file) = env::var_os("BENCH_TORCH_COPIES") else {
            println!("PyTorch's copies are left out: BENCH_TORCH_COPIES names no shim.");
            return Ok(None);
        };
        // SAFETY: the file is our shim, whose functions have these types. It is never unloaded.
        unsafe {
            let library = Box::leak(Box::new(Library::new(file)?));
            let (upload, download) = (*library.get("peer_upload")?, *library.get("peer_download")?);
            Ok(Some(Self { upload, download, release: *library.get("peer_release")? }))
        }
    }
}

fn worked(has_worked: bool) -> Result<()> {
    if has_worked { Ok(()) } else { Err("PyTorch threw".into()) }
}

/// Bytes that differ, on pages that have all been touched.
fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::fill(&mut bytes);
    bytes
}

/// # Safety
///
/// Both ranges must be valid.
unsafe fn copy_and_wait(stream: &Stream, to: u64, from: u64, bytes: usize) -> Result<()> {
    // SAFETY: the caller vouches for the ranges, and the stream is live.
    unsafe {
        sys::cuMemcpyAsync(to, from, bytes, stream.as_raw())?;
        Ok(sys::cuStreamSynchronize(stream.as_raw())?)
    }
}

pub(crate) fn large(name: &'static str, arena: &Arena, _: &mut Criterion) -> Result<Vec<Row>> {
    let (device, stream) = (&arena.device, arena.device.new_stream()?);
    let (torch, [_, cudarc, _]) = (Torch::load()?, peer::cudarc(arena, "saxpy")?);
    let (source, target, cudarc) = (noise(GIB), RefCell::new(noise(GIB)), cudarc.stream);
    let (ours, theirs) = (Buffer::from_slice(&stream, &source)?, cudarc.clone_htod(&source)?);
    let pinned = PinnedBuffer::from_slice(device, &source)?;
    let contest = |work| Contest::new(format!("{name}, {work}"), device, 1);

    let mut up = contest("from_slice");
    up.enter("cudarc", || Ok((cudarc.clone_htod(&source)?, cudarc.synchronize()?)));
    // SAFETY: each has that many bytes, and both have the same ones.
    up.enter("the bus, from pinned memory", || unsafe {
        copy_and_wait(&stream, ours.address(), pinned.address(), GIB)
    });
    up.enter(OURS, || Ok(Buffer::from_slice(&stream, &source)?));

    let mut down = contest("to a slice");
    down.enter("cudarc", || {
        cudarc.memcpy_dtoh(&theirs, &mut target.borrow_mut()[..])?;
        Ok(cudarc.synchronize()?)
    });
    // SAFETY: as above.
    down.enter("the bus, to pinned memory", || unsafe {
        copy_and_wait(&stream, pinned.address(), ours.address(), GIB)
    });
    down.enter(OURS, || Ok(ours.copy_to_slice(&stream, &mut target.borrow_mut())?));

    let mut fresh = contest("to_vec");
    fresh.enter("cudarc", || Ok((cudarc.clone_dtoh(&theirs)?, cudarc.synchronize()?)));
    fresh.enter(OURS, || Ok(ours.to_vec(&stream)?));

    if let Some(Torch { upload, download, release }) = torch {
        let (source, target) = (&source, &target);
        // SAFETY: each range has that many bytes, and the uploads come before the downloads.
        unsafe {
            up.enter("PyTorch", move || worked(upload(source.as_ptr().cast(), GIB)));
            down.enter("PyTorch", move || {
                worked(download(target.borrow_mut().as_mut_ptr().cast(), GIB))
            });
            fresh.enter("PyTorch", move || {
                worked(download(ptr::null_mut(), GIB)).map(|()| Deferred(move || release(false)))
            });
        }
    }
    let rows =
        [up, down, fresh].into_iter().flat_map(|contest| contest.run_for(LARGE_ROUNDS)).collect();
    // SAFETY: it takes no pointer.
    torch.inspect(|torch| unsafe { (torch.release)(true) });
    if ours.to_vec(&stream)? == source {
        Ok(rows)
    } else {
        Err("the bytes changed on their way".into())
    }
}

pub(crate) fn by_size(name: &'static str, arena: &Arena, _: &mut Criterion) -> Result<Vec<Row>> {
    let (device, stream, mut rows) = (&arena.device, arena.device.new_stream()?, Vec::new());
    for size in SIZES {
        let (host, memory) =
            (RefCell::new(noise(size)), RefCell::new(Buffer::<u8>::uninit(&stream, size)?));
        let (first, address) = (host.borrow_mut().as_mut_ptr(), memory.borrow().address());
        let (batch, rounds) =
            (((4 << 20) / size).clamp(1, 64) as u32, ((1 << 31) / size).clamp(9, 101));
        let contest = |way| Contest::new(format!("{name}, {way} {size}"), device, batch);
        let (mut up, mut down) = (contest("up"), contest("down"));
        // SAFETY: both ranges have that many bytes, and contestants take turns on an idle device.
        unsafe {
            up.enter("cuMemcpyHtoD", || Ok(sys::cuMemcpyHtoD_v2(address, first.cast(), size)?));
            up.enter("cuMemcpyAsync and a wait", || {
                copy_and_wait(&stream, address, first as u64, size)
            });
            up.enter("cuMemcpyAsync alone", || {
                Ok(sys::cuMemcpyAsync(address, first as u64, size, stream.as_raw())?)
            });
            down.enter("cuMemcpyDtoH", || Ok(sys::cuMemcpyDtoH_v2(first.cast(), address, size)?));
            down.enter("cuMemcpyAsync and a wait", || {
                copy_and_wait(&stream, first as u64, address, size)
            });
        }
        up.enter(OURS, || Ok(memory.borrow_mut().copy_from_slice(&stream, &host.borrow())?));
        up.enter("cuda-core and a wait", || {
            memory.borrow_mut().copy_from_slice(&stream, &host.borrow())?;
            Ok(stream.synchronize()?)
        });
        down.enter(OURS, || Ok(memory.borrow().copy_to_slice(&stream, &mut host.borrow_mut())?));
        rows.extend([up, down].into_iter().flat_map(|contest| contest.run_for(rounds)));
    }
    Ok(rows)
}

/// Every other block of 4 KiB between the device and pinned memory, until finished.
pub(crate) fn batched(name: &'static str, arena: &Arena, _: &mut Criterion) -> Result<Vec<Row>> {
    const BLOCK: usize = 4 << 10;
    const BLOCKS: usize = 512;
    let (device, stream, bytes) =
        (&arena.device, arena.device.new_stream()?, noise(2 * BLOCKS * BLOCK));
    let race = |way, to: &mut DeviceSlice<u8>, from: &DeviceSlice<u8>| {
        let (starts, address) = ((0..to.len()).step_by(2 * BLOCK), to.address());
        let mut contest = Contest::new(format!("{name}, {way}"), device, 1);
        contest.enter("a driver call for each", || {
            // SAFETY: each block lies in both buffers.
            let copy = |at| unsafe {
                sys::cuMemcpyAsync(
                    address + at as u64,
                    from.address() + at as u64,
                    BLOCK,
                    stream.as_raw(),
                )
            };
            Ok(starts.clone().try_for_each(copy).and_then(|()| stream.synchronize())?)
        });
        contest.enter(OURS, || {
            let mut batch = Batch::new();
            batch.copy_parts(to, from, starts.clone().map(|at| (at, at..at + BLOCK)))?;
            Ok(batch.queue(&stream).and_then(|()| stream.synchronize())?)
        });
        contest.run_for(51)
    };
    let (mut pinned, mut near) =
        (PinnedBuffer::from_slice(device, &bytes)?, Buffer::from_slice(&stream, &bytes)?);
    Ok([race("up", &mut near, &pinned), race("down", &mut pinned, &near)]
        .into_iter()
        .flatten()
        .collect())
}

pub(crate) fn pinning(name: &'static str, arena: &Arena, _: &mut Criterion) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for size in [8 << 20, GIB] {
        let mut contest = Contest::new(format!("{name}, {size}"), &arena.device, 1);
        contest.enter("cuMemHostAlloc", || {
            let mut first = ptr::null_mut();
            // SAFETY: the pointer is valid for a write, and the memory is freed once.
            unsafe {
                sys::cuMemHostAlloc(&mut first, size, 0)?;
                Ok(Deferred(move || sys::cuMemFreeHost(first).expect("it was allocated")))
            }
        });
        contest.enter(OURS, || Ok(PinnedBuffer::<u8>::zeros(&arena.device, size)?));
        rows.extend(contest.run_for(LARGE_ROUNDS));
    }
    Ok(rows)
}
