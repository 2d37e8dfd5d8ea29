//! Every operation on every kind of memory, across a place where two mappings meet. The driver
//! treats such a range differently from call to call.

use std::ops::{DerefMut, Range};
use std::thread;

use cuda_core::sys::driver as sys;
use cuda_core::{
    Array, Batch, Buffer, Descriptor, DeviceMemory, DeviceSlice, DriverPool, Graph, ManagedMemory,
    MemoryKind, OwnedSlice, PageableMemory, PinnedBuffer, Pool, Region, Registered, Result,
    Sampling, Steps, Stream, Task, Texture, Transfer, VirtualMemory, VirtualVec, scope,
};

use crate::fixture::*;

const PAGE: usize = 2 * MIB;
/// Enough for the largest range to start a page into it.
const BYTES: usize = 22 * MIB;
/// Around the small upload's limit, and past those of staged downloads and uploads.
const SIZES: [usize; 7] = [24, 4104, 40_008, 65_520, 65_544, (4 * MIB / 24 + 1) * 24, 18 * MIB];

type Memory = Box<dyn DerefMut<Target = DeviceSlice<u8>>>;

/// A vector that has grown a page at a time, so that each page starts a mapping.
fn grown(source: &VirtualMemory, reserved: usize) -> Result<VirtualVec<u8>> {
    let mut vector = VirtualVec::new_in(reserved, source)?;
    (1..=BYTES / PAGE).try_for_each(|pages| vector.grow_uninit(pages * PAGE))?;
    Ok(vector)
}

/// A vector as another process would see it.
fn shared(source: VirtualMemory) -> Result<OwnedSlice<u8>> {
    let vector = grown(&source.shareable()?, BYTES)?;
    // SAFETY: the vector is dropped, so only the result uses the memory.
    unsafe { Descriptor::of_vec(&vector)?.open(&device()) }
}

/// Mappings that the caller has made, and lends to the library.
fn borrowed(stream: &Stream, source: &VirtualMemory) -> Result<OwnedSlice<u8>> {
    let reservation = source.reserve(BYTES)?;
    let map = |offset| reservation.map(offset, &source.create(PAGE)?);
    let mappings = (0..BYTES).step_by(PAGE).map(map).collect::<Result<Vec<_>>>()?;
    // SAFETY: the mappings hold that many bytes, and nothing else uses them.
    unsafe { OwnedSlice::borrow_raw(stream, reservation.address(), BYTES, mappings) }
}

fn from_an_arena(stream: &Stream) -> Result<Buffer<u8>> {
    Steps::new(&device()).run(stream, |stream| {
        (1..BYTES / PAGE)
            .try_for_each(|pages| Buffer::<u8>::uninit(stream, pages * PAGE).map(drop))?;
        Buffer::zeros(stream, BYTES)
    })
}

fn every_kind(stream: &Stream) -> Result<Vec<(&'static str, Memory)>> {
    let device = device();
    let on_device = VirtualMemory::new(&device)?;
    let on_host = VirtualMemory::on_host(&device, None)?;
    // Under a small limit, a pool maps single pages.
    let pool = Pool::builder(&device).limit(2 * BYTES).build()?;
    let driver_pool = DriverPool::builder(&device).build()?;
    let host_pool = DriverPool::builder(&device).on_host(None).build()?;
    Ok(vec![
        ("a pool", Box::new(Buffer::uninit_in(stream, BYTES, pool)?)),
        ("an arena", Box::new(from_an_arena(stream)?)),
        ("a vector", Box::new(grown(&on_device, BYTES)?)),
        ("a vector that has moved", Box::new(grown(&on_device, PAGE)?)),
        ("a vector on the host", Box::new(grown(&on_host, BYTES)?)),
        ("a vector on the host that has moved", Box::new(grown(&on_host, PAGE)?)),
        ("a shared vector", Box::new(shared(on_device.clone())?)),
        ("a shared vector on the host", Box::new(shared(on_host.clone())?)),
        ("borrowed mappings", Box::new(borrowed(stream, &on_device)?)),
        ("borrowed mappings on the host", Box::new(borrowed(stream, &on_host)?)),
        ("a driver pool", Box::new(Buffer::uninit_in(stream, BYTES, driver_pool)?)),
        ("a driver pool on the host", Box::new(Buffer::uninit_in(stream, BYTES, host_pool)?)),
        ("plain memory", Box::new(Buffer::uninit_in(stream, BYTES, DeviceMemory::new(&device))?)),
        ("pinned memory", Box::new(PinnedBuffer::zeros(&device, BYTES)?)),
        ("registered memory", Box::new(Registered::new(&device, vec![0; BYTES])?)),
        (
            "managed memory",
            Box::new(Buffer::uninit_in(stream, BYTES, ManagedMemory::new(&device)?)?),
        ),
        ("pageable memory", Box::new(Buffer::uninit_in(stream, BYTES, PageableMemory::new())?)),
    ])
}

/// `size` bytes of `memory` that start a little before a page does.
fn across_a_page(memory: &DeviceSlice<u8>, size: usize) -> Range<usize> {
    let before = (size / 2).min(MIB).next_multiple_of(4);
    let page = (memory.address() as usize + before).next_multiple_of(PAGE);
    let start = page - before - memory.address() as usize;
    start..start + size
}

/// Bytes that differ from those of every other `seed`, and do not repeat within a page.
fn bytes(size: usize, seed: usize) -> Vec<u8> {
    let period = Vec::from_iter((0..4099).map(|at| scramble((seed << 16 | at) as u64) as u8));
    let mut all = period.repeat(size.div_ceil(period.len()));
    all.truncate(size);
    all
}

/// Calls `check` with every kind of memory at every size, and reports all that fail.
fn sweep(sizes: &[usize], mut check: impl FnMut(&Stream, &mut DeviceSlice<u8>) -> Result<()>) {
    let [stream] = streams();
    let mut failures = Vec::new();
    for (name, mut memory) in every_kind(&stream).unwrap() {
        for &size in sizes {
            let range = across_a_page(&memory, size);
            if let Err(error) = check(&stream, &mut memory.slice_mut(range).unwrap()) {
                failures.push(format!("{size} bytes of {name}: {error}"));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

fn expect(stream: &Stream, memory: &DeviceSlice<u8>, wanted: &[u8], after: &str) -> Result<()> {
    if memory.to_vec(stream)? == wanted {
        return Ok(());
    }
    Err(cuda_core::Error::new(cuda_core::ErrorKind::Other, format!("wrong values after {after}")))
}

type Copy = fn(&Stream, &mut DeviceSlice<u8>, &DeviceSlice<u8>) -> Result<()>;

fn plain(stream: &Stream, to: &mut DeviceSlice<u8>, from: &DeviceSlice<u8>) -> Result<()> {
    to.copy_from(stream, from)
}

/// Copies the left halves of three rows, and then the right halves.
fn pitched(stream: &Stream, to: &mut DeviceSlice<u8>, from: &DeviceSlice<u8>) -> Result<()> {
    let shape = [to.len() / 3, 3];
    [0, shape[0] / 2].into_iter().try_for_each(|column| {
        let half = Region::new([shape[0] / 2, 3]);
        to.copy_region(stream, from, half.source([column, 0], shape).target([column, 0], shape))
    })
}

fn batched(stream: &Stream, to: &mut DeviceSlice<u8>, from: &DeviceSlice<u8>) -> Result<()> {
    let mut batch = Batch::new();
    let len = from.len();
    batch.copy_parts(to, from, [(0, 0..4), (4, 4..len)])?;
    batch.queue(stream)
}

fn as_a_node(stream: &Stream, task: Task) -> Result<()> {
    let mut graph = Graph::new(stream.device())?;
    graph.add(task, &[])?;
    graph.instantiate()?.launch(stream)
}

#[test]
fn many_small_uploads_fill_a_pool_and_a_vector() {
    let [stream] = streams();
    let pool = pool();
    let values = counting(10_000);
    let upload = |_| Buffer::from_slice_in(&stream, &values, pool.clone()).unwrap();
    let buffers = Vec::from_iter((0..2000).map(upload));
    let mut vector = VirtualVec::new(&device(), 1 << 28).unwrap();
    (0..2000).for_each(|_| vector.extend_from_slice(&stream, &values).unwrap());
    assert!(buffers.iter().all(|buffer| buffer.to_vec(&stream).unwrap() == values));
    assert!(vector.to_vec(&stream).unwrap() == values.repeat(2000));
}

#[test]
fn slices_go_up_and_down_with_and_without_a_current_context() {
    for has_context in [false, true] {
        let mut seed = 0;
        let check = |stream: &Stream, memory: &mut DeviceSlice<u8>| {
            let [first, second] = [0, 1].map(|step| bytes(memory.len(), seed + step));
            seed += 2;
            memory.copy_from_slice(stream, &first)?;
            expect(stream, memory, &first, "an upload")?;
            let pinned = PinnedBuffer::from_slice(&device(), &second)?;
            let mut pinned = Transfer::upload(stream, pinned, memory)?.wait()?;
            pinned.write()?.fill(0);
            let pinned = Transfer::download(stream, memory, pinned)?.wait()?;
            expect(stream, &pinned, &second, "two transfers")
        };
        let on_a_new_thread = || {
            if has_context {
                device().make_current().unwrap();
            }
            sweep(&SIZES, check);
        };
        thread::scope(|threads| threads.spawn(on_a_new_thread).join().unwrap());
    }
}

#[test]
fn copies_go_to_and_from_every_other_place() {
    let [stream] = streams();
    let mut seed = 0;
    let mut others = every_kind(&stream).unwrap();
    others.retain(|(name, _)| {
        ["a pool", "a vector on the host", "plain memory", "pinned memory"].contains(name)
    });
    let ways: [(&str, Copy); 3] = [("plain", plain), ("pitched", pitched), ("batched", batched)];
    sweep(&SIZES[..5], |stream, memory| {
        for (way, copy) in ways {
            for (name, other) in &mut others {
                let range = across_a_page(other, memory.len());
                let mut other = other.slice_mut(range)?;
                seed += 1;
                let values = bytes(memory.len(), seed);
                other.copy_from_slice(stream, &values)?;
                copy(stream, memory, &other)?;
                other.fill(stream, 0)?;
                copy(stream, &mut other, memory)?;
                expect(stream, &other, &values, &format!("{way} copies with {name}"))?;
            }
            seed += 1;
            let values = bytes(memory.len(), seed);
            let mut back = vec![0; memory.len()];
            scope(|scope| {
                copy(stream, memory, &scope.lend(&values))?;
                copy(stream, &mut scope.lend_mut(&mut back), memory)
            })?;
            assert!(back == values, "{way} copies with a plain slice and {memory:?}");
        }
        Ok(())
    });
}

#[test]
fn fills_of_every_width_work() {
    sweep(&SIZES[..6], |stream, memory| {
        let len = memory.len();
        memory.fill(stream, 1)?;
        expect(stream, memory, &[1].repeat(len), "a fill of bytes")?;
        memory.cast_mut()?.fill(stream, [2u8, 3])?;
        expect(stream, memory, &[2, 3].repeat(len / 2), "a fill of pairs")?;
        memory.cast_mut()?.fill(stream, u32::from_ne_bytes([4, 5, 6, 7]))?;
        expect(stream, memory, &[4, 5, 6, 7].repeat(len / 4), "a fill of words")?;
        memory.cast_mut()?.fill(stream, [8u8, 9, 10])?;
        expect(stream, memory, &[8, 9, 10].repeat(len / 3), "a fill of triples")
    });
}

#[test]
fn tasks_captures_and_steps_fill_copy_and_launch() {
    let mut steps = Steps::new(&device());
    let mut seed = 0;
    sweep(&SIZES[..5], |stream, memory| {
        if memory.kind() == MemoryKind::Pageable {
            return Ok(());
        }
        seed += 1;
        let len = memory.len();
        let values = bytes(memory.len(), seed);
        as_a_node(stream, Task::fill(memory, 1)?)?;
        expect(stream, memory, &[1].repeat(len), "a fill task")?;
        let mut other = Buffer::from_slice(stream, &values)?;
        as_a_node(stream, Task::copy(memory, &other)?)?;
        other.fill(stream, 0)?;
        as_a_node(stream, Task::copy(&mut other, memory)?)?;
        expect(stream, &other, &values, "two copy tasks")?;

        let work = |stream: &Stream| {
            memory.copy_from_slice(stream, &values[..])?;
            pitched(stream, &mut other, memory)?;
            memory.fill(stream, 2)
        };
        captured(stream, work)?.0.launch(stream)?;
        expect(stream, &other, &values, "a captured upload and copy")?;
        expect(stream, memory, &[2].repeat(len), "a captured fill")?;

        // One path, whose nodes move from each kind of memory to the next.
        steps.run(stream, |stream| {
            memory.copy_from_slice(stream, &values)?;
            other.copy_from(stream, memory)?;
            memory.fill(stream, 3)?;
            add(stream, &mut memory.cast_mut()?, 0x0101_0101)
        })?;
        expect(stream, &other, &values, "a step's upload and copy")?;
        expect(stream, memory, &[4].repeat(len), "a step's fill and launch")
    });
}

#[test]
#[ignore = "needs a GPU"]
fn arrays_and_textures_take_every_kind_on_a_gpu() {
    const FETCH: &str = r#"
        extern "C" __global__ void fetch(cudaTextureObject_t from, unsigned char* to, unsigned n) {
            unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) to[i] = tex1Dfetch<unsigned char>(from, i);
        }"#;
    let fetch = compiled::<(Texture, *mut u8, u32)>(FETCH, "fetch");
    let mut seed = 0;
    sweep(&[1024, 40_960, MIB], |stream, memory| {
        seed += 1;
        let len = memory.len();
        let values = bytes(memory.len(), seed);
        let mut array = Array::<u8>::uninit(&device(), [512, len / 512])?;
        memory.copy_from_slice(stream, &values)?;
        array.copy_from(stream, memory)?;
        memory.fill(stream, 0)?;
        array.copy_to(stream, memory)?;
        expect(stream, memory, &values, "copies with an array")?;
        if memory.kind() != MemoryKind::Device {
            return Ok(());
        }
        let texture = Texture::of_slice(memory, Sampling::default())?;
        let mut fetched = Buffer::zeros(stream, len)?;
        let grid = cuda_core::Grid::cover(len, 256);
        // SAFETY: the kernel writes `len` bytes.
        unsafe { fetch.launch(stream, grid, (&texture, &mut fetched, len as u32)) }?;
        expect(stream, &fetched, &values, "fetching from a texture")
    });
}

#[test]
fn every_buffer_is_aligned_for_a_texture() {
    let [stream] = streams();
    let four = |stream: &Stream| {
        (0..4).map(|_| Buffer::<u8>::uninit(stream, 4120)).collect::<Result<Vec<_>>>()
    };
    let pooled = four(&stream);
    let stepped = Steps::new(&device()).run(&stream, four);
    for buffer in pooled.unwrap().iter().chain(&stepped.unwrap()) {
        assert_eq!(buffer.address() % 512, 0, "{buffer:?}");
    }
}

#[test]
fn mapped_device_memory_serves_rdma_as_plain_memory_does() {
    let allows_rdma = |memory: &DeviceSlice<u8>| {
        let which = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE;
        let mut answer = 0u32;
        // SAFETY: the pointer is valid for a write of that attribute.
        unsafe { sys::cuPointerGetAttribute((&raw mut answer).cast(), which, memory.address()) }
            .unwrap();
        answer != 0
    };
    let [stream] = streams();
    let plain = allows_rdma(&OwnedSlice::uninit(&device(), MIB).unwrap());
    let vector = grown(&VirtualMemory::new(&device()).unwrap(), BYTES).unwrap();
    let pooled = Buffer::uninit_in(&stream, MIB, pool()).unwrap();
    let arena = from_an_arena(&stream).unwrap();
    assert_eq!([allows_rdma(&vector), allows_rdma(&pooled), allows_rdma(&arena)], [plain; 3]);
}
