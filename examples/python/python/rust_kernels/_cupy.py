"""An allocator for CuPy."""

import gc

import cupy

from . import rust_kernels as native


def install() -> None:
    cupy.cuda.set_allocator(allocate)


def allocate(size: int) -> cupy.cuda.MemoryPointer:
    device = cupy.cuda.runtime.getDevice()
    try:
        allocation = _allocate_on_current_stream(size, device)
    except MemoryError:
        allocation = None
    # This is outside the handler, so that a failure does not show two errors.
    if allocation is None:
        allocation = _collect_garbage_and_allocate(size, device)
    memory = cupy.cuda.UnownedMemory(allocation.address, size, allocation, device)
    return cupy.cuda.MemoryPointer(memory, 0)


def _allocate_on_current_stream(size: int, device: int) -> native._Allocation:
    stream = cupy.cuda.get_current_stream(device)
    # Any other class wraps a handle that somebody else may destroy.
    owns_stream = isinstance(stream, cupy.cuda.Stream)
    return native._Allocation(size, device, stream, owns_stream)


def _collect_garbage_and_allocate(size: int, device: int) -> native._Allocation:
    """Frees the arrays in unreachable cycles before giving up, as CuPy's own pool does."""
    gc.collect()
    try:
        return _allocate_on_current_stream(size, device)
    except MemoryError as error:
        usage = native.usage(device=device)
        limit = usage.limit or 0
        raise cupy.cuda.memory.OutOfMemoryError(size, usage.live_bytes, limit) from error
