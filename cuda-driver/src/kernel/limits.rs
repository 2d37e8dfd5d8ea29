//! Holding a launch against the limits, before a refusal by the driver can spoil a capture.

use cuda_sys::Result;
use cuda_sys::driver::CUdevice_attribute as Attribute;

use super::config::Launch;
use super::function::Function;
use crate::base::{LaunchOptions, Window, ensure};
use crate::device::Properties;
use crate::stream::Stream;

/// The most blocks in a cluster that every device with clusters takes.
const PORTABLE_CLUSTER: u64 = 8;

pub(super) fn product(axes: [u32; 3]) -> u64 {
    axes.into_iter().fold(1, |product: u64, axis| product.saturating_mul(axis.into()))
}

impl Function {
    /// With no stream, it is for the whole device.
    #[inline]
    pub(super) fn check_limits(&self, launch: &Launch, stream: Option<&Stream>) -> Result<()> {
        self.check_shape(launch, stream)?;
        let options = launch.options.as_ref();
        options.map_or(Ok(()), |options| self.check_options(launch, options, stream))
    }

    #[inline]
    pub(super) fn check_shape(&self, launch: &Launch, stream: Option<&Stream>) -> Result<()> {
        let Properties { max_grid, max_block, .. } = self.module.device().properties();
        let (blocks, threads, most) =
            (launch.grid.blocks(), launch.grid.threads(), self.bounds.most_threads);
        let fits = (0..3).all(|x| blocks[x] <= max_grid[x] && threads[x] <= max_block[x]);
        ensure(fits && (1..=most.into()).contains(&product(threads)), || {
            format!(
                "the limits are {max_grid:?} blocks of {max_block:?} threads, and 1 to {most} \
                 threads in a block"
            )
        })?;
        self.allow_shared(launch.shared_bytes)?;
        let cluster = self.cluster_of(launch);
        cluster.map_or(Ok(()), |cluster| self.check_cluster(launch, cluster, stream))
    }

    fn check_cluster(
        &self,
        launch: &Launch,
        cluster: [u32; 3],
        stream: Option<&Stream>,
    ) -> Result<()> {
        let (blocks, own) =
            (launch.grid.blocks(), self.bounds.blocks_per_cluster.unwrap_or(cluster));
        ensure(own == cluster, || {
            format!("it is compiled for clusters of {own:?}, not {cluster:?}")
        })?;
        ensure((0..3).all(|axis| blocks[axis].checked_rem(cluster[axis]) == Some(0)), || {
            format!("a cluster divides the grid, which {cluster:?} does not")
        })?;
        self.module.device().require(Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, "clusters")?;
        if product(cluster) <= PORTABLE_CLUSTER && stream.and_then(Stream::partition).is_none() {
            return Ok(());
        }
        let most = self.largest_cluster(launch, stream)?;
        ensure(product(cluster) <= most.into(), || {
            format!("a cluster has at most {most} such blocks, and {cluster:?} has more")
        })
    }

    fn check_options(
        &self,
        launch: &Launch,
        options: &LaunchOptions,
        stream: Option<&Stream>,
    ) -> Result<()> {
        let (device, blocks) = (self.module.device(), launch.grid.blocks());
        if options.is_cooperative {
            device.require(
                Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH,
                "cooperative launches",
            )?;
            let most = u64::from(self.resident_blocks(launch, stream)?);
            ensure(product(blocks) <= most, || {
                format!("at most {most} such blocks can cooperate")
            })?;
        }
        if let Some(priority) = options.priority {
            let range = device.stream_priorities()?;
            ensure(range.contains(&priority), || {
                format!("the priorities are {range:?}, not {priority}")
            })?;
        }
        if let Some(Window { bytes, share, .. }) = options.window {
            let (share, limit) = (
                f32::from_bits(share),
                Attribute::CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE,
            );
            let most = device.require(limit, "windows in its L2 cache")?;
            ensure(bytes <= most && (0.0..=1.0).contains(&share), || {
                format!(
                    "an L2 window has at most {most} bytes and a share from 0 to 1, not {bytes} \
                     and {share}"
                )
            })?;
        }
        Ok(())
    }
}
