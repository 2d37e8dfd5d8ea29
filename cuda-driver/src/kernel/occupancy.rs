//! How much of a kernel runs at once.

use std::ptr;

use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUfunction_attribute as Attribute};

use super::config::{Grid, Launch};
use super::function::Function;
use super::limits::product;
use super::typed::Kernel;
use crate::base::{ensure, invalid};
use crate::stream::Stream;

impl<S> Kernel<S> {
    /// How many blocks of `threads` threads and `shared_bytes` of dynamic shared memory one SM runs
    /// at once.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if no launch can have such blocks.
    #[doc(alias = "occupancy", alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor")]
    pub fn blocks_per_sm(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        self.function().blocks_per_sm(threads, shared_bytes)
    }

    /// The block size that keeps the most threads running, and the blocks that then fill the
    /// device. Of equals it is the largest. `shared_bytes` says how much dynamic shared memory a
    /// block of so many threads needs.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if that is too much for any size.
    #[doc(alias = "cuOccupancyMaxPotentialBlockSize")]
    pub fn best_grid(&self, mut shared_bytes: impl FnMut(u32) -> u32) -> Result<Grid> {
        let function = self.function();
        let (device, most) = (function.module.device().properties(), function.bounds.most_threads);
        let (room, mut best) = (function.most_shared_bytes()?, None);
        for warps in 1..=most.div_ceil(device.warp_size) {
            let threads = most.min(warps * device.warp_size);
            let bytes = shared_bytes(threads);
            let blocks = if bytes <= room { function.blocks_per_sm(threads, bytes)? } else { 0 };
            best = best.max((blocks > 0).then_some((blocks * threads, threads, blocks)));
        }
        let (_, threads, blocks) = best.ok_or_else(|| {
            invalid(format!("no block size of {self:?} fits in {room} bytes of shared memory"))
        })?;
        Ok(Grid::new([blocks * device.sm_count], [threads]))
    }

    /// The most dynamic shared memory that blocks of `threads` threads can have, if an SM is to run
    /// `blocks` of them at once.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if it cannot run so many even with
    /// none.
    #[doc(alias = "cuOccupancyAvailableDynamicSMemPerBlock")]
    pub fn spare_shared_bytes(&self, threads: u32, blocks: u32) -> Result<u32> {
        let function = self.function();
        let most = function.blocks_per_sm(threads, 0)?;
        ensure((1..=most).contains(&blocks), || {
            format!("an SM runs 1 to {most} blocks of {threads} threads of {self:?}, not {blocks}")
        })?;
        // Searching keeps it true to `blocks_per_sm`, with all that the driver rounds and reserves.
        let (mut fits, mut too_much) = (0, function.most_shared_bytes()? + 1);
        while too_much - fits > 1 {
            let bytes = fits.midpoint(too_much);
            let is_fit = function.blocks_per_sm(threads, bytes)? >= blocks;
            *(if is_fit { &mut fits } else { &mut too_much }) = bytes;
        }
        Ok(fits)
    }

    /// How many blocks like those of `launch` run at once on the SMs that `stream` has, in whole
    /// clusters if it has any. That is the largest [cooperative](Launch::cooperative) grid.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if no launch on `stream` can have
    /// such blocks or clusters. [`Unsupported`](crate::ErrorKind::Unsupported) for clusters on a
    /// device that has none.
    #[doc(alias = "cuOccupancyMaxActiveClusters")]
    pub fn resident_blocks<'a>(
        &self,
        stream: &Stream,
        launch: impl Into<Launch<'a>>,
    ) -> Result<u32> {
        let (function, launch) = (self.function(), launch.into());
        function.module_use().check_reach(stream.device())?;
        function.check_shape(&launch, Some(stream))?;
        function.resident_blocks(&launch, Some(stream))
    }
}

impl Function {
    fn blocks_per_sm(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        let (most, function, mut blocks) = (self.bounds.most_threads, self.raw.get(), 0);
        ensure((1..=most).contains(&threads), || {
            format!(
                "a block of `{}` has 1 to {most} threads, not {threads}",
                self.parameters.kernel
            )
        })?;
        self.allow_shared(shared_bytes)?;
        let (threads, shared) = (threads.cast_signed(), shared_bytes as usize);
        // SAFETY: the function is live, and the pointer is valid for a write.
        self.module.device().enter(|| unsafe {
            sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, function, threads, shared)
        })?;
        Ok(blocks.cast_unsigned())
    }

    pub(super) fn cluster_of(&self, launch: &Launch) -> Option<[u32; 3]> {
        let asked = launch.options.and_then(|options| options.blocks_per_cluster);
        asked.or(self.bounds.blocks_per_cluster)
    }

    /// With no stream, on the whole device. The shape must have been checked.
    pub(super) fn resident_blocks(&self, launch: &Launch, stream: Option<&Stream>) -> Result<u32> {
        let threads = launch.grid.threads();
        let Some(cluster) = self.cluster_of(launch) else {
            let all = self.module.device().properties().sm_count;
            let sms = stream.and_then(Stream::partition).map_or(all, |part| part.sm_count());
            return Ok(sms * self.blocks_per_sm(product(threads) as u32, launch.shared_bytes)?);
        };
        let one = Launch::new(Grid::new(cluster, threads)).blocks_per_cluster(cluster);
        let one = one.shared_bytes(launch.shared_bytes);
        Ok(self.ask(sys::cuOccupancyMaxActiveClusters, &one, stream)? * product(cluster) as u32)
    }

    /// The most blocks like those of `launch` in a cluster, once it has opted in to large ones.
    pub(super) fn largest_cluster(&self, launch: &Launch, stream: Option<&Stream>) -> Result<u32> {
        self.set_attribute(Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
        let plain = Launch::new(launch.grid).shared_bytes(launch.shared_bytes);
        self.ask(sys::cuOccupancyMaxPotentialClusterSize, &plain, stream)
    }

    fn ask(
        &self,
        question: unsafe fn(*mut i32, sys::CUfunction, *const sys::CUlaunchConfig) -> Result<()>,
        launch: &Launch,
        stream: Option<&Stream>,
    ) -> Result<u32> {
        let (stream, mut answer) = (stream.map_or(ptr::null_mut(), Stream::as_raw), 0);
        // SAFETY: the handles are live, and the pointers are valid.
        let ask = |config: &_| unsafe { question(&mut answer, self.raw.get(), config) };
        self.module.device().enter(|| launch.with_config(stream, ask))?;
        Ok(answer.cast_unsigned())
    }
}
