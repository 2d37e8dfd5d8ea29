//! The shape of a launch, and its options.

use std::fmt;

use bytemuck::Pod;
use cuda_sys::driver as sys;

use super::binding::Binding;
use crate::base::{LaunchOptions, Window};
use crate::memory::{DeviceSlice, Use};
use crate::ordering::Access;

/// How many blocks to run, and how many threads in each. With no blocks, a launch does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    blocks: [u32; 3],
    threads: [u32; 3],
}

impl Grid {
    /// `blocks` blocks of `threads` threads, along one, two or three axes, x first.
    #[inline]
    pub fn new<const N: usize>(blocks: [u32; N], threads: [u32; N]) -> Self {
        Self { blocks: pad(blocks), threads: pad(threads) }
    }

    /// The fewest blocks of `threads` threads that have a thread for each of `len` elements.
    ///
    /// ```
    /// # use cuda_driver::Grid;
    /// assert_eq!(Grid::cover(1000, 256), Grid::new([4], [256]));
    /// ```
    #[inline]
    pub fn cover(len: usize, threads: u32) -> Self {
        Self::tile([len], [threads])
    }

    /// As [`cover`](Self::cover), along one, two or three axes, x first.
    ///
    /// ```
    /// # use cuda_driver::Grid;
    /// assert_eq!(Grid::tile([1920, 1080], [16, 16]).blocks(), [120, 68, 1]);
    /// ```
    #[inline]
    pub fn tile<const N: usize>(extent: [usize; N], threads: [u32; N]) -> Self {
        // No device takes `u32::MAX` blocks or no threads, so the launch reports both.
        let blocks = |axis: usize| extent[axis].div_ceil(threads[axis].max(1) as usize);
        Self::new(std::array::from_fn(|axis| blocks(axis).try_into().unwrap_or(u32::MAX)), threads)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        matches!(self.blocks, [0, _, _] | [_, 0, _] | [_, _, 0])
    }

    /// Blocks along x, y and z.
    #[inline]
    pub fn blocks(&self) -> [u32; 3] {
        self.blocks
    }

    /// Threads of a block along x, y and z.
    #[inline]
    pub fn threads(&self) -> [u32; 3] {
        self.threads
    }
}

#[inline]
fn pad<const N: usize>(axes: [u32; N]) -> [u32; 3] {
    const { assert!(N >= 1 && N <= 3, "a grid has one, two or three axes") };
    std::array::from_fn(|axis| axes.get(axis).copied().unwrap_or(1))
}

/// A [`Grid`] with options, which combine freely. A launch takes either.
pub struct Launch<'a> {
    pub(super) grid: Grid,
    pub(super) shared_bytes: u32,
    pub(super) uses: Vec<Use<'a>>,
    pub(super) options: Option<LaunchOptions>,
}

impl<'a> Launch<'a> {
    /// A launch of `grid` with no options yet.
    #[inline]
    pub fn new(grid: Grid) -> Self {
        Self { grid, shared_bytes: 0, uses: Vec::new(), options: None }
    }

    /// Gives each block this much `extern __shared__` memory, up to the device's
    /// [limit](crate::Properties::max_shared_bytes_per_block). More than 48 KiB needs no opt-in.
    #[inline]
    #[must_use]
    pub fn shared_bytes(mut self, bytes: u32) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// Groups the grid's blocks into clusters of this many along each axis. The grid still counts
    /// blocks, and must be a whole number of clusters. Needs compute capability 9.0. Every such
    /// device takes 8 blocks in a cluster. Some take more, which needs no opt-in.
    #[must_use]
    #[doc(alias = "CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION")]
    pub fn blocks_per_cluster<const N: usize>(mut self, blocks: [u32; N]) -> Self {
        self.options.get_or_insert_default().blocks_per_cluster = Some(pad(blocks));
        self
    }

    /// Runs all blocks at once, so that they can wait for each other. A grid that is too large for
    /// that is refused, with the largest that fits.
    #[must_use]
    #[doc(alias = "cuLaunchCooperativeKernel")]
    pub fn cooperative(mut self) -> Self {
        self.options.get_or_insert_default().is_cooperative = true;
        self
    }

    /// Lets the kernel start before the kernels ahead of it have finished. It must call
    /// `cudaGridDependencySynchronize()`, and before that touch no memory that earlier work writes,
    /// and write none at all.
    #[must_use]
    #[doc(alias = "PDL", alias = "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION")]
    pub fn programmatic(mut self) -> Self {
        self.options.get_or_insert_default().is_programmatic = true;
        self
    }

    /// Gives it one of the [streams' priorities](crate::Device::stream_priorities), in place of
    /// that of its stream.
    #[must_use]
    pub fn priority(mut self, priority: i32) -> Self {
        self.options.get_or_insert_default().priority = Some(priority);
        self
    }

    /// Asks that this `share` of `memory`, from 0 to 1, stay in the part of the L2 cache that is
    /// [set aside](crate::Limit::PersistingL2Bytes) for that. It counts as a read. A later window
    /// replaces this one.
    #[must_use]
    #[doc(alias = "CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW")]
    pub fn l2_window<T: Pod>(mut self, memory: &'a DeviceSlice<T>, share: f32) -> Self {
        let window =
            Window { address: memory.address(), bytes: memory.byte_len(), share: share.to_bits() };
        self.options.get_or_insert_default().window = Some(window);
        self.reads(memory)
    }

    /// Declares that the kernel reads `memory`, through a pointer that is no argument of its own.
    #[must_use]
    pub fn reads<T: Pod>(mut self, memory: &'a DeviceSlice<T>) -> Self {
        self.uses.push(memory.used(Access::Read));
        self
    }

    /// Declares that the kernel writes `memory`: a global, or through a pointer in a struct or
    /// table.
    #[must_use]
    pub fn writes<T: Pod>(mut self, memory: &'a mut DeviceSlice<T>) -> Self {
        self.uses.push(memory.used(Access::Write));
        self
    }

    /// Declares that the kernel uses `binding`, through a raw handle in a struct or table.
    #[must_use]
    pub fn uses(mut self, binding: &'a impl Binding) -> Self {
        self.uses.extend(binding.bound().uses().into_iter().flatten());
        self
    }

    /// Calls `visit` with the driver's description of it, which is valid until that returns.
    pub(super) fn with_config<R>(
        &self,
        stream: sys::CUstream,
        visit: impl FnOnce(&sys::CUlaunchConfig) -> R,
    ) -> R {
        let mut attributes = Vec::from_iter(self.options.unwrap_or_default().attributes());
        let mut config = sys::CUlaunchConfig::default();
        [config.gridDimX, config.gridDimY, config.gridDimZ] = self.grid.blocks;
        [config.blockDimX, config.blockDimY, config.blockDimZ] = self.grid.threads;
        (config.sharedMemBytes, config.hStream) = (self.shared_bytes, stream);
        (config.attrs, config.numAttrs) = (attributes.as_mut_ptr(), attributes.len() as u32);
        visit(&config)
    }
}

impl From<Grid> for Launch<'_> {
    #[inline]
    fn from(grid: Grid) -> Self {
        Self::new(grid)
    }
}

impl fmt::Debug for Launch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { grid: Grid { blocks, threads }, shared_bytes, .. } = self;
        write!(
            f,
            "{blocks:?} blocks of {threads:?} threads with {shared_bytes} dynamic shared bytes"
        )
    }
}
