//! The dimensions of a launch, and its options.

use std::ops::Range;
use std::{array, fmt};

use bytemuck::Pod;
use cuda_sys::driver as sys;

use super::binding::Binding;
use crate::base::{LaunchOptions, Window};
use crate::device::Device;
use crate::memory::{DeviceSlice, Use};
use crate::ordering::Access;

/// The number of blocks in a launch, and of threads in each block. A launch of a grid with no
/// blocks does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    blocks: [u32; 3],
    threads: [u32; 3],
}

impl Grid {
    /// Creates a grid of `blocks` blocks of `threads` threads, along one, two or three axes, x
    /// first.
    #[inline]
    pub fn new<const N: usize>(blocks: [u32; N], threads: [u32; N]) -> Self {
        Self { blocks: pad(blocks), threads: pad(threads) }
    }

    /// Returns the smallest grid with `threads` threads in a block that has a thread for each of
    /// `len` elements.
    ///
    /// ```
    /// # use cuda_driver::Grid;
    /// assert_eq!(Grid::cover(1000, 256), Grid::new([4], [256]));
    /// ```
    #[inline]
    pub fn cover(len: usize, threads: u32) -> Self {
        Self::tile([len], [threads])
    }

    /// Like [`cover`](Self::cover), but along one, two or three axes, x first.
    ///
    /// ```
    /// # use cuda_driver::Grid;
    /// assert_eq!(Grid::tile([1920, 1080], [16, 16]).blocks(), [120, 68, 1]);
    /// ```
    #[inline]
    pub fn tile<const N: usize>(extent: [usize; N], threads: [u32; N]) -> Self {
        // This does not fail for too many blocks or for zero threads. No device accepts `u32::MAX`
        // blocks or an empty block, so the launch reports the error.
        let blocks = array::from_fn(|axis| {
            let count = extent[axis].div_ceil(threads[axis].max(1) as usize);
            count.try_into().unwrap_or(u32::MAX)
        });
        Self::new(blocks, threads)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        matches!(self.blocks, [0, _, _] | [_, 0, _] | [_, _, 0])
    }

    /// Returns the number of blocks along x, y and z.
    #[inline]
    pub fn blocks(&self) -> [u32; 3] {
        self.blocks
    }

    /// Returns the number of threads in a block along x, y and z.
    #[inline]
    pub fn threads(&self) -> [u32; 3] {
        self.threads
    }
}

/// Extends `axes` to three axes, with 1 for each missing axis.
#[inline]
fn pad<const N: usize>(axes: [u32; N]) -> [u32; 3] {
    const { assert!(N >= 1 && N <= 3, "a grid has one, two or three axes") };
    array::from_fn(|axis| axes.get(axis).copied().unwrap_or(1))
}

/// A [`Grid`] with launch options, which can be combined freely.
/// [`Kernel::launch`](crate::Kernel::launch) takes either a `Grid` or a `Launch`.
pub struct Launch<'a> {
    pub(super) grid: Grid,
    pub(super) shared_bytes: u32,
    /// What the kernel uses in addition to its arguments.
    pub(super) declared: Vec<Declared<'a>>,
    /// This is `None` unless an option is set that the driver takes as a launch attribute.
    pub(super) options: Option<LaunchOptions>,
}

pub(super) struct Declared<'a> {
    used: Use<'a>,
    /// The addresses, if they are those of a slice.
    pub(super) bounds: Option<Range<u64>>,
}

impl<'a> Launch<'a> {
    /// Creates a launch of `grid` with no options.
    #[inline]
    pub fn new(grid: Grid) -> Self {
        Self { grid, shared_bytes: 0, declared: Vec::new(), options: None }
    }

    /// Gives each block `bytes` of `extern __shared__` memory, up to the device's
    /// [limit](crate::Properties::max_shared_bytes_per_block) less the kernel's static shared
    /// memory. You do not have to opt in to more than 48 KiB.
    #[inline]
    #[must_use]
    pub fn shared_bytes(mut self, bytes: u32) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// Groups the grid's blocks into clusters of `blocks` blocks along each axis. The grid still
    /// counts blocks, and must consist of whole clusters.
    ///
    /// Clusters need compute capability 9.0. Every such device supports 8 blocks in a cluster. Some
    /// support more, and you do not have to opt in to that.
    #[must_use]
    #[doc(alias = "CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION")]
    pub fn blocks_per_cluster<const N: usize>(mut self, blocks: [u32; N]) -> Self {
        self.options.get_or_insert_default().blocks_per_cluster = Some(pad(blocks));
        self
    }

    /// Runs all blocks at the same time, so that they can wait for each other. If the grid is too
    /// large for that, the launch fails with an error that states the largest number of blocks.
    #[must_use]
    #[doc(alias = "cuLaunchCooperativeKernel")]
    #[doc(alias = "cudaLaunchCooperativeKernel")]
    pub fn cooperative(mut self) -> Self {
        self.options.get_or_insert_default().is_cooperative = true;
        self
    }

    /// Lets the kernel start before the kernels ahead of it on the stream have finished.
    ///
    /// The kernel must call `cudaGridDependencySynchronize()`. Before that call, it must not write
    /// any memory, and must not read memory that earlier work writes.
    ///
    /// Starting early needs compute capability 9.0. On an older device this is an ordinary launch,
    /// so put that call inside `#if __CUDA_ARCH__ >= 900`.
    #[must_use]
    #[doc(alias = "PDL", alias = "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION")]
    pub fn programmatic(mut self) -> Self {
        self.options.get_or_insert_default().is_programmatic = true;
        self
    }

    /// Runs the kernel with `priority` instead of its stream's priority. The value must be one of
    /// the device's [stream priorities](crate::Device::stream_priorities).
    #[must_use]
    pub fn priority(mut self, priority: i32) -> Self {
        self.options.get_or_insert_default().priority = Some(priority);
        self
    }

    /// Asks that a fraction `share` of `memory`, from 0 to 1, stay in the part of the L2 cache that
    /// is [set aside](crate::Limit::PersistingL2Bytes) for persisting data.
    ///
    /// The launch counts as reading `memory`. A launch has one window, so a later call replaces it.
    #[must_use]
    #[doc(alias = "CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW")]
    pub fn l2_window<T: Pod>(mut self, memory: &'a DeviceSlice<T>, share: f32) -> Self {
        let window =
            Window { address: memory.address(), bytes: memory.byte_len(), share: share.to_bits() };
        self.options.get_or_insert_default().window = Some(window);
        self.reads(memory)
    }

    /// Declares that the kernel reads `memory` although it is not an argument, for example through
    /// a pointer in a struct or a table.
    #[must_use]
    pub fn reads<T: Pod>(self, memory: &'a DeviceSlice<T>) -> Self {
        self.declare(memory, Access::Read)
    }

    /// Declares that the kernel writes `memory` although it is not an argument. The memory may be a
    /// global, or be reached through a pointer in a struct or a table.
    #[must_use]
    pub fn writes<T: Pod>(self, memory: &'a mut DeviceSlice<T>) -> Self {
        self.declare(memory, Access::Write)
    }

    /// Declares that the kernel uses `binding` although it is not an argument, for example through
    /// its raw handle in a struct or a table.
    #[must_use]
    pub fn uses(mut self, binding: &'a impl Binding) -> Self {
        let uses = binding.bound().uses().into_iter().flatten();
        self.declared.extend(uses.map(|used| Declared { used, bounds: None }));
        self
    }

    fn declare<T: Pod>(mut self, memory: &'a DeviceSlice<T>, access: Access) -> Self {
        self.declared
            .push(Declared { used: memory.used(access), bounds: Some(memory.addresses()) });
        self
    }

    /// The uses of the launch's arguments, followed by those that it declares.
    pub(super) fn all_uses(&self, of_arguments: &[Use<'a>]) -> Vec<Use<'a>> {
        of_arguments.iter().copied().chain(self.declared.iter().map(|it| it.used)).collect()
    }

    /// Calls `visit` with the driver's description of the launch. The description points to a local
    /// list of attributes, so it is valid only during the call.
    pub(super) fn with_config<R>(
        &self,
        device: &Device,
        stream: sys::CUstream,
        visit: impl FnOnce(&sys::CUlaunchConfig) -> R,
    ) -> R {
        let mut options = self.options.unwrap_or_default();
        options.is_programmatic = options.starts_early_on(device.arch());
        let mut attributes = Vec::from_iter(options.attributes());
        let mut config = sys::CUlaunchConfig::default();
        [config.gridDimX, config.gridDimY, config.gridDimZ] = self.grid.blocks;
        [config.blockDimX, config.blockDimY, config.blockDimZ] = self.grid.threads;
        config.sharedMemBytes = self.shared_bytes;
        config.hStream = stream;
        config.attrs = attributes.as_mut_ptr();
        config.numAttrs = attributes.len() as u32;
        visit(&config)
    }
}

/// Declares that the kernel of `launch` makes `uses`, although they are not its arguments.
pub fn declare_uses<'a>(launch: &mut Launch<'a>, uses: &[Use<'a>]) {
    launch.declared.extend(uses.iter().map(|&used| Declared { used, bounds: None }));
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
