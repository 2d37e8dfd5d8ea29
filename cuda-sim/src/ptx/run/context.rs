//! The state that the threads of a launch, and of a block, have in common.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::ptx::access::GlobalMemory;
use crate::ptx::program::Program;
use crate::sync::lock;

/// The values of the conditional handles in one launch of a graph. Handle `n` is at index `n - 1`.
pub(crate) type Conditions = Arc<Mutex<Vec<u32>>>;

/// The device's own copy of a kernel node's parameters, which other kernels can change.
type DeviceParameters = Arc<Mutex<Vec<u8>>>;

/// The device-updatable nodes of one launch of a graph, by their handles.
pub(crate) type DeviceNodes = Arc<HashMap<u64, DeviceParameters>>;

/// Everything that is needed to run a kernel.
#[derive(Clone)]
pub(crate) struct Launch {
    pub(crate) program: Arc<Program>,
    /// The index of the kernel in the program.
    pub(crate) kernel: usize,
    /// The address of each of the program's variables. The entries for shared variables are
    /// ignored.
    pub(crate) addresses: Arc<[u64]>,
    pub(crate) blocks: [u32; 3],
    pub(crate) threads: [u32; 3],
    pub(crate) dynamic_shared_bytes: usize,
    pub(crate) parameters: Vec<u8>,
    /// The conditional handles, if the kernel is part of a graph.
    pub(crate) conditions: Option<Conditions>,
    /// If the kernel is a device-updatable node, what it has in place of `parameters`.
    pub(crate) device_parameters: Option<DeviceParameters>,
    /// The nodes that the kernel can change, if it is part of a graph.
    pub(crate) device_nodes: Option<DeviceNodes>,
    /// How many SMs the device has.
    pub(crate) sm_count: u32,
    /// The SMs that the kernel runs on, or `None` for all of them.
    pub(crate) partition: Option<Arc<[u32]>>,
}

impl Launch {
    /// Makes the launch a device-updatable node, which starts with the launch's own values.
    pub(crate) fn make_device_updatable(&mut self) {
        self.device_parameters = Some(Arc::new(Mutex::new(self.parameters.clone())));
    }

    /// The launch as it runs if it starts now, with the changes that other kernels have made.
    pub(crate) fn with_device_updates(&self) -> Self {
        let mut launch = self.clone();
        if let Some(parameters) = &self.device_parameters {
            launch.parameters.clone_from(&lock(parameters));
        }
        launch
    }
}

/// How far a piece of work got in its time slice.
pub(crate) enum Progress {
    Done,
    /// The work has more to do, and can continue at this time.
    PausedUntil(u64),
}

/// What every instruction of a launch can see.
pub(super) struct Context<'a> {
    pub(super) launch: &'a Launch,
    pub(super) memory: &'a mut dyn GlobalMemory,
    /// The simulated time in nanoseconds. A warp's instruction takes one nanosecond.
    pub(super) now: &'a mut u64,
}

/// The state that the warps of a block share.
#[derive(Default)]
pub(super) struct BlockState {
    /// The block's position in the order of the grid's blocks.
    pub(super) number: u64,
    pub(super) coordinates: [u64; 3],
    /// The block's shared memory.
    pub(super) memory: Vec<u8>,
    pub(super) barriers: [Arrivals; 16],
}

/// The threads that have arrived at one barrier.
#[derive(Clone, Copy, Default)]
pub(super) struct Arrivals {
    pub(super) threads: u32,
    /// How many of the threads voted true.
    pub(super) true_votes: u32,
    /// How many threads the barrier waits for, or 0 for all that have not exited.
    pub(super) expected: u32,
}

/// Returns the coordinates of item number `index` in a box of this `size`, in which x varies
/// fastest.
pub(super) fn coordinates(index: u64, size: [u32; 3]) -> [u64; 3] {
    let [x, y, _] = size.map(u64::from);
    [index % x, index / x % y, index / x / y]
}
