//! Checks a launch against the limits of its kernel and its device.
//!
//! The driver would reject such a launch too, but its error invalidates an open capture, and does
//! not name the limit.

use cuda_sys::Result;
use cuda_sys::driver::CUdevice_attribute as Attribute;

use super::config::Launch;
use super::function::Function;
use crate::base::{LaunchOptions, Window, ensure};
use crate::device::Properties;
use crate::stream::Stream;

/// The largest number of blocks in a cluster that every device with clusters supports.
const MAX_PORTABLE_CLUSTER_BLOCKS: u64 = 8;

/// Multiplies the lengths of three axes, and saturates on overflow.
pub(super) fn product(axes: [u32; 3]) -> u64 {
    axes.into_iter().fold(1, |product: u64, axis| product.saturating_mul(axis.into()))
}

impl Function {
    /// Checks the dimensions and the options of `launch`. The limits are those of the SMs that
    /// `stream` can use, or of the whole device if `stream` is `None`.
    #[inline]
    pub(super) fn check_limits(&self, launch: &Launch, stream: Option<&Stream>) -> Result<()> {
        self.check_dimensions(launch, stream)?;
        match &launch.options {
            Some(options) => self.check_options(launch, options, stream),
            None => Ok(()),
        }
    }

    /// Checks the grid, the dynamic shared memory and the cluster size. Opts in to large shared
    /// memory and large clusters if the launch needs them.
    #[inline]
    pub(super) fn check_dimensions(&self, launch: &Launch, stream: Option<&Stream>) -> Result<()> {
        let Properties { max_grid, max_block, .. } = self.module.device().properties();
        let blocks = launch.grid.blocks();
        let threads = launch.grid.threads();
        let max_threads = self.bounds.max_threads;
        let axes_fit =
            (0..3).all(|axis| blocks[axis] <= max_grid[axis] && threads[axis] <= max_block[axis]);
        ensure(axes_fit && (1..=max_threads.into()).contains(&product(threads)), || {
            format!(
                "the limits are {max_grid:?} blocks of {max_block:?} threads, and 1 to \
                 {max_threads} threads in a block"
            )
        })?;
        self.allow_shared(launch.shared_bytes)?;
        match self.cluster_of(launch) {
            Some(cluster) => self.check_cluster(launch, cluster, stream),
            None => Ok(()),
        }
    }

    fn check_cluster(
        &self,
        launch: &Launch,
        cluster: [u32; 3],
        stream: Option<&Stream>,
    ) -> Result<()> {
        if let Some(required) = self.bounds.blocks_per_cluster {
            ensure(required == cluster, || {
                format!("the kernel was compiled for clusters of {required:?}, not {cluster:?}")
            })?;
        }
        let blocks = launch.grid.blocks();
        ensure((0..3).all(|axis| blocks[axis].checked_rem(cluster[axis]) == Some(0)), || {
            format!("expected a cluster size that divides the grid, found {cluster:?}")
        })?;
        self.module.device().require(Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, "clusters")?;

        // A partition may have too few SMs even for a cluster of portable size.
        let is_portable = product(cluster) <= MAX_PORTABLE_CLUSTER_BLOCKS;
        if is_portable && stream.and_then(Stream::partition).is_none() {
            return Ok(());
        }
        let max_blocks = self.max_cluster_blocks(launch, stream)?;
        ensure(product(cluster) <= max_blocks.into(), || {
            format!("a cluster can have at most {max_blocks} blocks of this size, not {cluster:?}")
        })
    }

    fn check_options(
        &self,
        launch: &Launch,
        options: &LaunchOptions,
        stream: Option<&Stream>,
    ) -> Result<()> {
        let device = self.module.device();
        if options.is_cooperative {
            let support = Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH;
            device.require(support, "cooperative launches")?;
            let max_blocks = u64::from(self.resident_blocks(launch, stream)?);
            ensure(product(launch.grid.blocks()) <= max_blocks, || {
                format!("a cooperative launch can have at most {max_blocks} blocks of this size")
            })?;
        }
        if let Some(priority) = options.priority {
            let range = device.stream_priorities()?;
            ensure(range.contains(&priority), || {
                format!("the device's priorities are {range:?}, not {priority}")
            })?;
        }
        if let Some(Window { bytes, share, .. }) = options.window {
            let share = f32::from_bits(share);
            let limit = Attribute::CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE;
            let max_bytes = device.require(limit, "windows in its L2 cache")?;
            ensure(bytes <= max_bytes && (0.0..=1.0).contains(&share), || {
                format!(
                    "an L2 window must have at most {max_bytes} bytes and a share from 0 to 1, \
                     not {bytes} and {share}"
                )
            })?;
        }
        Ok(())
    }
}
