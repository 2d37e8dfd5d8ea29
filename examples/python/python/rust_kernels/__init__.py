"""Shares tensors, streams and one pool of GPU memory between Rust, PyTorch, CuPy and cuda.core."""

from ._install import use_pool_in_cuda_core, use_pool_in_cupy, use_pool_in_torch
from .rust_kernels import (
    GraphMemory,
    Stream,
    Tensor,
    Usage,
    from_cuda_array_interface,
    from_dlpack,
    log_to,
    reset_peak,
    scale,
    set_limit,
    trim,
    usage,
)

__all__ = [
    "GraphMemory",
    "Stream",
    "Tensor",
    "Usage",
    "from_cuda_array_interface",
    "from_dlpack",
    "log_to",
    "reset_peak",
    "scale",
    "set_limit",
    "trim",
    "usage",
    "use_pool_in_cuda_core",
    "use_pool_in_cupy",
    "use_pool_in_torch",
]
