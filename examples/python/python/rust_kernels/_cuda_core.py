"""A memory resource for cuda.core."""

import cuda.core
from cuda.core import Buffer, Device, MemoryResource

from . import rust_kernels as native

# Earlier versions do not free a buffer on the stream that it was allocated on.
_MIN_VERSION = (1, 2)


def install(ordinal: int | None) -> None:
    version = cuda.core.__version__
    if tuple(int(part) for part in version.split(".")[:2]) < _MIN_VERSION:
        raise RuntimeError(f"this needs cuda.core 1.2 or later, not {version}")
    device = Device(ordinal)
    device.memory_resource = PoolResource(device.device_id)


class PoolResource(MemoryResource):  # type: ignore[misc]
    """Allocates from the pool of one device. Each of its buffers keeps it alive."""

    is_device_accessible = True
    is_host_accessible = False
    is_managed = False

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._allocations: dict[int, native._Allocation] = {}

    @property
    def device_id(self) -> int:
        return self._ordinal

    def allocate(self, size: int, *, stream: object) -> Buffer:
        # The stream can be closed at any time, but `deallocate` is given one that is open.
        allocation = native._Allocation(size, self._ordinal, stream, False)
        buffer = Buffer.from_handle(allocation.address, size, mr=self, stream=stream)
        if size > 0:
            self._allocations[allocation.address] = allocation
        return buffer

    def deallocate(self, ptr: int, size: int, *, stream: object) -> None:
        if size > 0:
            self._allocations.pop(int(ptr)).free_on(stream)
