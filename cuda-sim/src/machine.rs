//! What the simulated machine is like.

use std::env;

use cuda_sys::driver::CUdevice_attribute as Attribute;

use crate::{Sim, calls, isolate, process};

/// Devices are told apart by the bits of a `u64`.
const MOST_DEVICES: usize = 64;

/// A machine to run a test on.
///
/// By default it has one device of compute capability 9.0 with 80 GiB, and the driver of CUDA 13.0.
#[derive(Clone, Debug)]
#[must_use]
pub struct Machine {
    pub(crate) devices: usize,
    pub(crate) memory: usize,
    /// As `1000 * major + 10 * minor`.
    pub(crate) driver_version: u32,
    pub(crate) seed: Option<u64>,
    pub(crate) hidden: Vec<&'static str>,
    pub(crate) has_peers: bool,
    pub(crate) recycles_handles: bool,
    is_strict: Option<bool>,
    pub(crate) reports_leaks: bool,
    attributes: Vec<(Attribute, i32)>,
}

impl Default for Machine {
    fn default() -> Self {
        Self::new()
    }
}

impl Machine {
    /// The default machine.
    pub fn new() -> Self {
        Self {
            devices: 1,
            memory: 80 << 30,
            driver_version: 13_000,
            seed: None,
            hidden: Vec::new(),
            has_peers: true,
            recycles_handles: false,
            is_strict: None,
            reports_leaks: false,
            attributes: Vec::new(),
        }
    }

    /// How many devices it has.
    ///
    /// # Panics
    ///
    /// If that is more than 64.
    pub fn devices(mut self, count: usize) -> Self {
        assert!(count <= MOST_DEVICES, "a machine has at most {MOST_DEVICES} devices, not {count}");
        self.devices = count;
        self
    }

    /// Lets no device's kernels reach the memory of another. By default all can be given access.
    pub fn without_peer_access(mut self) -> Self {
        self.has_peers = false;
        self
    }

    /// The bytes of memory that each device has. Only what is touched takes up the host's.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.memory = bytes;
        self
    }

    /// The CUDA version of the driver, which then lacks newer functions and newer major versions
    /// of PTX.
    pub fn driver_version(mut self, major: u8, minor: u8) -> Self {
        self.driver_version = 1000 * u32::from(major) + 10 * u32::from(minor);
        self
    }

    /// What every device answers for `attribute`. Launches are checked against these limits.
    pub fn attribute(mut self, attribute: Attribute, value: i32) -> Self {
        self.attributes.insert(0, (attribute, value));
        self
    }

    /// Picks when queued work runs, and which stream goes first. The default is the variable
    /// `CUDA_SIM_SEED`, or else 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Makes the driver lack `function`, named as in `cuMemAlloc` or `cuMemAlloc_v2`.
    ///
    /// # Panics
    ///
    /// If the driver API has no such function.
    #[track_caller]
    pub fn hide(mut self, function: &str) -> Self {
        self.hidden.extend(calls::symbols_of(function));
        self
    }

    /// Gives a destroyed handle to the next object of its kind, as real drivers do. By default no
    /// handle comes back, so every use of a dead one is reported.
    pub fn recycle_handles(mut self) -> Self {
        self.recycles_handles = true;
        self
    }

    /// Makes the driver do no more than NVIDIA documents, where real ones do more. Every call that
    /// takes a stream then needs a current context, and `cuMemGetInfo` gives only an estimate, which
    /// is 64 MiB too low. The default is the variable `CUDA_SIM_STRICT`, or else false.
    pub fn strict(mut self, is_strict: bool) -> Self {
        self.is_strict = Some(is_strict);
        self
    }

    /// Runs `test` on this machine, in a process of its own as by [`isolate`](crate::isolate()),
    /// whatever driver the calling process has. Blocks until the new one has ended.
    ///
    /// # Panics
    ///
    /// If `test` does, or leaves a report that it has not [taken](Sim::take_reports).
    #[track_caller]
    pub fn run(self, test: impl FnOnce(&Sim)) {
        isolate(&[], || {
            process::install(Some(self));
            let sim = Sim::new();
            test(&sim);
            let mut reports = sim.take_reports();
            reports.retain(|report| report.is_failure());
            assert!(reports.is_empty(), "the simulator reported {reports:#?}");
        });
    }

    /// The machine of a process that no test has set up.
    pub(crate) fn from_variables() -> Result<Self, String> {
        let mut machine = Self::new();
        let count = |text: &str| text.parse().ok().filter(|&count| count <= MOST_DEVICES);
        let mebibytes = |text: &str| text.parse::<usize>().ok()?.checked_mul(1 << 20);
        let version = |text: &str| {
            let (major, minor) = text.split_once('.')?;
            major.parse().ok().zip(minor.parse().ok())
        };

        machine.devices =
            variable("CUDA_SIM_DEVICES", "0 to 64", count)?.unwrap_or(machine.devices);
        machine.memory =
            variable("CUDA_SIM_MEMORY_MIB", "a number", mebibytes)?.unwrap_or(machine.memory);
        machine.reports_leaks = switch("CUDA_SIM_LEAKS")?;
        if let Some((major, minor)) = variable("CUDA_SIM_DRIVER_VERSION", "like 12.4", version)? {
            machine = machine.driver_version(major, minor);
        }
        Ok(machine)
    }

    pub(crate) fn resolve_seed(&self) -> Result<u64, String> {
        let from_variable = || variable("CUDA_SIM_SEED", "a number", |text| text.parse().ok());
        self.seed.map_or_else(|| Ok(from_variable()?.unwrap_or(0)), Ok)
    }

    pub(crate) fn resolve_strictness(&self) -> Result<bool, String> {
        self.is_strict.map_or_else(|| switch("CUDA_SIM_STRICT"), Ok)
    }

    /// Whether the driver is too old to know `attribute`.
    pub(crate) fn predates(&self, attribute: Attribute) -> bool {
        let since = match attribute {
            Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
            | Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED => 12_090,
            Attribute::CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED => 13_000,
            _ => 0,
        };
        self.driver_version < since
    }

    /// None for an attribute that is not modelled.
    pub(crate) fn get(&self, attribute: Attribute) -> Option<i32> {
        let chosen = self.attributes.iter().find(|(known, _)| *known == attribute);
        chosen.map(|&(_, value)| value).or_else(|| default_attribute(attribute))
    }
}

fn variable<T>(
    name: &str,
    form: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    let Some(value) = env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let parsed = value.to_str().and_then(parse);
    parsed.map(Some).ok_or_else(|| format!("{name} is {value:?}, but must be {form}"))
}

/// A variable that is 0 or 1, and off unless it is set.
fn switch(name: &str) -> Result<bool, String> {
    let parse = |text: &str| ["0", "1"].contains(&text).then_some(text == "1");
    Ok(variable(name, "0 or 1", parse)?.unwrap_or(false))
}

/// The limits are those of an H100. A feature is there only if it is modelled.
fn default_attribute(attribute: Attribute) -> Option<i32> {
    Some(match attribute {
        Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => 9,
        Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => 8,
        Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE
        | Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR => 32,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        | Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X
        | Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => 1024,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => 64,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X
        | Attribute::CU_DEVICE_ATTRIBUTE_MAX_PITCH => i32::MAX,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y
        | Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => 65_535,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => 2048,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => 48 << 10,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => 227 << 10,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => 228 << 10,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK
        | Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR
        | Attribute::CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY => 64 << 10,
        Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE => 50 << 20,
        Attribute::CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE => 128 << 20,
        Attribute::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING
        | Attribute::CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY
        | Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS
        | Attribute::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY
        | Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS
        | Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES
        | Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS
        | Attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM => 1,
        Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
        | Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE
        | Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED
        | Attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT
        | Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
        | Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH
        | Attribute::CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED
        | Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH
        | Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS
        | Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID => 0,
        _ => return None,
    })
}
