"""Tests PyTorch, CuPy and cuda.core with our pool as their allocator. All of this needs a GPU."""

import gc
import re
import unittest
from pathlib import Path

import rust_kernels as rust
from support import MIB, STALL_CYCLES, RawStream, is_usable, needs, run_python

if is_usable("torch"):
    import torch

    rust.use_pool_in_torch()
if is_usable("cupy"):
    import cupy

    rust.use_pool_in_cupy()
if is_usable("cuda.core"):
    from cuda import core


class PoolTest(unittest.TestCase):
    def setUp(self):
        self.addCleanup(rust.set_limit, None)
        self.live_before = 0
        self.live_before = self.live_bytes()

    def live_bytes(self):
        """The bytes that have been allocated since the test began, and that are still needed."""
        gc.collect()
        rust.trim()
        return rust.usage().live_bytes - self.live_before

    def leave_room_for(self, size):
        rust.trim()
        rust.set_limit(rust.usage().held_bytes + size)


@needs("torch")
class PyTorch(PoolTest):
    def filled(self, size, value):
        return torch.full((size // 4,), value, dtype=torch.int32, device="cuda")

    def test_tensors_come_from_the_pool_and_empty_cache_gives_it_back(self):
        rust.use_pool_in_torch()
        held = rust.usage().held_bytes
        x = self.filled(256 * MIB, 1)
        self.assertEqual(self.live_bytes(), 256 * MIB)
        self.assertEqual(torch.empty(0, device="cuda").data_ptr(), 0)
        del x
        torch.cuda.empty_cache()
        self.assertLessEqual(rust.usage().held_bytes, held)

    def test_running_out_raises_pytorchs_error_on_the_autograd_thread_too(self):
        x = torch.ones(64 * MIB, device="cuda", requires_grad=True)
        loss = (x * 2).sum()
        self.leave_room_for(16 * MIB)
        with self.assertRaisesRegex(torch.OutOfMemoryError, "CUDA out of memory.*limit"):
            self.filled(256 * MIB, 0)
        self.assertRaises(torch.OutOfMemoryError, loss.backward, retain_graph=True)
        torch.cuda.set_per_process_memory_fraction(1.0)
        loss.backward()
        self.assertEqual(x.grad.mean().item(), 2)

    def test_record_stream_protects_a_slow_reader(self):
        reader = torch.cuda.Stream()
        with torch.cuda.stream(reader):
            # This also loads the kernels, which would wait for a stalled stream.
            first = self.filled(4, 0).add_(0)
        self.leave_room_for(300 * MIB)
        x = self.filled(256 * MIB, 1)
        reader.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(reader):
            torch.cuda._sleep(STALL_CYCLES)
            first.copy_(x[:1])
        x.record_stream(reader)
        del x
        self.filled(256 * MIB, 2)
        self.assertFalse(reader.query())
        reader.synchronize()
        self.assertEqual(first.item(), 1)

    def test_only_an_external_streams_blocks_are_deferred(self):
        raw = RawStream()
        for stream, deferred in (
            (torch.cuda.Stream(), 0),
            (torch.cuda.ExternalStream(raw.handle), MIB),
        ):
            with torch.cuda.stream(stream):
                x = self.filled(MIB, 1)
            if deferred:
                raw.destroy()
            del x
            self.assertEqual(rust.usage().live_bytes - self.live_before, deferred)
        self.assertEqual(self.live_bytes(), 0)

    def test_a_graph_with_a_fork_keeps_its_memory_and_reuses_it(self):
        x = self.filled(16 * MIB, 1)
        fork = torch.cuda.Stream()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = x + 1
            fork.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(fork):
                torch.cuda._sleep(STALL_CYCLES // 100)
                z = y * 1000
            y.record_stream(fork)
            for _ in range(100):
                y = y + 1
            torch.cuda.current_stream().wait_stream(fork)
            y += z
        self.assertLess(self.live_bytes(), 6 * 16 * MIB)
        others = [self.filled(16 * MIB, -1) for _ in range(10)]
        for value in 1, 5:
            x.fill_(value)
            graph.replay()
            self.assertEqual(y.unique().tolist(), [1001 * (value + 1) + 100])
        self.assertEqual(torch.cat(others).unique().tolist(), [-1])
        del graph, others, x, y, z
        # PyTorch keeps the state of its random numbers.
        self.assertLess(self.live_bytes(), MIB)

    def test_graphs_can_share_a_pool(self):
        x = self.filled(16 * MIB, 1)
        graphs = [torch.cuda.CUDAGraph() for _ in range(5)]
        pool = torch.cuda.graph_pool_handle()
        for graph in graphs:
            with torch.cuda.graph(graph, pool=pool):
                x.copy_(x * 2)
        self.assertLess(self.live_bytes(), 33 * MIB)
        del graphs[0]
        torch.cuda.empty_cache()
        for graph in graphs:
            graph.replay()
        self.assertEqual(x.unique().tolist(), [16])

    def test_a_captured_training_step_gives_the_losses_of_an_eager_one(self):
        def train(is_captured):
            torch.manual_seed(0)
            nn = torch.nn
            layers = [nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Flatten(), nn.Linear(8 * 14 * 14, 1)]
            model = nn.Sequential(*layers).cuda()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
            x = torch.randn(32, 3, 16, 16, device="cuda")

            def step():
                optimizer.zero_grad()
                loss = (model(x) - 1).square().mean()
                loss.backward()
                optimizer.step()
                return loss.detach()

            step()
            if not is_captured:
                return [step().item() for _ in range(10)]
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                loss = step()
            losses = []
            for _ in range(10):
                graph.replay()
                self.filled(MIB, -1)
                losses.append(loss.item())
            return losses

        deterministic = torch.backends.cudnn.flags(enabled=True, deterministic=True)
        with deterministic, torch.cuda.stream(torch.cuda.Stream()):
            losses = train(is_captured=False)
            self.assertLess(losses[-1], losses[0])
            self.assertEqual(train(is_captured=True), losses)

    def test_what_pytorch_cannot_do_raises(self):
        def tune_a_convolution():
            with torch.backends.cudnn.flags(enabled=True, benchmark=True):
                torch.nn.Conv2d(5, 7, 3).cuda()(torch.ones(2, 5, 9, 9, device="cuda"))

        for call in [
            torch.cuda.memory_allocated,
            torch.cuda.reset_peak_memory_stats,
            torch.cuda.memory_snapshot,
            torch.cuda.memory._record_memory_history,
            torch.cuda.get_per_process_memory_fraction,
            torch.cuda.MemPool,
            self.filled(4, 0).untyped_storage()._share_cuda_,
            tune_a_convolution,
        ]:
            with self.subTest(call.__name__), self.assertRaisesRegex(RuntimeError, "not yet"):
                call()

    @needs("triton")
    def test_compiling_works_except_with_pytorchs_own_graphs(self):
        program = """
            import rust_kernels, torch
            rust_kernels.use_pool_in_torch()
            x = torch.ones(1000, device="cuda")
            compiled = torch.compile(lambda x: (x * 2).sum())
            print(compiled(x).item())
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                y = compiled(x)
            graph.replay()
            print(y.item())
            with_graphs = torch.compile(lambda x: x * 3, mode="reduce-overhead")
            try:
                for _ in range(3):
                    with_graphs(x)
            except RuntimeError as error:
                print(error)
        """
        self.assertRegex(run_python(program), "^2000.0\n2000.0\n.*not yet support")

    def test_installing_too_late_raises(self):
        program = """
            import rust_kernels, torch
            x = torch.ones(1, device="cuda")
            try:
                rust_kernels.use_pool_in_torch()
            except RuntimeError as error:
                print(error, (x + 1).item())
        """
        self.assertRegex(run_python(program), "at the start of the program 2.0")

    def test_a_program_can_fork_first_and_outlive_a_failed_capture(self):
        program = """
            import os, rust_kernels, torch
            rust_kernels.use_pool_in_torch()
            if child := os.fork():
                os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
            x = torch.ones(1 << 24, device="cuda")
            graph = torch.cuda.CUDAGraph()
            try:
                with torch.cuda.graph(graph):
                    (x + 1).sum().item()
            except RuntimeError:
                del x
            torch.cuda.empty_cache()
            live = torch.ones(1, device="cuda")
            print(rust_kernels.usage().live_bytes >> 20, live.item())
        """
        self.assertEqual(run_python(program), "0 1.0")


@needs("cupy")
class CuPy(PoolTest):
    def filled(self, size, value):
        return cupy.full(size // 4, value, dtype=cupy.int32)

    def test_arrays_come_from_the_pool(self):
        x = self.filled(MIB, 3)
        self.assertEqual((self.live_bytes(), int(cupy.sort(x).sum())), (MIB, 3 * MIB // 4))
        self.assertEqual(cupy.empty(0).tolist(), [])
        self.assertEqual(cupy.get_default_memory_pool().total_bytes(), 0)

    def test_running_out_collects_garbage_and_then_raises_cupys_error(self):
        self.leave_room_for(300 * MIB)
        cycle = [self.filled(256 * MIB, 1)]
        cycle.append(cycle)
        self.assertRaises(cupy.cuda.memory.OutOfMemoryError, self.filled, 256 * MIB, 2)
        del cycle
        self.assertEqual(int(self.filled(256 * MIB, 3)[-1]), 3)

    def test_the_next_owner_waits_for_a_stream_that_is_gone(self):
        source = """extern "C" __global__ void slow_copy(int* to, int* from, long long cycles) {
            for (long long end = clock64() + cycles; clock64() < end;) {}
            *to = *(volatile int*)from;
        }"""
        slow_copy = cupy.RawKernel(source, "slow_copy")
        first = self.filled(4, 0)
        cupy.cuda.Device().synchronize()
        self.leave_room_for(300 * MIB)
        with cupy.cuda.Stream(non_blocking=True):
            x = self.filled(256 * MIB, 1)
            slow_copy((1,), (1,), (first, x, cupy.int64(STALL_CYCLES)))
        del x
        self.filled(256 * MIB, 2)
        self.assertEqual(first.tolist(), [1])

    def test_a_capture_that_allocates_needs_graph_memory(self):
        for non_blocking in True, False:
            with self.subTest(non_blocking), cupy.cuda.Stream(non_blocking=non_blocking) as stream:
                x = self.filled(MIB, 1)
                (x + 1) * 2
                stream.begin_capture()
                self.assertRaisesRegex(RuntimeError, "GraphMemory", cupy.empty, 1)
                stream.end_capture()
                with rust.GraphMemory() as memory:
                    stream.begin_capture()
                    y = (x + 1) * 2
                    graph = stream.end_capture()
                self.assertEqual(self.live_bytes(), 3 * MIB)
                other = self.filled(MIB, -1)
                graph.launch()
                self.assertEqual((int(y[0]), int(other[0])), (4, -1))
                del x, y, other, graph, memory
                self.assertEqual(self.live_bytes(), 0)

    @needs("torch")
    def test_cupy_and_pytorch_take_turns_under_one_limit(self):
        self.leave_room_for(1000 * MIB)
        for turn in range(3):
            x = torch.full((600 * MIB // 4,), turn, dtype=torch.int32, device="cuda")
            self.assertRaises(MemoryError, self.filled, 600 * MIB, 0)
            self.assertEqual(x[-1].item(), turn)
            del x
            self.assertEqual(int(self.filled(600 * MIB, -turn)[-1]), -turn)


@needs("cuda.core")
class CudaCore(PoolTest):
    def setUp(self):
        super().setUp()
        self.device = core.Device(0)
        self.device.set_current()
        rust.use_pool_in_cuda_core()
        self.stream = self.device.create_stream()

    def first_word(self, buffer):
        return RawStream(int(self.stream.handle)).read(int(buffer.handle))[0]

    def test_buffers_come_from_the_pool(self):
        buffer = self.device.allocate(MIB, stream=self.stream)
        buffer.fill(1, stream=self.stream)
        self.assertEqual((self.live_bytes(), self.first_word(buffer)), (MIB, 0x01010101))
        self.assertEqual((buffer.device_id, buffer.is_host_accessible), (0, False))
        self.assertEqual(self.device.allocate(0, stream=self.stream).size, 0)
        buffer.close(self.device.default_stream)
        self.assertEqual(rust.usage().live_bytes, self.live_before)

    def test_running_out_raises(self):
        self.leave_room_for(MIB)
        self.assertRaises(MemoryError, self.device.allocate, 256 * MIB, stream=self.stream)

    def test_a_buffer_outlives_its_stream(self):
        buffer = self.device.allocate(MIB, stream=self.stream)
        buffer.fill(1, stream=self.stream)
        self.stream.close()
        del buffer
        self.assertEqual(rust.usage().live_bytes, self.live_before)

    def test_a_graph_keeps_its_temporary(self):
        result = self.device.allocate(MIB, stream=self.stream)
        with rust.GraphMemory() as memory:
            builder = self.device.create_graph_builder().begin_building()
            temporary = self.device.allocate(MIB, stream=builder)
            temporary.fill(2, stream=builder)
            temporary.copy_to(result, stream=builder)
            temporary.close()
            graph = builder.end_building().complete()
        self.assertEqual(self.live_bytes(), 2 * MIB)
        graph.launch(self.stream)
        self.assertEqual(self.first_word(result), 0x02020202)
        del memory
        self.assertEqual(self.live_bytes(), MIB)


@needs("torch")
@needs("cupy")
class Guide(unittest.TestCase):
    def test_the_python_examples_run(self):
        here = Path(__file__).parent
        for name in "tutorial.md", "python.md":
            # A bundle has the pages beside this file.
            page = next(filter(Path.exists, [here / name, here / "../../../docs" / name]))
            snippets = re.findall("```python(.*?)```", page.read_text(), re.DOTALL)
            self.assertIn("\nassert ", snippets[0])
            run_python("".join(snippets))


if __name__ == "__main__":
    unittest.main()
