//! A kernel launch as the driver takes it, with no types and no memory tracking.

use std::ffi::c_void;
use std::mem;

use cuda_sys::Arch;
use cuda_sys::driver::{self as sys, CUlaunchAttributeID as Id};

/// A kernel launch that has been checked against the limits of the kernel and the device.
pub struct KernelCall<'a> {
    /// The kernel.
    pub function: sys::CUfunction,
    /// The size of the grid along x, y and z, in blocks.
    pub blocks: [u32; 3],
    /// The size of a block along x, y and z, in threads.
    pub threads: [u32; 3],
    /// The dynamic shared memory of each block, in bytes.
    pub shared_bytes: u32,
    /// The size of a cluster in blocks, whether the launch sets it or the kernel was compiled with
    /// it.
    pub cluster: Option<[u32; 3]>,
    /// The launch's options, or `None` if it sets none.
    pub options: Option<&'a LaunchOptions>,
    /// For each parameter, a pointer to its value.
    pub arguments: &'a [*const c_void],
    /// For each parameter, the size of its value.
    pub argument_sizes: &'a [usize],
    /// For each parameter, where the driver puts its value among the kernel's arguments.
    pub argument_offsets: &'a [usize],
}

/// The settings of a [`Launch`](crate::Launch) that the driver takes as launch attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is documented on its method of `Launch`")]
pub struct LaunchOptions {
    pub blocks_per_cluster: Option<[u32; 3]>,
    pub is_cooperative: bool,
    pub is_programmatic: bool,
    pub priority: Option<i32>,
    pub(crate) window: Option<Window>,
}

/// An access policy window: a range of memory that should persist in the L2 cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub(crate) address: u64,
    pub(crate) bytes: usize,
    /// The fraction of accesses that persist. It is stored as the bits of an `f32`, so that options
    /// can be `Eq`.
    pub(crate) share: u32,
}

impl LaunchOptions {
    /// Whether the launch is programmatic, and a device of `arch` supports that.
    pub fn starts_early_on(&self, arch: Arch) -> bool {
        self.is_programmatic && arch >= Arch::new(9, 0)
    }

    /// Returns one launch attribute for each option that is set.
    pub fn attributes(&self) -> impl Iterator<Item = sys::CUlaunchAttribute> + use<> {
        let cluster = self.blocks_per_cluster.map(|[x, y, z]| {
            attribute(Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, |value| {
                value.clusterDim.x = x;
                value.clusterDim.y = y;
                value.clusterDim.z = z;
            })
        });
        let cooperative = self
            .is_cooperative
            .then(|| attribute(Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, |value| value.cooperative = 1));
        let programmatic = self.is_programmatic.then(|| {
            attribute(Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, |value| {
                value.programmaticStreamSerializationAllowed = 1;
            })
        });
        let priority = self.priority.map(|priority| {
            attribute(Id::CU_LAUNCH_ATTRIBUTE_PRIORITY, |value| value.priority = priority)
        });
        let window = self.window.map(|Window { address, bytes, share }| {
            attribute(Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, |value| {
                value.accessPolicyWindow = sys::CUaccessPolicyWindow {
                    base_ptr: address as *mut _,
                    num_bytes: bytes,
                    hitRatio: f32::from_bits(share),
                    hitProp: sys::CUaccessProperty::CU_ACCESS_PROPERTY_PERSISTING,
                    missProp: sys::CUaccessProperty::CU_ACCESS_PROPERTY_STREAMING,
                };
            })
        });
        [cluster, cooperative, programmatic, priority, window].into_iter().flatten()
    }
}

/// Builds the attribute `id`. Its value starts as zeros, as the driver requires of unused bytes,
/// and `set` fills it in.
fn attribute(id: Id, set: impl FnOnce(&mut sys::CUlaunchAttributeValue)) -> sys::CUlaunchAttribute {
    // SAFETY: the struct has only integers, floats and raw pointers, for which zeros are valid.
    let mut attribute = sys::CUlaunchAttribute { id, ..unsafe { mem::zeroed() } };
    set(&mut attribute.value);
    attribute
}
