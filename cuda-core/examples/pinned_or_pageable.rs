//! Takes host buffers from a small pinned pool until that is full, and then from a pageable pool.

use cuda_core::{
    Buffer, Device, ErrorKind, MemoryKind, PageableMemory, PinnedMemory, Pool, Result, Stream,
};

/// The host memory into which a data-processing tool spills batches from the device.
struct HostMemory {
    pinned: Pool,
    pageable: Pool,
}

impl HostMemory {
    fn new(device: &Device, pinned_bytes: usize) -> Result<Self> {
        Ok(Self {
            pinned: Pool::builder(device)
                .upstream(PinnedMemory::new(device))
                .limit(pinned_bytes)
                .build()?,
            pageable: Pool::builder(device).upstream(PageableMemory::new()).build()?,
        })
    }

    /// Allocates pinned memory if there is any left, and otherwise pageable memory. A full pool
    /// fails without a driver call, so trying the pinned pool first costs little.
    fn buffer(&self, stream: &Stream, len: usize) -> Result<Buffer<u32>> {
        match Buffer::uninit_in(stream, len, self.pinned.clone()) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                Buffer::uninit_in(stream, len, self.pageable.clone())
            }
            outcome => outcome,
        }
    }
}

fn main() -> Result<()> {
    const LEN: usize = 1 << 18;
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    // The pinned pool has room for two batches.
    let host = HostMemory::new(&device, 2 * LEN * size_of::<u32>())?;

    let mut batch = Buffer::uninit(&stream, LEN)?;
    let mut spilled = Vec::new();
    for number in 0..4 {
        batch.fill(&stream, number)?;
        let mut copy = host.buffer(&stream, LEN)?;
        // This blocks only if `copy` is pageable.
        copy.copy_from(&stream, &batch)?;
        spilled.push(copy);
    }

    for (number, copy) in (0..).zip(&spilled) {
        assert!(copy.read()?.iter().all(|&value| value == number));
        assert_eq!(copy.kind(), if number < 2 { MemoryKind::Pinned } else { MemoryKind::Pageable });
        println!("batch {number} is in {}", copy.kind());
    }
    Ok(())
}
