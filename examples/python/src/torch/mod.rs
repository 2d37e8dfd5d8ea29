//! The C functions that PyTorch calls as its allocator.

// The few functions of PyTorch and of the C++ runtime that the hooks call.
mod library;

// The hooks themselves.
mod hooks;

pub(crate) use library::load;
