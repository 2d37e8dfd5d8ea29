"""What the test programs share. Each of them needs a process of its own, for its allocator."""

import ctypes
import importlib.util
import os
import subprocess
import sys
import textwrap
import unittest

DRIVER = os.environ.get("CUDA_CORE_DRIVER") or "libcuda.so.1"
IS_SIMULATED = "cuda_sim" in DRIVER
# Tests stall a stream for this many clock cycles, so that work which fails to wait overtakes it.
STALL_CYCLES = 200_000_000
MIB = 1 << 20


def is_usable(package):
    try:
        return not IS_SIMULATED and importlib.util.find_spec(package) is not None
    except ModuleNotFoundError:
        return False


def needs(package):
    """Skips a test, or a class of them, unless there is a GPU and `package` is installed."""
    return unittest.skipUnless(is_usable(package), f"needs a GPU and {package}")


def run_python(source):
    """Runs a program in a new process, and returns its output. It must not fail in any way."""
    program = f"import sys; sys.path[:] = {sys.path!r}\n{textwrap.dedent(source)}"
    command = [sys.executable, "-B", "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    if done.returncode != 0 or "Traceback" in done.stderr:
        raise AssertionError(f"the program ended with {done.returncode}:\n{done.stderr}")
    return done.stdout.strip()


def call(function, *arguments):
    """Calls the driver. Each integer is passed as 64 bits."""
    wide = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    status = ctypes.CDLL(DRIVER)[function](*wide)
    if status != 0:
        raise RuntimeError(f"{function} returned {status}")


def create(function, *arguments):
    """Calls a driver function whose first argument receives a handle, and returns that."""
    handle = ctypes.c_uint64()
    call(function, ctypes.byref(handle), *arguments)
    return handle.value


def select_device(ordinal):
    call("cuInit", 0)
    call("cuCtxSetCurrent", create("cuDevicePrimaryCtxRetain", ordinal))


class RawStream:
    """A stream that is used through the driver alone, as another library would use it."""

    def __init__(self, handle=None):
        non_blocking = 1
        self.handle = create("cuStreamCreate", non_blocking) if handle is None else handle

    def __cuda_stream__(self):
        return (0, self.handle)

    def destroy(self):
        call("cuStreamDestroy_v2", self.handle)

    def fill(self, address, size, value):
        call("cuMemsetD32Async", address, value, size // 4, self.handle)

    def copy(self, to, source, size):
        call("cuMemcpyDtoDAsync_v2", to, source, size, self.handle)

    def read(self, address, count=1):
        """Waits for the stream, and returns `count` words."""
        words = (ctypes.c_uint32 * count)()
        call("cuMemcpyDtoHAsync_v2", words, address, 4 * count, self.handle)
        call("cuStreamSynchronize", self.handle)
        return list(words)

    def follow(self, other):
        no_timing = 2
        event = create("cuEventCreate", no_timing)
        call("cuEventRecord", event, other.handle)
        call("cuStreamWaitEvent", self.handle, event, 0)
        call("cuEventDestroy_v2", event)

    def begin_capture(self):
        """Begins a capture in the global mode, which is the strictest."""
        call("cuStreamBeginCapture_v2", self.handle, 0)

    def end_capture(self):
        graph = ctypes.c_uint64()
        call("cuStreamEndCapture", self.handle, ctypes.byref(graph))
        return graph.value

    def launch(self, graph):
        executable = create("cuGraphInstantiateWithFlags", graph, 0)
        call("cuGraphLaunch", executable, self.handle)
        call("cuGraphExecDestroy", executable)
