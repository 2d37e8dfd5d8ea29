//! What the driver knows of a kernel, and what it can be told.

use std::sync::atomic::Ordering;

use cuda_sys::driver::{
    self as sys, CUclusterSchedulingPolicy as Policy, CUfunction_attribute as Attribute,
};
use cuda_sys::{Arch, Result};

use super::function::{Bounds, Function};
use super::typed::Kernel;
use crate::base::ensure;

/// What a kernel needs, and how it is set up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelAttributes {
    /// The most that a block can have.
    pub max_threads_per_block: u32,
    /// Of each thread.
    pub registers: u32,
    /// The local memory of each thread, which is where registers spill to.
    pub local_bytes: u32,
    /// The `__shared__` memory that it declares with a size.
    pub static_shared_bytes: u32,
    /// The most that a launch can [ask for](crate::Launch::shared_bytes).
    pub max_dynamic_shared_bytes: u32,
    /// The `__constant__` memory that it uses.
    pub constant_bytes: u32,
    /// What its PTX was written for.
    pub ptx_arch: Arch,
    /// What its machine code is for.
    pub binary_arch: Arch,
    /// What its `__cluster_dims__` says.
    pub blocks_per_cluster: Option<[u32; 3]>,
    /// As [set](Kernel::set_shared_carveout).
    pub shared_carveout: Option<u32>,
    /// As [set](Kernel::set_cluster_scheduling).
    pub cluster_scheduling: ClusterScheduling,
}

/// Where the blocks of a cluster go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClusterScheduling {
    /// Where the driver sees fit.
    #[default]
    Automatic,
    /// To different SMs.
    Spread,
    /// To whichever SMs have the least to do.
    Balanced,
}

const POLICIES: [(ClusterScheduling, Policy); 3] = [
    (ClusterScheduling::Automatic, Policy::CU_CLUSTER_SCHEDULING_POLICY_DEFAULT),
    (ClusterScheduling::Spread, Policy::CU_CLUSTER_SCHEDULING_POLICY_SPREAD),
    (ClusterScheduling::Balanced, Policy::CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING),
];
const POLICY: Attribute = Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE;
const CARVEOUT: Attribute = Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
const STATIC_SHARED: Attribute = Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;

impl<S> Kernel<S> {
    /// Asks the driver for them.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    #[doc(alias = "cuFuncGetAttribute")]
    pub fn attributes(&self) -> Result<KernelAttributes> {
        let function = self.function();
        let arch = |attribute| {
            function
                .attribute(attribute)
                .map(|both| Arch::new((both / 10) as u8, (both % 10) as u8))
        };
        let policy = function.attribute(POLICY)?;
        let scheduling = POLICIES.into_iter().find(|(_, raw)| raw.0 == policy).unzip().0;
        Ok(KernelAttributes {
            max_threads_per_block: function.bounds.most_threads,
            registers: function.attribute(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            local_bytes: function.attribute(Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            static_shared_bytes: function.attribute(STATIC_SHARED)?,
            max_dynamic_shared_bytes: function.most_shared_bytes()?,
            constant_bytes: function.attribute(Attribute::CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES)?,
            ptx_arch: arch(Attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION)?,
            binary_arch: arch(Attribute::CU_FUNC_ATTRIBUTE_BINARY_VERSION)?,
            blocks_per_cluster: function.bounds.blocks_per_cluster,
            shared_carveout: Some(function.attribute(CARVEOUT)?).filter(|&percent| percent <= 100),
            cluster_scheduling: scheduling.unwrap_or_default(),
        })
    }

    /// Asks that this `percent` of an SM's fast memory be shared memory, and the rest L1 cache.
    /// With None the driver decides. It holds for every handle to the kernel.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) above 100.
    #[doc(alias = "cuFuncSetAttribute", alias = "cuFuncSetCacheConfig")]
    pub fn set_shared_carveout(&self, percent: Option<u32>) -> Result<()> {
        let given = percent.unwrap_or(0);
        ensure(given <= 100, || format!("a carve-out is 0 to 100 percent, not {given}"))?;
        self.function().set_attribute(CARVEOUT, percent.map_or(-1, u32::cast_signed))
    }

    /// Says where the blocks of its clusters should go. It holds for every handle to the kernel.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    pub fn set_cluster_scheduling(&self, scheduling: ClusterScheduling) -> Result<()> {
        self.function().set_attribute(POLICY, POLICIES[scheduling as usize].1.0.cast_signed())
    }
}

impl Function {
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
        let most_threads = self.attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        Ok(Bounds { most_threads, blocks_per_cluster, allowed_shared_bytes: 0.into() })
    }

    /// Of dynamic shared memory.
    pub(super) fn most_shared_bytes(&self) -> Result<u32> {
        let most = self.module.device().properties().max_shared_bytes_per_block;
        Ok(most.saturating_sub(self.attribute(STATIC_SHARED)?))
    }

    #[inline]
    pub(super) fn allow_shared(&self, bytes: u32) -> Result<()> {
        let is_allowed = bytes <= self.bounds.allowed_shared_bytes.load(Ordering::Acquire);
        if is_allowed { Ok(()) } else { self.allow_all_shared(bytes) }
    }

    /// Raises the driver's limit to all there is, so that no other handle can lower it.
    #[cold]
    fn allow_all_shared(&self, bytes: u32) -> Result<()> {
        let most = self.most_shared_bytes()?;
        ensure(bytes <= most, || {
            format!("it can have at most {most} bytes of dynamic shared memory")
        })?;
        let limit = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        self.set_attribute(limit, most.cast_signed())?;
        self.bounds.allowed_shared_bytes.store(most, Ordering::Release);
        Ok(())
    }

    fn attribute(&self, attribute: Attribute) -> Result<u32> {
        let mut value = 0;
        // SAFETY: the function is live, and the pointer is valid for a write.
        let get = || unsafe { sys::cuFuncGetAttribute(&mut value, attribute, self.raw.get()) };
        self.module.device().enter(get)?;
        Ok(value.cast_unsigned())
    }

    pub(super) fn set_attribute(&self, attribute: Attribute, value: i32) -> Result<()> {
        // SAFETY: the function is live.
        let set = || unsafe { sys::cuFuncSetAttribute(self.raw.get(), attribute, value) };
        self.module.device().enter(set)
    }
}
