//! Occupancy: how many of a kernel's blocks run at the same time.

use std::ptr;

use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUfunction_attribute as Attribute};

use super::config::{Grid, Launch};
use super::function::Function;
use super::limits::product;
use super::typed::Kernel;
use crate::base::ensure;
use crate::stream::Stream;

impl<S> Kernel<S> {
    /// Returns how many blocks one SM runs at the same time, if each has `threads` threads and
    /// `shared_bytes` of dynamic shared memory.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if no launch can have such blocks.
    #[doc(alias = "occupancy", alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor")]
    #[doc(alias = "cudaOccupancyMaxActiveBlocksPerMultiprocessor")]
    pub fn blocks_per_sm(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        self.function().blocks_per_sm(threads, shared_bytes)
    }

    /// Returns the grid that keeps the most threads running: the best block size, and as many
    /// blocks as fill the device. If several block sizes are equally good, it takes the largest.
    ///
    /// `shared_bytes` maps a number of threads to the dynamic shared memory that such a block
    /// needs.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if every block size needs too much
    /// shared memory.
    #[doc(alias = "cuOccupancyMaxPotentialBlockSize")]
    #[doc(alias = "cudaOccupancyMaxPotentialBlockSize")]
    pub fn best_grid(&self, mut shared_bytes: impl FnMut(u32) -> u32) -> Result<Grid> {
        let function = self.function();
        let properties = function.module.device().properties();
        let max_threads = function.bounds.max_threads;
        let max_bytes = function.max_dynamic_shared_bytes()?;
        let mut best_blocks = 0;
        let mut best_threads = 0;
        for warps in 1..=max_threads.div_ceil(properties.warp_size) {
            let threads = max_threads.min(warps * properties.warp_size);
            let bytes = shared_bytes(threads);
            if bytes > max_bytes {
                continue;
            }
            let blocks = function.blocks_per_sm(threads, bytes)?;
            if blocks * threads >= best_blocks * best_threads {
                best_blocks = blocks;
                best_threads = threads;
            }
        }
        ensure(best_blocks > 0, || {
            format!("no block size of {self:?} fits in {max_bytes} bytes of shared memory")
        })?;
        Ok(Grid::new([best_blocks * properties.sm_count], [best_threads]))
    }

    /// Returns the most dynamic shared memory that each block of `threads` threads can have, if an
    /// SM is to run `blocks` such blocks at the same time.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `blocks` is 0, or if an SM cannot
    /// run that many blocks even without dynamic shared memory.
    #[doc(alias = "cuOccupancyAvailableDynamicSMemPerBlock")]
    #[doc(alias = "cudaOccupancyAvailableDynamicSMemPerBlock")]
    pub fn spare_shared_bytes(&self, threads: u32, blocks: u32) -> Result<u32> {
        let function = self.function();
        let max_blocks = function.blocks_per_sm(threads, 0)?;
        ensure((1..=max_blocks).contains(&blocks), || {
            format!(
                "an SM can run 1 to {max_blocks} blocks of {threads} threads of {self:?}, not \
                 {blocks}"
            )
        })?;
        // A binary search gives a result that agrees with `blocks_per_sm`, however the driver
        // rounds sizes and whatever it reserves.
        let mut fits = 0;
        let mut too_much = function.max_dynamic_shared_bytes()? + 1;
        while too_much - fits > 1 {
            let bytes = u32::midpoint(fits, too_much);
            if function.blocks_per_sm(threads, bytes)? >= blocks {
                fits = bytes;
            } else {
                too_much = bytes;
            }
        }
        Ok(fits)
    }

    /// Returns how many blocks like those of `launch` run at the same time on the SMs that `stream`
    /// can use. This is the size of the largest [cooperative](Launch::cooperative) grid. If the
    /// launch has clusters, only whole clusters count.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if no launch on `stream` can have
    ///   such blocks or clusters.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the launch has clusters and the device
    ///   does not support them.
    #[doc(alias = "cuOccupancyMaxActiveClusters")]
    #[doc(alias = "cudaOccupancyMaxActiveClusters")]
    pub fn resident_blocks<'a>(
        &self,
        stream: &Stream,
        launch: impl Into<Launch<'a>>,
    ) -> Result<u32> {
        let function = self.function();
        let launch = launch.into();
        function.module_use().check_reach(stream.device())?;
        function.check_dimensions(&launch, Some(stream))?;
        function.resident_blocks(&launch, Some(stream))
    }

    /// Returns the most blocks like those of `launch` that one cluster can have on `stream`.
    ///
    /// # Errors
    ///
    /// Those of [`resident_blocks`](Self::resident_blocks) for a launch that has clusters.
    #[doc(alias = "cuOccupancyMaxPotentialClusterSize")]
    #[doc(alias = "cudaOccupancyMaxPotentialClusterSize")]
    pub fn max_cluster_blocks<'a>(
        &self,
        stream: &Stream,
        launch: impl Into<Launch<'a>>,
    ) -> Result<u32> {
        let function = self.function();
        let launch = launch.into();
        function.module_use().check_reach(stream.device())?;
        let clusters = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH;
        stream.device().require(clusters, "clusters")?;
        function.check_dimensions(&launch, Some(stream))?;
        function.max_cluster_blocks(&launch, Some(stream))
    }
}

impl Function {
    fn blocks_per_sm(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        let max_threads = self.bounds.max_threads;
        ensure((1..=max_threads).contains(&threads), || {
            let kernel = &self.parameters.kernel;
            format!("a block of `{kernel}` must have 1 to {max_threads} threads, not {threads}")
        })?;
        self.allow_shared(shared_bytes)?;
        let mut blocks = 0;
        // SAFETY: `self.module` keeps the function loaded, and the pointer is valid for a write.
        self.module.device().enter(|| unsafe {
            sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                self.raw.get(),
                threads.cast_signed(),
                shared_bytes as usize,
            )
        })?;
        Ok(blocks.cast_unsigned())
    }

    /// Returns the cluster size that `launch` asks for, or else the size that the kernel was
    /// compiled for.
    pub(super) fn cluster_of(&self, launch: &Launch) -> Option<[u32; 3]> {
        let requested = launch.options.as_ref().and_then(|options| options.blocks_per_cluster);
        requested.or(self.bounds.blocks_per_cluster)
    }

    /// Implements [`Kernel::resident_blocks`], for the whole device if `stream` is `None`. The
    /// launch must have passed `check_dimensions`.
    pub(super) fn resident_blocks(&self, launch: &Launch, stream: Option<&Stream>) -> Result<u32> {
        let threads = launch.grid.threads();
        let Some(cluster) = self.cluster_of(launch) else {
            let sm_count = match stream.and_then(Stream::partition) {
                Some(partition) => partition.sm_count(),
                None => self.module.device().properties().sm_count,
            };
            let blocks_per_sm = self.blocks_per_sm(product(threads) as u32, launch.shared_bytes)?;
            return Ok(sm_count * blocks_per_sm);
        };
        let one_cluster = Launch::new(Grid::new(cluster, threads))
            .blocks_per_cluster(cluster)
            .shared_bytes(launch.shared_bytes);
        let clusters = self.query(sys::cuOccupancyMaxActiveClusters, &one_cluster, stream)?;
        Ok(clusters * product(cluster) as u32)
    }

    /// Opts the kernel in to clusters of non-portable size, and returns how many blocks like those
    /// of `launch` a cluster can then have.
    pub(super) fn max_cluster_blocks(
        &self,
        launch: &Launch,
        stream: Option<&Stream>,
    ) -> Result<u32> {
        self.set_attribute(Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
        let without_options = Launch::new(launch.grid).shared_bytes(launch.shared_bytes);
        self.query(sys::cuOccupancyMaxPotentialClusterSize, &without_options, stream)
    }

    /// Calls one of the driver's occupancy functions that take a launch configuration.
    fn query(
        &self,
        query: unsafe fn(*mut i32, sys::CUfunction, *const sys::CUlaunchConfig) -> Result<()>,
        launch: &Launch,
        stream: Option<&Stream>,
    ) -> Result<u32> {
        let stream = stream.map_or(ptr::null_mut(), Stream::as_raw);
        let mut count = 0;
        // SAFETY: the function and the stream are live, `count` is valid for a write, and `config`
        // is valid during the call.
        let call = |config: &_| unsafe { query(&mut count, self.raw.get(), config) };
        self.module.device().enter(|| launch.with_config(self.module.device(), stream, call))?;
        Ok(count.cast_unsigned())
    }
}
