//! Holding a launch against the limits, before a refusal by the driver can spoil a capture.

use cuda_sys::driver::{self as sys, CUdevice_attribute as Attribute};

use super::kernel::Function;
use super::options::Window;
use super::{Launch, LaunchOptions};
use crate::{Error, ErrorKind, Properties, Result};

/// The most blocks in a cluster that every device with clusters takes.
const LARGEST_CLUSTER: u64 = 8;

fn ensure(holds: bool, message: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(ErrorKind::InvalidArgument, message())) }
}

fn product(axes: [u32; 3]) -> u64 {
    axes.into_iter().fold(1, |product: u64, axis| product.saturating_mul(axis.into()))
}

impl Function {
    #[inline]
    pub(super) fn check_limits(&self, launch: &Launch) -> Result<()> {
        let Properties { max_grid, max_block, .. } = self.module.device().properties();
        let (blocks, threads, most) =
            (launch.grid.blocks(), launch.grid.threads(), self.most_threads);
        let fits = (0..3).all(|x| blocks[x] <= max_grid[x] && threads[x] <= max_block[x]);
        ensure(fits && (1..=most.into()).contains(&product(threads)), || {
            format!(
                "the limits are {max_grid:?} blocks of {max_block:?} threads, and 1 to {most} \
                 threads in a block"
            )
        })?;
        self.allow_shared(launch.shared_bytes)?;
        launch.options.as_ref().map_or(Ok(()), |options| self.check_options(launch, options))
    }

    fn check_options(&self, launch: &Launch, options: &LaunchOptions) -> Result<()> {
        let (device, blocks) = (self.module.device(), launch.grid.blocks());
        let require = |attribute, what: &str| match device.attribute(attribute)? {
            Some(value @ 1..) => Ok(value as usize),
            _ => Err(Error::new(ErrorKind::Unsupported, format!("{device:?} has no {what}"))),
        };
        if let Some(cluster) = options.blocks_per_cluster {
            let divides = (0..3).all(|axis| blocks[axis].checked_rem(cluster[axis]) == Some(0));
            ensure(divides && product(cluster) <= LARGEST_CLUSTER, || {
                format!(
                    "a cluster has 1 to {LARGEST_CLUSTER} blocks and divides the grid, which \
                     {cluster:?} does not"
                )
            })?;
            require(Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, "clusters")?;
        }
        if options.is_cooperative {
            require(Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, "cooperative launches")?;
            let most = self.resident_blocks(launch)?;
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
            let most = require(limit, "windows in its L2 cache")?;
            ensure(bytes <= most && (0.0..=1.0).contains(&share), || {
                format!(
                    "an L2 window has at most {most} bytes and a share from 0 to 1, not {bytes} \
                     and {share}"
                )
            })?;
        }
        Ok(())
    }

    /// How many blocks of `launch` the device can run at once.
    fn resident_blocks(&self, launch: &Launch) -> Result<u64> {
        let (device, mut each) = (self.module.device(), 0);
        let (threads, shared) =
            (product(launch.grid.threads()) as i32, launch.shared_bytes as usize);
        // SAFETY: the function is live, and the pointer is valid for a write.
        device.enter(|| unsafe {
            sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut each,
                self.raw.get(),
                threads,
                shared,
            )
        })?;
        Ok(each as u64 * u64::from(device.properties().sm_count))
    }
}
