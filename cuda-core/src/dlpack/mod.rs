//! Exchanges tensors with PyTorch, CuPy, JAX and other libraries without copying, through
//! [DLPack](https://dmlc.github.io/dlpack/latest/).
//!
//! A [`Tensor`] is a strided view that keeps its memory alive. [`Tensor::export`] wraps one as a
//! [`Managed`], which is the C struct that libraries pass to each other, and [`Tensor::import`]
//! unwraps one.
//!
//! ```
//! # cuda_sim::init();
//! use cuda_core::dlpack::{Abi, Managed, Tensor};
//! use cuda_core::{Buffer, Device};
//!
//! let device = Device::open(0)?;
//! let (producer, consumer) = (device.new_stream()?, device.new_stream()?);
//! let mut values = Buffer::from_slice(&producer, &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! let raw = Tensor::new(&mut values, &[2, 3])?.export(&consumer, Abi::Versioned)?.into_raw();
//! drop(values);
//!
//! // SAFETY: `raw` points to a versioned tensor, and nobody else calls its deleter.
//! let tensor = Tensor::import(unsafe { Managed::from_raw(raw, Abi::Versioned) }?, &consumer)?;
//! assert_eq!((tensor.shape(), tensor.strides()), (&[2, 3][..], &[3, 1][..]));
//! assert_eq!(tensor.elements::<f32>()?.get(&consumer, 4)?, 5.0);
//! # Ok::<(), cuda_core::Error>(())
//! ```

mod data_type;
mod export;
mod import;
mod layout;
mod managed;
mod tensor;

pub use data_type::{DataType, Element};
pub use managed::{Abi, Managed};
pub use tensor::Tensor;
