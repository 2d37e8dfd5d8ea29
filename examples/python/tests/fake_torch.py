"""Calls the extension's hooks as PyTorch does, on any driver."""

import ctypes
import functools
import itertools
import shutil
import subprocess
import tempfile
import unittest
from ctypes import c_char_p, c_double, c_int, c_uint64
from pathlib import Path

from rust_kernels import rust_kernels as native
from support import RawStream

COMPILER = shutil.which("g++")
needs_compiler = unittest.skipUnless(COMPILER, "needs g++")

hooks = ctypes.CDLL(native.__file__)
new_pool = itertools.count(1).__next__


class PoolId(ctypes.Structure):
    _fields_ = (("first", c_uint64), ("second", c_uint64))


@functools.cache
def library():
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/fake_torch.so"
        source = Path(__file__).with_suffix(".cpp")
        subprocess.run([COMPILER, "-shared", "-fPIC", source, "-o", file], check=True)
        native._load_torch(file)
        loaded = ctypes.CDLL(file)
    loaded.call_allocate.restype = loaded.call_begin_capture.restype = c_char_p
    return loaded


def check(thrown):
    if thrown is not None:
        is_out_of_memory = thrown.startswith(b"OutOfMemoryError")
        raise (MemoryError if is_out_of_memory else RuntimeError)(thrown.decode())


class TorchStream(RawStream):
    """One of PyTorch's own streams, which are never destroyed, or else an external one."""

    def __init__(self, handle=None, *, device=0, is_external=False):
        super().__init__(handle)
        self.device = device
        self.is_external = is_external

    def make_current(self):
        library().set_current_stream(c_uint64(self.handle), self.is_external)

    def allocate(self, size):
        self.make_current()
        block = c_uint64()
        hook = hooks.rust_kernels_allocate
        check(library().call_allocate(hook, c_uint64(size), self.device, ctypes.byref(block)))
        return block.value

    def allocate_filled(self, size, value):
        address = self.allocate(size)
        self.fill(address, size, value)
        return address

    def record(self, address):
        hooks.rust_kernels_record_stream(c_uint64(address), c_uint64(self.handle))

    def begin_graph(self, pool):
        self.make_current()
        hook = hooks.rust_kernels_begin_capture
        check(library().call_begin_capture(hook, self.device, c_uint64(pool)))
        self.begin_capture()

    def end_graph(self, pool):
        graph = self.end_capture()
        hooks.rust_kernels_end_capture(self.device, PoolId(pool, 0))
        return graph


def free(address):
    # The hook needs only the address.
    hooks.rust_kernels_free(c_uint64(address), c_uint64(0), c_int(0), c_uint64(0))


def release_pool(pool):
    hooks.rust_kernels_release_pool(0, PoolId(pool, 0))


def empty_cache():
    hooks.rust_kernels_empty_cache()


def set_memory_fraction(fraction):
    hooks.rust_kernels_set_memory_fraction(c_double(fraction), 0)
