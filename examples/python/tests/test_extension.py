"""The extension by itself on any driver, and with PyTorch and CuPy on a GPU."""

import ctypes
import gc
import importlib.util
import os
import re
import threading
import unittest
from pathlib import Path

import rust_kernels as rust

IS_SIMULATED = "cuda_sim" in os.environ.get("CUDA_CORE_DRIVER", "")
# Clock cycles for which a stream is held back, so that work which fails to wait overtakes it.
SLOW = 200_000_000


def needs(package):
    is_usable = not IS_SIMULATED and importlib.util.find_spec(package) is not None
    return unittest.skipUnless(is_usable, f"needs a GPU and {package}")


class Producer:
    """Hands out what it is given, as a library from before DLPack 1.0 would."""

    def __init__(self, make):
        self.make = make

    def __dlpack_device__(self):
        return (2, 0)

    def __dlpack__(self, stream):
        return self.make(stream)


class Alone(unittest.TestCase):
    def test_a_tensor_goes_through_both_protocols(self):
        first, second = rust.Stream(), rust.Stream()
        for made_on in None, first:
            for used_on in None, first, second:
                x = rust.Tensor([1, 2, 3], stream=made_on)
                view = rust.from_dlpack(x, stream=used_on)
                self.assertEqual(view.address, x.address)
                del x
                self.assertEqual(rust.scale(view, 2, stream=used_on).values(), [2, 4, 6])

    def test_a_result_goes_into_out(self):
        x, y = rust.Tensor([1, 2]), rust.Tensor([0, 0], stream=rust.Stream())
        self.assertIs(rust.scale(x, 3, out=y, stream=rust.Stream()), y)
        self.assertEqual(y.values(), [3, 6])

    def test_the_consumer_picks_the_struct(self):
        x = rust.Tensor([1])
        self.assertIn('"dltensor"', repr(x.__dlpack__()))
        self.assertIn('"dltensor_versioned"', repr(x.__dlpack__(max_version=(1, 0))))
        legacy = Producer(lambda stream: x.__dlpack__(stream=stream))
        self.assertEqual(rust.from_dlpack(legacy).values(), [1])

    def test_a_capsule_is_taken_once_and_freed_if_it_is_not(self):
        capsule = rust.Tensor([7] * 999).__dlpack__()
        self.assertEqual(rust.from_dlpack(Producer(lambda _: capsule)).values(), [7] * 999)
        with self.assertRaisesRegex(BufferError, "unused"):
            rust.from_dlpack(Producer(lambda _: capsule))

        class Owner:
            stream, is_alive = rust.Stream(), True

            def __cuda_stream__(self):
                return self.stream.__cuda_stream__()

            def __del__(self):
                Owner.is_alive = False

        unused = rust.Tensor([1], stream=Owner()).__dlpack__(stream=-1)
        self.assertTrue(Owner.is_alive)
        del unused
        # PyO3 drops what it is handed outside a call of its own at the next one.
        Owner.stream.synchronize()
        self.assertFalse(Owner.is_alive)

    def test_bad_arguments_raise(self):
        x = rust.Tensor([1, 2])
        for error, words, call in [
            (ValueError, "one shape", lambda: rust.scale(x, 1, out=rust.Tensor([1]))),
            (ValueError, "a stream is", lambda: x.__dlpack__(stream=0)),
            (BufferError, "never copied", lambda: x.__dlpack__(copy=True)),
            (BufferError, "never copied", lambda: x.__dlpack__(dl_device=(1, 0))),
            (BufferError, "capsule", lambda: rust.from_dlpack(Producer(lambda _: 5))),
            (AttributeError, "__cuda_stream__", lambda: rust.scale(x, 1, stream=5)),
            (AttributeError, "__dlpack_device__", lambda: rust.scale([1], 1)),
        ]:
            with self.subTest(words), self.assertRaisesRegex(error, words):
                call()

    def test_a_malformed_tensor_raises(self):
        capsule = rust.Tensor([1, 2]).__dlpack__()
        pointer = ctypes.pythonapi.PyCapsule_GetPointer
        pointer.restype, pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        # `ndim` follows the data pointer and the device.
        ctypes.c_int32.from_address(pointer(capsule, b"dltensor") + 16).value = -3
        with self.assertRaisesRegex(ValueError, "-3 axes"):
            rust.from_dlpack(Producer(lambda _: capsule))


class WithALibrary:
    """What must hold with both. A subclass says how its library does each thing."""

    def setUp(self):
        # Loading a kernel waits for running ones, which would hide a missing order.
        x = self.counting(4)
        x += 1
        self.hold_back(1)
        self.lib.from_dlpack(rust.scale(x * 1, 1)).tolist()

    def views(self):
        x = self.counting(24).reshape(2, 3, 4)
        broadcast = self.lib.broadcast_to(x[0, 1], (5, 4))
        return [x, x[1], x[:, 1:, ::2], x.swapaxes(0, 2), broadcast, x[1, 2, 3], x[:, :0]]

    def test_any_view_goes_through_the_kernel_with_no_copy(self):
        for x in self.views():
            with self.subTest(shape=x.shape):
                y = self.lib.from_dlpack(rust.scale(x, 2, stream=self.current()))
                self.assertEqual((y.shape, y.tolist()), (x.shape, (x * 2).tolist()))
                if 0 not in x.shape:
                    self.assertEqual(rust.from_dlpack(x).address, self.address(x))

    def test_a_strided_output_keeps_its_gaps(self):
        x = self.counting(6)
        rust.scale(x[1::2], -1, out=x[1::2], stream=self.current())
        self.assertEqual(x.tolist(), [0, -1, 2, -3, 4, -5])

    def test_the_kernel_runs_on_the_callers_stream_and_nobody_waits(self):
        stream = self.new_stream()
        with self.working_on(stream):
            x, y = self.counting(3), self.counting(3)
            self.hold_back(SLOW)
            x += 1
            rust.scale(x, 2, out=y, stream=stream)
            self.assertTrue(self.is_busy(stream))
            self.assertEqual((y * 1).tolist(), [2, 4, 6])

    def test_each_side_waits_for_the_others_stream(self):
        first, ours, last = self.new_stream(), rust.Stream(), self.new_stream()
        with self.working_on(first):
            x = self.counting(3)
            self.hold_back(SLOW)
            x += 1
            y = rust.scale(x, 2, stream=ours)
        with self.working_on(last):
            z = self.lib.from_dlpack(y) * 1
            self.assertTrue(self.is_busy(first))
            self.assertEqual(z.tolist(), [2, 4, 6])

    def test_the_library_works_on_a_stream_of_ours(self):
        ours = rust.Stream()
        theirs = self.borrow(ours)
        with self.working_on(theirs):
            x = self.counting(3)
            self.hold_back(SLOW)
            x += 1
        self.assertTrue(self.is_busy(theirs))
        ours.synchronize()
        self.assertFalse(self.is_busy(theirs))
        self.assertEqual(x.tolist(), [1, 2, 3])

    def test_a_rust_buffer_outlives_its_rust_owner(self):
        ours = rust.Tensor([1, 2, 3])
        x, address = self.lib.from_dlpack(ours), ours.address
        x += 1
        self.assertEqual((self.address(x), ours.values()), (address, [2, 3, 4]))
        del ours
        later = [rust.Tensor([9, 9, 9]) for _ in range(20)]
        self.assertNotIn(address, [each.address for each in later])
        self.assertEqual(x.tolist(), [2, 3, 4])

    def test_the_next_owner_waits_for_what_was_queued_before_the_deleter(self):
        other, x = rust.Stream(), self.lib.from_dlpack(rust.Tensor([1, 2, 3]))
        self.hold_back(SLOW)
        y, held = x * 1, [x]
        del x
        thread = threading.Thread(target=held.clear)
        thread.start()
        thread.join()
        later = [rust.Tensor([9, 9, 9], stream=other) for _ in range(20)]
        self.assertEqual((y.tolist(), later[0].values()), ([1, 2, 3], [9, 9, 9]))

    def test_the_librarys_tensor_outlives_its_python_owner(self):
        stream = rust.Stream()
        stream.synchronize()
        gc.collect()
        before = self.used_bytes()
        ours = rust.from_dlpack(self.counting(1024)[1::256], stream=stream)
        gc.collect()
        later = [self.counting(1024) * 0 for _ in range(20)]
        self.assertEqual(ours.values(), [1, 257, 513, 769])
        del later
        self.assertEqual(self.used_bytes(), before + 4096)
        del ours
        stream.synchronize()
        self.assertEqual(self.used_bytes(), before)

    def test_another_element_type_raises(self):
        with self.assertRaisesRegex(TypeError, r"bool\[3\]"):
            rust.scale(self.counting(3) > 1, 2)


@needs("torch")
class WithPyTorch(WithALibrary, unittest.TestCase):
    def setUp(self):
        self.lib = importlib.import_module("torch")
        cuda = self.lib.cuda
        self.current, self.new_stream, self.working_on = (
            cuda.current_stream,
            cuda.Stream,
            cuda.stream,
        )
        self.hold_back, self.used_bytes = cuda._sleep, cuda.memory_allocated
        super().setUp()

    def counting(self, count):
        return self.lib.arange(count, dtype=self.lib.float32, device="cuda")

    def address(self, x):
        return x.data_ptr()

    def is_busy(self, stream):
        return not stream.query()

    def borrow(self, stream):
        return self.lib.cuda.ExternalStream(stream.__cuda_stream__()[1])

    def test_pinned_memory_is_taken_and_ordinary_memory_is_not(self):
        x = self.lib.arange(3.0)
        self.assertEqual(rust.scale(x.pin_memory(), 2).values(), [0, 2, 4])
        with self.assertRaisesRegex(ValueError, "in no device"):
            rust.scale(x, 2)

    def test_its_capture_is_refused_and_survives_a_deleter(self):
        x, doomed = self.counting(3), self.lib.from_dlpack(rust.Tensor([1]))
        graph, stream = self.lib.cuda.CUDAGraph(), self.new_stream()
        earlier = rust.Tensor([1], stream=stream)
        with self.lib.cuda.graph(graph, stream=stream):
            self.assertRaisesRegex(RuntimeError, "captured", earlier.values)
            with self.assertRaisesRegex(RuntimeError, "captured"):
                rust.scale(x, 2, stream=self.current())
            del doomed
            x += 1
        graph.replay()
        self.assertEqual(x.tolist(), [1, 2, 3])


@needs("cupy")
class WithCuPy(WithALibrary, unittest.TestCase):
    def setUp(self):
        self.lib = importlib.import_module("cupy")
        self.current = self.lib.cuda.get_current_stream
        self.used_bytes = self.lib.get_default_memory_pool().used_bytes
        spin = "long long end = clock64() + cycles; while (clock64() < end) {}"
        source = f'extern "C" __global__ void spin(long long cycles) {{ {spin} }}'
        self.spin = self.lib.RawKernel(source, "spin")
        super().setUp()

    def views(self):
        return [*super().views(), self.counting(12).reshape(3, 4)[::-1, ::-2]]

    def counting(self, count):
        return self.lib.arange(count, dtype=self.lib.float32)

    def hold_back(self, cycles):
        self.spin((1,), (1,), (self.lib.int64(cycles),))

    def address(self, x):
        return x.data.ptr

    def new_stream(self):
        return self.lib.cuda.Stream(non_blocking=True)

    def working_on(self, stream):
        return stream

    def is_busy(self, stream):
        return not stream.done

    def borrow(self, stream):
        return self.lib.cuda.Stream.from_external(stream)

    def test_managed_memory_is_taken(self):
        memory = self.lib.cuda.malloc_managed(12)
        x = self.lib.ndarray(3, self.lib.float32, memory)
        x[:] = self.counting(3)
        self.assertEqual(rust.scale(x, 2).values(), [0, 2, 4])

    def test_a_tensor_outlives_the_stream_that_it_came_in_on(self):
        with self.new_stream():
            x = self.lib.from_dlpack(rust.Tensor([1, 2]))
            self.assertEqual(x.tolist(), [1, 2])
        gc.collect()
        del x
        self.assertEqual(rust.Tensor([3]).values(), [3])


@needs("torch")
@needs("cupy")
class Tutorial(unittest.TestCase):
    def test_its_snippet_holds(self):
        here = Path(__file__).parent
        # A bundle has the page beside this file.
        page = next(filter(Path.exists, [here / "tutorial.md", here / "../../../docs/tutorial.md"]))
        (snippet,) = re.findall("```python(.*?)```", page.read_text(), re.DOTALL)
        self.assertIn("\nassert ", snippet)
        exec(snippet, {})  # noqa: S102


if __name__ == "__main__":
    unittest.main()
