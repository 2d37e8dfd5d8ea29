//! What the threads of one round share: resources, some streams and some buffers.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, RwLock, Weak};

use cuda_core::{Buffer, Device, MemoryResource, Result, Stream};

use crate::container::Filled;
use crate::dice::{KIB, MIB};
use crate::failure::{Outcome, ensure, eventually};
use crate::kernels::Kernels;
use crate::memory::Memory;
use crate::resources::{self, Resource};
use crate::waiting::block_on;

const SHARED_STREAMS: usize = 4;
const SHARED_BUFFER_SIZES: [usize; 3] = [300, 70 * KIB, 2 * MIB + 1];

pub(crate) struct World<'a> {
    pub(crate) device: &'a Device,
    pub(crate) kernels: &'a Kernels,
    pub(crate) resources: Vec<Resource>,
    /// Any thread queues work on these at any time, so they are never captured.
    pub(crate) streams: Vec<Stream>,
    /// Each has one buffer. The lock covers queueing work on it, and not running that work.
    pub(crate) buffers: Vec<RwLock<Memory>>,
    /// The counters of finished programs' host callbacks, which only those callbacks keep alive.
    pub(crate) callbacks: Mutex<Vec<Weak<AtomicU64>>>,
}

impl<'a> World<'a> {
    pub(crate) fn new(device: &'a Device, kernels: &'a Kernels) -> Result<Self> {
        let streams = (0..SHARED_STREAMS).map(|_| device.new_stream());
        let streams = streams.collect::<Result<Vec<_>>>()?;
        let mut buffers = Vec::new();
        for len in SHARED_BUFFER_SIZES {
            let mut memory = Memory::default();
            let buffer = Buffer::zeros(&streams[0], len)?;
            let slot = memory.adopt(Filled::from_buffer(buffer, vec![0; len]));
            memory.slots.push(slot);
            buffers.push(RwLock::new(memory));
        }
        let resources = resources::all(device)?;
        Ok(Self { device, kernels, resources, streams, buffers, callbacks: Mutex::default() })
    }

    pub(crate) fn resource(&self, name: &str) -> Arc<dyn MemoryResource> {
        let found = self.resources.iter().find(|resource| resource.name == name);
        found.expect("every device has a resource of that name").resource.clone()
    }

    pub(crate) fn check_buffers(&self) -> Outcome {
        for memory in self.buffers.iter().filter_map(|lock| lock.read().ok()) {
            memory.check(&self.streams[0], memory.model.whole(memory.slots[0].id))?;
        }
        self.streams.iter().try_for_each(|stream| Ok(block_on(stream.finished())?))
    }

    /// Checks that all that the programs dropped is freed, without anybody calling `synchronize`.
    pub(crate) fn check_all_is_freed(&self) -> Outcome {
        eventually(|| {
            for Resource { name, live_bytes, .. } in &self.resources {
                let bytes = live_bytes();
                ensure(bytes == 0, || format!("leak: \"{name}\" still has {bytes} live bytes"))?;
            }
            let counters = self.callbacks.lock().unwrap();
            let live: usize = counters.iter().map(Weak::strong_count).sum();
            ensure(live == 0, || format!("leak: {live} host callbacks were never dropped"))
        })
    }
}
