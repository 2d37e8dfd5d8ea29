//! Reading and setting a kernel's attributes, including its limit on dynamic shared memory.

use std::sync::atomic::Ordering;

use cuda_sys::driver::{
    self as sys, CUclusterSchedulingPolicy as Policy, CUfunction_attribute as Attribute,
};
use cuda_sys::{Arch, Result};

use super::function::{Bounds, Function};
use super::typed::Kernel;
use crate::base::ensure;

/// The resources that a kernel needs, and its settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelAttributes {
    /// The maximum number of threads in a block.
    pub max_threads_per_block: u32,
    /// The number of registers that each thread uses.
    pub registers: u32,
    /// The local memory that each thread uses, which includes spilled registers.
    pub local_bytes: u32,
    /// The `__shared__` memory that the kernel declares with a fixed size.
    pub static_shared_bytes: u32,
    /// The most dynamic shared memory that a launch can [ask for](crate::Launch::shared_bytes).
    pub max_dynamic_shared_bytes: u32,
    /// The `__constant__` memory that the kernel uses.
    pub constant_bytes: u32,
    /// The architecture that the kernel's PTX targets.
    pub ptx_arch: Arch,
    /// The architecture that the kernel's machine code targets.
    pub binary_arch: Arch,
    /// The cluster size that the kernel declares with `__cluster_dims__`, if any.
    pub blocks_per_cluster: Option<[u32; 3]>,
    /// The percentage that was set with [`Kernel::set_shared_carveout`], if any.
    pub shared_carveout: Option<u32>,
    /// The policy that was set with [`Kernel::set_cluster_scheduling`].
    pub cluster_scheduling: ClusterScheduling,
}

/// How the blocks of a cluster are assigned to SMs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClusterScheduling {
    /// The driver decides.
    #[default]
    Automatic,
    /// The blocks are spread over different SMs.
    Spread,
    /// The blocks go to the SMs with the least load.
    Balanced,
}

/// The driver's value for each policy. The order is that of the variants, which index this array.
const POLICIES: [(ClusterScheduling, Policy); 3] = [
    (ClusterScheduling::Automatic, Policy::CU_CLUSTER_SCHEDULING_POLICY_DEFAULT),
    (ClusterScheduling::Spread, Policy::CU_CLUSTER_SCHEDULING_POLICY_SPREAD),
    (ClusterScheduling::Balanced, Policy::CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING),
];
const POLICY: Attribute = Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE;
const CARVEOUT: Attribute = Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
const STATIC_SHARED: Attribute = Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;

/// The carve-out that leaves the choice to the driver.
const DEFAULT_CARVEOUT: i32 = -1;

impl<S> Kernel<S> {
    /// Queries the kernel's attributes from the driver.
    ///
    /// # Errors
    ///
    /// Only the [common errors](crate#errors).
    #[doc(alias = "cuFuncGetAttribute")]
    #[doc(alias = "cudaFuncGetAttributes")]
    pub fn attributes(&self) -> Result<KernelAttributes> {
        let function = self.function();
        // The driver encodes an architecture as `10 * major + minor`.
        let arch = |attribute| -> Result<Arch> {
            let version = function.attribute(attribute)?;
            Ok(Arch::new((version / 10) as u8, (version % 10) as u8))
        };
        let policy = function.attribute(POLICY)?;
        let cluster_scheduling = match POLICIES.into_iter().find(|(_, raw)| raw.0 == policy) {
            Some((scheduling, _)) => scheduling,
            None => ClusterScheduling::Automatic,
        };
        Ok(KernelAttributes {
            max_threads_per_block: function.bounds.max_threads,
            registers: function.attribute(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            local_bytes: function.attribute(Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            static_shared_bytes: function.attribute(STATIC_SHARED)?,
            max_dynamic_shared_bytes: function.max_dynamic_shared_bytes()?,
            constant_bytes: function.attribute(Attribute::CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES)?,
            ptx_arch: arch(Attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION)?,
            binary_arch: arch(Attribute::CU_FUNC_ATTRIBUTE_BINARY_VERSION)?,
            blocks_per_cluster: function.bounds.blocks_per_cluster,
            // `DEFAULT_CARVEOUT` reads as `u32::MAX`.
            shared_carveout: Some(function.attribute(CARVEOUT)?).filter(|&percent| percent <= 100),
            cluster_scheduling,
        })
    }

    /// Asks that `percent` of an SM's on-chip memory be used as shared memory, and the rest as L1
    /// cache. With `None`, the driver decides. The setting applies to every handle to the kernel.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `percent` is above 100.
    #[doc(alias = "cuFuncSetAttribute", alias = "cuFuncSetCacheConfig")]
    #[doc(alias = "cudaFuncSetAttribute", alias = "cudaFuncSetCacheConfig")]
    pub fn set_shared_carveout(&self, percent: Option<u32>) -> Result<()> {
        let given = percent.unwrap_or(0);
        ensure(given <= 100, || format!("the carve-out must be 0 to 100 percent, not {given}"))?;
        self.function().set_attribute(CARVEOUT, percent.map_or(DEFAULT_CARVEOUT, u32::cast_signed))
    }

    /// Sets how the blocks of the kernel's clusters are assigned to SMs. The setting applies to
    /// every handle to the kernel.
    ///
    /// # Errors
    ///
    /// Only the [common errors](crate#errors).
    pub fn set_cluster_scheduling(&self, scheduling: ClusterScheduling) -> Result<()> {
        let (_, policy) = POLICIES[scheduling as usize];
        self.function().set_attribute(POLICY, policy.0.cast_signed())
    }
}

impl Function {
    /// Queries the attributes that launches are checked against.
    pub(super) fn read_bounds(&self) -> Result<Bounds> {
        let blocks_per_cluster =
            match self.attribute(Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH)? {
                0 => None,
                x => Some([
                    x,
                    self.attribute(Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT)?,
                    self.attribute(Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)?,
                ]),
            };
        let max_threads = self.attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        Ok(Bounds { max_threads, blocks_per_cluster, allowed_shared_bytes: 0.into() })
    }

    /// Returns the most dynamic shared memory that a block can have.
    pub(super) fn max_dynamic_shared_bytes(&self) -> Result<u32> {
        let total = self.module.device().properties().max_shared_bytes_per_block;
        Ok(total.saturating_sub(self.attribute(STATIC_SHARED)?))
    }

    /// Makes sure that the driver allows the kernel `bytes` of dynamic shared memory.
    #[inline]
    pub(super) fn allow_shared(&self, bytes: u32) -> Result<()> {
        let is_allowed = bytes <= self.bounds.allowed_shared_bytes.load(Ordering::Acquire);
        if is_allowed { Ok(()) } else { self.allow_all_shared(bytes) }
    }

    /// Raises the driver's limit to the maximum, or fails if `bytes` exceeds that. All handles to a
    /// kernel share the limit, so setting it to `bytes` could lower it for another handle.
    #[cold]
    fn allow_all_shared(&self, bytes: u32) -> Result<()> {
        let max_bytes = self.max_dynamic_shared_bytes()?;
        ensure(bytes <= max_bytes, || {
            format!("a block can have at most {max_bytes} bytes of dynamic shared memory")
        })?;
        let limit = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        self.set_attribute(limit, max_bytes.cast_signed())?;
        self.bounds.allowed_shared_bytes.store(max_bytes, Ordering::Release);
        Ok(())
    }

    fn attribute(&self, attribute: Attribute) -> Result<u32> {
        let mut value = 0;
        // SAFETY: `self.module` keeps the function loaded, and the pointer is valid for a write.
        let get = || unsafe { sys::cuFuncGetAttribute(&mut value, attribute, self.raw.get()) };
        self.module.device().enter(get)?;
        Ok(value.cast_unsigned())
    }

    pub(super) fn set_attribute(&self, attribute: Attribute, value: i32) -> Result<()> {
        // SAFETY: `self.module` keeps the function loaded.
        let set = || unsafe { sys::cuFuncSetAttribute(self.raw.get(), attribute, value) };
        self.module.device().enter(set)
    }
}
