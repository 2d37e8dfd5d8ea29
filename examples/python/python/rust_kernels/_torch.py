"""Gives PyTorch the hooks that the extension exports."""

import ctypes
import functools

import torch

from . import rust_kernels as native

# Our function for each of the setters of PyTorch's allocator.
_HOOKS = {
    "set_record_stream_fn": "rust_kernels_record_stream",
    "set_begin_allocate_to_pool": "rust_kernels_begin_capture",
    "set_end_allocate_to_pool_fn": "rust_kernels_end_capture",
    "set_release_pool": "rust_kernels_release_pool",
    "set_reset_fn": "rust_kernels_empty_cache",
    "set_memory_fraction_fn": "rust_kernels_set_memory_fraction",
}


# The cache makes a call after a successful one do nothing.
@functools.cache
def install() -> None:
    if torch.cuda.is_initialized():
        raise RuntimeError(
            "PyTorch cannot change its allocator once it has used CUDA; "
            "call use_pool_in_torch() at the start of the program"
        )
    native._load_torch(torch._C.__file__)
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        native.__file__, "rust_kernels_allocate", "rust_kernels_free"
    )
    library = ctypes.CDLL(native.__file__)
    for setter, hook in _HOOKS.items():
        getattr(allocator.allocator(), setter)(ctypes.cast(library[hook], ctypes.c_void_p).value)
    torch.cuda.memory.change_current_allocator(allocator)
