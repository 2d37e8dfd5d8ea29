"""Makes the pool the allocator of other libraries. Each library is imported only when asked for."""


def use_pool_in_torch() -> None:
    """Makes PyTorch allocate from the pool on every device.

    Call this before PyTorch first uses CUDA, or else it raises `RuntimeError`. It does not start
    CUDA itself, and a second call does nothing.
    """
    from . import _torch

    _torch.install()


def use_pool_in_cupy() -> None:
    """Makes CuPy allocate from the pool on every device. Existing arrays stay where they are."""
    from . import _cupy

    _cupy.install()


def use_pool_in_cuda_core(*, device: int | None = None) -> None:
    """Makes the pool the `memory_resource` of cuda.core's current device, or of `device`."""
    from . import _cuda_core

    _cuda_core.install(device)
