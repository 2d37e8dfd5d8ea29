//! cuBLAS, cuBLASLt, cuRAND and NCCL on this library's buffers and streams, through the crate
//! [cudarc](https://docs.rs/cudarc). This module also takes cudarc's own streams and slices.
//!
//! | to | use | feature |
//! |---|---|---|
//! | multiply matrices | `Blas`, `BlasLt` | `cublas` |
//! | make random numbers | `Rng` | `curand` |
//! | communicate between GPUs | `Comm`, `Collective` | `nccl` |
//! | use a stream or a slice of cudarc's | [`import_stream`], [`ImportedSlice`] | `cudarc` |
//! | call anything else in cudarc | [`with_slices`] | `cudarc` |
//!
//! A handle belongs to a device, and each call takes the stream to run on. The call is ordered as a
//! launch with the same arguments would be, also in a graph or a step. It counts as a write of its
//! handle too, so the calls of one handle never overlap. Use a handle for each stream if they
//! should.
//!
//! A dropped handle is destroyed once the graphs and steps that use it are gone, its work has
//! finished, and the device is idle or a stream is synchronised. The drop does not wait for that.

#[cfg(feature = "cublas")]
mod blas;
#[cfg(feature = "cublas")]
mod blas_lt;
mod context;
#[cfg(any(feature = "cublas", feature = "curand", feature = "nccl-unversioned"))]
mod handle;
mod import;
mod lend;
#[cfg(feature = "cublas")]
mod matrices;
#[cfg(feature = "nccl-unversioned")]
mod nccl;
#[cfg(feature = "curand")]
mod rng;

#[cfg(feature = "nccl-unversioned")]
pub use ::cudarc::nccl::{Id, NcclType, ReduceOp};
#[cfg(feature = "cublas")]
pub use ::cudarc::{
    cublas::{GemmConfig, GemvConfig, StridedBatchedConfig, sys::cublasOperation_t},
    cublaslt::{Activation, MatmulConfig},
};
#[cfg(feature = "cublas")]
pub use blas::Blas;
#[cfg(feature = "cublas")]
pub use blas_lt::BlasLt;
pub use import::{ImportedSlice, import_stream};
pub use lend::{LendSlices, Lent, LentMut, with_slices};
#[cfg(feature = "nccl-unversioned")]
pub use nccl::{Collective, Comm};
#[cfg(feature = "curand")]
pub use rng::Rng;
