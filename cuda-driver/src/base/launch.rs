//! A kernel launch as the driver takes it, with no types and no memory tracking.

use std::ffi::c_void;
use std::mem;

use cuda_sys::driver::{self as sys, CUlaunchAttributeID as Id};

/// One launch that has been checked against the limits.
pub struct KernelCall<'a> {
    /// The kernel.
    pub function: sys::CUfunction,
    /// The blocks of the grid along x, y and z.
    pub blocks: [u32; 3],
    /// The threads of a block along x, y and z.
    pub threads: [u32; 3],
    /// The dynamic shared memory of each block.
    pub shared_bytes: u32,
    /// The blocks in a cluster, whether the launch asks for them or the kernel was compiled so.
    pub cluster: Option<[u32; 3]>,
    /// `None` if the launch sets no option.
    pub options: Option<&'a LaunchOptions>,
    /// For each parameter, a pointer to its value.
    pub arguments: &'a [*const c_void],
    /// For each parameter, the size of its value.
    pub argument_sizes: &'a [usize],
}

/// What a [`Launch`](crate::Launch) asks for beyond its shape.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is documented on its method of `Launch`")]
pub struct LaunchOptions {
    pub blocks_per_cluster: Option<[u32; 3]>,
    pub is_cooperative: bool,
    pub is_programmatic: bool,
    pub priority: Option<i32>,
    pub(crate) window: Option<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub(crate) address: u64,
    pub(crate) bytes: usize,
    /// The bits of an `f32`.
    pub(crate) share: u32,
}

impl LaunchOptions {
    /// One for each option that is set.
    pub fn attributes(&self) -> impl Iterator<Item = sys::CUlaunchAttribute> + use<> {
        fn attribute(
            id: Id,
            set: impl FnOnce(&mut sys::CUlaunchAttributeValue),
        ) -> sys::CUlaunchAttribute {
            // SAFETY: it is plain data, and the driver wants its unused bytes to be zeros.
            let mut attribute = sys::CUlaunchAttribute { id, ..unsafe { mem::zeroed() } };
            set(&mut attribute.value);
            attribute
        }

        let cluster = self.blocks_per_cluster.map(|[x, y, z]| {
            attribute(Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, |value| {
                (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z) = (x, y, z);
            })
        });
        let cooperative = (self.is_cooperative)
            .then(|| attribute(Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, |value| value.cooperative = 1));
        let programmatic = self.is_programmatic.then(|| {
            attribute(Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, |value| {
                value.programmaticStreamSerializationAllowed = 1;
            })
        });
        let priority = (self.priority).map(|number| {
            attribute(Id::CU_LAUNCH_ATTRIBUTE_PRIORITY, |value| value.priority = number)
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
