"""Tests the extension by itself on any driver, and together with PyTorch and CuPy on a GPU."""

import ctypes
import gc
import importlib
import threading
import unittest
import weakref

import rust_kernels as rust
from support import STALL_CYCLES, RawStream, needs, run_python, select_device


class Producer:
    """A producer from before DLPack 1.0, whose `__dlpack__` returns `make(stream)`."""

    def __init__(self, make):
        self.make = make

    def __dlpack_device__(self):
        return (2, 0)

    def __dlpack__(self, stream):
        return self.make(stream)


class Described:
    """Has only the `__cuda_array_interface__` of `array`, with `changes` to its entries."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


class Alone(unittest.TestCase):
    """The tests that need no other library."""

    def test_a_tensor_goes_through_both_protocols(self):
        first = rust.Stream()
        second = rust.Stream()
        for made_on in None, first:
            for used_on in None, first, second:
                x = rust.Tensor([1, 2, 3], stream=made_on)
                view = rust.from_dlpack(x, stream=used_on)
                self.assertEqual(view.address, x.address)
                del x
                self.assertEqual(rust.scale(view, 2, stream=used_on).values(), [2, 4, 6])

    def test_a_result_goes_into_out(self):
        x = rust.Tensor([1, 2])
        y = rust.Tensor([0, 0], stream=rust.Stream())
        self.assertIs(rust.scale(x, 3, out=y, stream=rust.Stream()), y)
        self.assertEqual(y.values(), [3, 6])

    def test_max_version_selects_the_legacy_or_the_versioned_struct(self):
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
            stream = rust.Stream()
            is_alive = True

            def __cuda_stream__(self):
                return self.stream.__cuda_stream__()

            def __del__(self):
                Owner.is_alive = False

        unused = rust.Tensor([1], stream=Owner()).__dlpack__(stream=-1)
        self.assertTrue(Owner.is_alive)
        del unused
        # Rust dropped the owner outside any PyO3 call, so PyO3 releases it during the next one.
        Owner.stream.synchronize()
        self.assertFalse(Owner.is_alive)

    def test_bad_arguments_raise(self):
        x = rust.Tensor([1, 2])
        for error, words, call in [
            (ValueError, "same shape", lambda: rust.scale(x, 1, out=rust.Tensor([1]))),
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
        pointer.restype = ctypes.c_void_p
        pointer.argtypes = [ctypes.py_object, ctypes.c_char_p]
        # `ndim` follows the data pointer and the device.
        ctypes.c_int32.from_address(pointer(capsule, b"dltensor") + 16).value = -3
        with self.assertRaisesRegex(ValueError, "-3 axes"):
            rust.from_dlpack(Producer(lambda _: capsule))

    def test_a_tensor_gives_the_array_interface(self):
        stream = rust.Stream()
        for made_on, number in (None, 1), (stream, stream.__cuda_stream__()[1]):
            x = rust.Tensor([1, 2, 3], stream=made_on)
            expected = {"version": 3, "shape": (3,), "strides": None, "typestr": "<f4"}
            expected |= {"data": (x.address, False), "stream": number}
            self.assertEqual(x.__cuda_array_interface__, expected)
        self.assertEqual(rust.Tensor([]).__cuda_array_interface__["data"], (0, False))

    def test_any_view_comes_in_through_the_array_interface_and_goes_out_unchanged(self):
        x = rust.Tensor(range(6), stream=rust.Stream())
        for changes, values in [
            ({"shape": (2, 3)}, [0, 1, 2, 3, 4, 5]),
            ({"shape": (3, 2), "strides": (4, 12)}, [0, 3, 1, 4, 2, 5]),
            ({"shape": (2,), "strides": (-8,), "data": (x.address + 20, True)}, [5, 3]),
            ({"shape": ()}, [0]),
            ({"shape": (0,), "data": (0, False)}, []),
        ]:
            with self.subTest(changes):
                view = Described(x, **changes)
                self.assertEqual(rust.scale(view, 1, stream=rust.Stream()).values(), values)
                interface = rust.from_cuda_array_interface(view).__cuda_array_interface__
                self.assertEqual(interface, view.__cuda_array_interface__ | {"stream": 1})

    def test_an_import_waits_for_the_arrays_stream_and_keeps_the_array(self):
        select_device(0)
        producer = RawStream()
        x = rust.Tensor([0, 0], stream=producer)
        producer.fill(x.address, 8, 0x40000000)
        array = Described(x)
        is_alive = weakref.finalize(array, lambda: None)
        stream = rust.Stream()
        view = rust.from_cuda_array_interface(array, stream=stream)
        del x, array
        self.assertEqual((view.values(), is_alive.alive), ([2, 2], True))
        del view
        # PyO3 may release the array only during its next call.
        for _ in range(2):
            stream.synchronize()
        self.assertFalse(is_alive.alive)

    def test_a_call_that_waits_lets_a_python_callback_run(self):
        program = """
            import ctypes, faulthandler, time, rust_kernels as rust, support
            faulthandler.dump_traceback_later(60, exit=True)
            support.select_device(0)
            stream = support.RawStream()
            callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: time.sleep(0.1))
            rust.scale(rust.Tensor([1]), 1).values()
            support.call("cuLaunchHostFunc", stream.handle, callback, 0)
            x = rust.Tensor([1] * (support.MIB // 2), stream=stream)

            # The result fits only in a deferred block, so `scale` waits for the device.
            rust.trim()
            rust.set_limit(4 * support.MIB)
            rust.rust_kernels._Allocation(2 * support.MIB, 0, stream, False)
            support.call("cuLaunchHostFunc", stream.handle, callback, 0)
            y = rust.scale(x, 2, stream=stream)
            rust.set_limit(None)
            print(y.values()[0])
        """
        self.assertEqual(run_python(program), "2.0")

    def test_a_bad_array_interface_raises(self):
        x = rust.Tensor([1, 2])
        for error, words, changes in [
            (ValueError, "version 4", {"version": 4}),
            (ValueError, "no `shape`", {"shape": None}),
            (ValueError, "invalid `shape`: 2", {"shape": 2}),
            (ValueError, "mask", {"mask": x}),
            (ValueError, "stream 0", {"stream": 0}),
            (ValueError, "multiples of 4", {"strides": (2,)}),
            (ValueError, "needs 1", {"strides": (4, 4)}),
            (ValueError, "negative", {"shape": (-1,)}),
            (ValueError, "in no device", {"data": (4096, False)}),
            (ValueError, "cannot be written", {"data": (x.address, True)}),
            (TypeError, "little-endian", {"typestr": ">f4"}),
            (TypeError, "little-endian", {"typestr": "|V8"}),
            (TypeError, r"i32\[2\]", {"typestr": "<i4"}),
        ]:
            with self.subTest(words), self.assertRaisesRegex(error, words):
                rust.scale(x, 1, out=Described(x, **changes))


class WithALibrary:
    """The tests that PyTorch and CuPy share. A subclass adapts the helpers to its library."""

    def setUp(self):
        # Load every kernel now. Loading waits for running kernels, which would hide a missing wait.
        x = self.arange(4)
        x += 1
        self.stall(1)
        self.lib.from_dlpack(rust.scale(x * 1, 1)).tolist()

    def views(self):
        x = self.arange(24).reshape(2, 3, 4)
        broadcast = self.lib.broadcast_to(x[0, 1], (5, 4))
        return [x, x[1], x[:, 1:, ::2], x.swapaxes(0, 2), broadcast, x[1, 2, 3], x[:, :0]]

    def test_any_view_goes_through_the_kernel_with_no_copy(self):
        for x in self.views():
            with self.subTest(shape=x.shape):
                y = self.lib.from_dlpack(rust.scale(x, 2, stream=self.current_stream()))
                self.assertEqual((y.shape, y.tolist()), (x.shape, (x * 2).tolist()))
                if 0 not in x.shape:
                    self.assertEqual(rust.from_dlpack(x).address, self.address(x))

    def test_any_view_goes_both_ways_through_the_array_interface(self):
        for x in self.views():
            with self.subTest(shape=x.shape):
                y = self.as_array(Described(rust.scale(Described(x), 2)))
                self.assertEqual((y.shape, y.tolist()), (x.shape, (x * 2).tolist()))

    def test_a_strided_output_keeps_its_gaps(self):
        x = self.arange(6)
        rust.scale(x[1::2], -1, out=x[1::2], stream=self.current_stream())
        self.assertEqual(x.tolist(), [0, -1, 2, -3, 4, -5])

    def test_the_kernel_runs_on_the_callers_stream_and_nobody_waits(self):
        stream = self.new_stream()
        with self.use_stream(stream):
            x = self.arange(3)
            y = self.arange(3)
            self.stall(STALL_CYCLES)
            x += 1
            rust.scale(x, 2, out=y, stream=stream)
            self.assertTrue(self.is_busy(stream))
            self.assertEqual((y * 1).tolist(), [2, 4, 6])

    def test_each_side_waits_for_the_others_stream(self):
        first = self.new_stream()
        ours = rust.Stream()
        last = self.new_stream()
        with self.use_stream(first):
            x = self.arange(3)
            self.stall(STALL_CYCLES)
            x += 1
            y = rust.scale(x, 2, stream=ours)
        with self.use_stream(last):
            z = self.lib.from_dlpack(y) * 1
            self.assertTrue(self.is_busy(first))
            self.assertEqual(z.tolist(), [2, 4, 6])

    def test_the_library_works_on_a_stream_of_ours(self):
        ours = rust.Stream()
        theirs = self.borrow(ours)
        with self.use_stream(theirs):
            x = self.arange(3)
            self.stall(STALL_CYCLES)
            x += 1
        self.assertTrue(self.is_busy(theirs))
        ours.synchronize()
        self.assertFalse(self.is_busy(theirs))
        self.assertEqual(x.tolist(), [1, 2, 3])

    def test_a_rust_buffer_outlives_its_rust_owner(self):
        ours = rust.Tensor([1, 2, 3])
        x = self.lib.from_dlpack(ours)
        address = ours.address
        x += 1
        self.assertEqual((self.address(x), ours.values()), (address, [2, 3, 4]))
        del ours
        later = [rust.Tensor([9, 9, 9]) for _ in range(20)]
        self.assertNotIn(address, [each.address for each in later])
        self.assertEqual(x.tolist(), [2, 3, 4])

    def test_the_next_owner_waits_for_what_was_queued_before_the_deleter(self):
        other = rust.Stream()
        x = self.lib.from_dlpack(rust.Tensor([1, 2, 3]))
        self.stall(STALL_CYCLES)
        y = x * 1
        # Drop the last reference on another thread, so that the deleter runs there.
        held = [x]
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
        ours = rust.from_dlpack(self.arange(1024)[1::256], stream=stream)
        gc.collect()
        later = [self.arange(1024) * 0 for _ in range(20)]
        self.assertEqual(ours.values(), [1, 257, 513, 769])
        del later
        self.assertEqual(self.used_bytes(), before + 4096)
        del ours
        stream.synchronize()
        self.assertEqual(self.used_bytes(), before)

    def test_another_element_type_raises(self):
        with self.assertRaisesRegex(TypeError, r"bool\[3\]"):
            rust.scale(self.arange(3) > 1, 2)


@needs("torch")
class WithPyTorch(WithALibrary, unittest.TestCase):
    def setUp(self):
        self.lib = importlib.import_module("torch")
        cuda = self.lib.cuda
        self.current_stream = cuda.current_stream
        self.new_stream = cuda.Stream
        self.use_stream = cuda.stream
        self.stall = cuda._sleep
        self.used_bytes = cuda.memory_allocated
        super().setUp()

    def arange(self, count):
        return self.lib.arange(count, dtype=self.lib.float32, device="cuda")

    def as_array(self, x):
        return self.lib.as_tensor(x, device="cuda")

    def address(self, x):
        return x.data_ptr()

    def is_busy(self, stream):
        return not stream.query()

    def borrow(self, stream):
        return self.lib.cuda.ExternalStream(stream.__cuda_stream__()[1])

    def test_pinned_memory_is_accepted_and_pageable_memory_is_not(self):
        x = self.lib.arange(3.0)
        self.assertEqual(rust.scale(x.pin_memory(), 2).values(), [0, 2, 4])
        with self.assertRaisesRegex(ValueError, "in no device"):
            rust.scale(x, 2)

    def test_a_pytorch_capture_survives_failed_calls_and_a_deleter(self):
        x = self.arange(3)
        dropped_in_capture = self.lib.from_dlpack(rust.Tensor([1]))
        graph = self.lib.cuda.CUDAGraph()
        stream = self.new_stream()
        earlier = rust.Tensor([1], stream=stream)
        with self.lib.cuda.graph(graph, stream=stream):
            self.assertRaisesRegex(RuntimeError, "captured", earlier.values)
            with self.assertRaisesRegex(RuntimeError, "captured"):
                rust.scale(x, 2, stream=self.current_stream())
            del dropped_in_capture
            x += 1
        graph.replay()
        self.assertEqual(x.tolist(), [1, 2, 3])


@needs("cupy")
class WithCuPy(WithALibrary, unittest.TestCase):
    def setUp(self):
        self.lib = importlib.import_module("cupy")
        self.current_stream = self.lib.cuda.get_current_stream
        self.used_bytes = self.lib.get_default_memory_pool().used_bytes
        spin = "long long end = clock64() + cycles; while (clock64() < end) {}"
        source = f'extern "C" __global__ void spin(long long cycles) {{ {spin} }}'
        self.spin = self.lib.RawKernel(source, "spin")
        super().setUp()

    def views(self):
        return [*super().views(), self.arange(12).reshape(3, 4)[::-1, ::-2]]

    def arange(self, count):
        return self.lib.arange(count, dtype=self.lib.float32)

    def stall(self, cycles):
        self.spin((1,), (1,), (self.lib.int64(cycles),))

    def as_array(self, x):
        return self.lib.asarray(x)

    def address(self, x):
        return x.data.ptr

    def new_stream(self):
        return self.lib.cuda.Stream(non_blocking=True)

    def use_stream(self, stream):
        return stream

    def is_busy(self, stream):
        return not stream.done

    def borrow(self, stream):
        return self.lib.cuda.Stream.from_external(stream)

    def test_managed_memory_is_accepted(self):
        memory = self.lib.cuda.malloc_managed(12)
        x = self.lib.ndarray(3, self.lib.float32, memory)
        x[:] = self.arange(3)
        self.assertEqual(rust.scale(x, 2).values(), [0, 2, 4])

    def test_a_tensor_outlives_the_stream_that_it_came_in_on(self):
        with self.new_stream():
            x = self.lib.from_dlpack(rust.Tensor([1, 2]))
            self.assertEqual(x.tolist(), [1, 2])
        gc.collect()
        del x
        self.assertEqual(rust.Tensor([3]).values(), [3])


if __name__ == "__main__":
    unittest.main()
