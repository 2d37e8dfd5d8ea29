//! The settings of a simulated machine, and the environment variables that supply them.

use std::env;

use cuda_sys::driver::CUdevice_attribute as Attribute;

/// A set of devices is stored as the bits of a `u64`.
pub(crate) const MAX_DEVICES: usize = 64;

/// The settings of a machine. The methods of [`Machine`](crate::Machine) document them.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) devices: usize,
    /// The bytes of memory on each device.
    pub(crate) memory: usize,
    /// The CUDA version, as `1000 * major + 10 * minor`.
    pub(crate) driver_version: u32,
    /// `None` leaves the choice to `CUDA_SIM_SEED`.
    pub(crate) seed: Option<u64>,
    /// `None` leaves the choice to `CUDA_SIM_STRICT`.
    pub(crate) is_strict: Option<bool>,
    pub(crate) hidden_symbols: Vec<&'static str>,
    pub(crate) has_peer_access: bool,
    pub(crate) recycles_handles: bool,
    /// Whether everything that is still live at exit is reported.
    pub(crate) reports_leaks: bool,
    /// The device attributes that override the defaults. The first entry for an attribute counts.
    pub(crate) attributes: Vec<(Attribute, i32)>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            devices: 1,
            memory: 80 << 30,
            driver_version: encode_version(13, 0),
            seed: None,
            is_strict: None,
            hidden_symbols: Vec::new(),
            has_peer_access: true,
            recycles_handles: false,
            reports_leaks: false,
            attributes: Vec::new(),
        }
    }
}

impl Config {
    /// Completes the settings that a test has `chosen` from the environment variables, or reads all
    /// settings from them if no test has chosen any. The error says which variable is invalid.
    pub(crate) fn resolve(chosen: Option<Self>) -> Result<Self, String> {
        let mut config = match chosen {
            Some(config) => config,
            None => Self::from_variables()?,
        };
        if config.seed.is_none() {
            config.seed = read_variable("CUDA_SIM_SEED", "a number", |text| text.parse().ok())?;
        }
        if config.is_strict.is_none() {
            config.is_strict = Some(read_flag("CUDA_SIM_STRICT")?);
        }
        Ok(config)
    }

    fn from_variables() -> Result<Self, String> {
        let count = |text: &str| text.parse().ok().filter(|&count| count <= MAX_DEVICES);
        let mebibytes = |text: &str| text.parse::<usize>().ok()?.checked_mul(1 << 20);
        let version = |text: &str| {
            let (major, minor) = text.split_once('.')?;
            Some(encode_version(major.parse().ok()?, minor.parse().ok()?))
        };

        let mut config = Self::default();
        if let Some(devices) = read_variable("CUDA_SIM_DEVICES", "0 to 64", count)? {
            config.devices = devices;
        }
        if let Some(bytes) = read_variable("CUDA_SIM_MEMORY_MIB", "a number", mebibytes)? {
            config.memory = bytes;
        }
        config.reports_leaks = read_flag("CUDA_SIM_LEAKS")?;
        if let Some(version) =
            read_variable("CUDA_SIM_DRIVER_VERSION", "a version such as 12.4", version)?
        {
            config.driver_version = version;
        }
        Ok(config)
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

    /// Returns the value of a device attribute, or `None` if the attribute is not modelled.
    pub(crate) fn attribute(&self, attribute: Attribute) -> Option<i32> {
        match self.attributes.iter().find(|(known, _)| *known == attribute) {
            Some(&(_, value)) => Some(value),
            None => default_attribute(attribute),
        }
    }
}

/// Returns a CUDA version in the form that `cuDriverGetVersion` gives.
pub(crate) fn encode_version(major: u8, minor: u8) -> u32 {
    1000 * u32::from(major) + 10 * u32::from(minor)
}

/// Reads an environment variable, which counts as unset if it is empty. `expected` describes the
/// valid values, for the error.
fn read_variable<T>(
    name: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    let Some(value) = env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    match value.to_str().and_then(parse) {
        Some(parsed) => Ok(Some(parsed)),
        None => Err(format!("{name} is {value:?}, but must be {expected}")),
    }
}

/// Reads an environment variable that is 0 or 1. It is false if it is not set.
fn read_flag(name: &str) -> Result<bool, String> {
    let parse = |text: &str| match text {
        "0" => Some(false),
        "1" => Some(true),
        _ => None,
    };
    Ok(read_variable(name, "0 or 1", parse)?.unwrap_or(false))
}

/// Returns the value of `attribute` on the default device, or `None` if the attribute is not
/// modelled. The limits are those of an H100, except that there are only 8 SMs. A feature is
/// present only if the simulator models it.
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
