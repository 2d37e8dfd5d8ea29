"""Tests the allocator with raw driver calls in place of other libraries, on any driver.

The simulator fails the program if any two uses of a byte are not ordered, or if a destroyed stream
is used.
"""

import os
import tempfile
import threading
import time
import unittest
import warnings
from pathlib import Path

import fake_torch
import rust_kernels as rust
from fake_torch import TorchStream, empty_cache, free, new_pool, release_pool
from rust_kernels import rust_kernels as native
from support import MIB, RawStream, call, create, run_python, select_device


class AllocatorTest(unittest.TestCase):
    """Checks that each test gives all of its memory back."""

    def setUp(self):
        select_device(0)
        self.result = create("cuMemAlloc_v2", 4)

    def tearDown(self):
        call("cuCtxSynchronize")
        call("cuMemFree_v2", self.result)
        rust.set_limit(None)
        rust.trim()
        self.assertEqual(rust.usage().held_bytes, 0)


@fake_torch.needs_compiler
class Streams(AllocatorTest):
    def test_a_stream_reuses_its_block_and_rust_shares_the_pool(self):
        for stream in TorchStream(0), TorchStream(), TorchStream(is_external=True):
            address = stream.allocate_filled(4000, 1)
            self.assertEqual(address % 512, 0)
            free(address)
            self.assertEqual(stream.allocate(4000), address)
            ours = rust.Tensor([0] * 256)
            self.assertEqual(rust.usage().live_bytes, 4096 + 1024)
            del ours
            free(address)
            empty_cache()

    def test_no_bytes_are_at_address_0_and_unknown_addresses_are_ignored(self):
        stream = TorchStream()
        self.assertEqual(stream.allocate(0), 0)
        for address in 0, self.result:
            stream.record(address)
            free(address)

    def test_the_next_owner_waits_for_a_recorded_stream(self):
        rust.set_limit(4 * MIB)
        for reader in TorchStream(), TorchStream(0):
            home = TorchStream()
            address = home.allocate_filled(4 * MIB, 1)
            reader.follow(home)
            reader.copy(self.result, address, 4)
            reader.record(address)
            free(address)
            free(home.allocate_filled(4 * MIB, 2))
            self.assertEqual(reader.read(self.result), [1])

    def test_an_external_stream_can_be_destroyed_before_its_block_is_freed(self):
        rust.set_limit(4 * MIB)
        external = TorchStream(is_external=True)
        address = external.allocate_filled(4 * MIB, 1)
        external.copy(self.result, address, 4)
        external.destroy()
        free(address)
        other = TorchStream()
        free(other.allocate_filled(4 * MIB, 2))
        self.assertEqual(other.read(self.result), [1])

    def test_an_allocation_frees_what_another_library_has_deferred_on_that_stream(self):
        for stream in TorchStream(0), TorchStream():
            native._Allocation(4 * MIB, 0, stream, False)
            free(stream.allocate(4))
            self.assertEqual(rust.usage().live_bytes, 0)

    def test_running_out_throws_and_loses_nothing(self):
        stream = TorchStream()
        rust.set_limit(8 * MIB)
        address = stream.allocate(6 * MIB)
        for size in 4 * MIB, 1 << 62, (1 << 64) - 1:
            with self.assertRaisesRegex(MemoryError, f"CUDA out of memory.* {size} bytes"):
                stream.allocate(size)
        with self.assertRaisesRegex(MemoryError, "limit of 8.0 MiB"):
            rust.Tensor([0] * MIB)
        self.assertEqual(fake_torch.library().count_live_errors(), 0)
        free(address)
        free(stream.allocate(8 * MIB))

    def test_any_other_failure_throws_a_plain_error(self):
        with self.assertRaisesRegex(RuntimeError, "^Error: rust_kernels: .*99"):
            TorchStream(0, device=99).allocate(1)

    def test_a_memory_fraction_sets_the_limit(self):
        total = create("cuDeviceTotalMem_v2", 0)
        fake_torch.set_memory_fraction(0.25)
        self.assertEqual(rust.usage().limit, total // 4)
        fake_torch.set_memory_fraction(1)
        self.assertIsNone(rust.usage().limit)

    def test_one_log_has_the_allocations_of_both_sides(self):
        with tempfile.TemporaryDirectory() as folder:
            logs = [Path(folder, "first.csv"), Path(folder, "second.csv")]
            for log in logs:
                rust.log_to(log)
                free(TorchStream().allocate(1234))
                rust.Tensor([1, 2])
            self.assertRaises(OSError, rust.log_to, Path(folder, "missing/log.csv"))
            rust.log_to(None)
            free(TorchStream().allocate(1))
            for log in logs:
                rows = [line.split(",") for line in log.read_text().splitlines()[1:]]
                events = [f"{row[2]} {row[4]}" for row in rows]
                self.assertEqual(events, ["allocate 1234", "free 1234", "allocate 8", "free 8"])

    def test_a_forked_child_gets_an_error_and_can_free(self):
        stream = TorchStream()
        address = stream.allocate(4)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
        if child == 0:
            status = 1
            try:
                free(address)
                empty_cache()
                self.assertRaisesRegex(RuntimeError, "fork", stream.allocate, 4)
                status = 0
            finally:
                os._exit(status)
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        free(address)

    def test_a_block_waits_for_its_reader_on_another_device(self):
        if create("cuDeviceGetCount") < 2:
            self.skipTest("needs two devices")
        rust.set_limit(4 * MIB)
        home = TorchStream()
        for handle in None, 0:
            address = home.allocate_filled(4 * MIB, 1)
            select_device(1)
            reader = TorchStream(handle, device=1)
            copy = reader.allocate(4)
            self.assertEqual(rust.usage(device=1).live_bytes, 512)
            call("cuStreamSynchronize", home.handle)
            reader.copy(copy, address, 4)
            select_device(0)
            reader.record(address)
            free(address)
            free(home.allocate_filled(4 * MIB, 2))
            select_device(1)
            self.assertEqual(reader.read(copy), [1])
            free(copy)
            select_device(0)

    def test_a_library_that_is_not_pytorch_is_refused(self):
        with self.assertRaisesRegex(RuntimeError, "PyTorch 2.9 or later.*no symbol"):
            native._load_torch(native.__file__)


@fake_torch.needs_compiler
class Graphs(AllocatorTest):
    def setUp(self):
        super().setUp()
        self.stream = TorchStream()
        self.pool = new_pool()

    def capture_temporary(self, size, value):
        """Captures a graph that passes `value` through a temporary. Returns it and that address."""
        self.stream.begin_graph(self.pool)
        address = self.stream.allocate_filled(size, value)
        self.stream.copy(self.result, address, 4)
        free(address)
        return self.stream.end_graph(self.pool), address

    def test_a_temporary_stays_with_its_graph_until_that_is_released(self):
        rust.set_limit(6 * MIB)
        graph, _ = self.capture_temporary(4 * MIB, 7)
        empty_cache()
        self.assertRaises(MemoryError, self.stream.allocate, 4 * MIB)
        # Nothing tells the allocator which stream replays the graph.
        replaying = RawStream()
        replaying.launch(graph)
        release_pool(self.pool)
        free(self.stream.allocate_filled(4 * MIB, 8))
        self.assertEqual(replaying.read(self.result), [7])

    def test_graphs_that_share_a_pool_share_temporaries_until_the_last_is_released(self):
        _, first = self.capture_temporary(4 * MIB, 1)
        graph, second = self.capture_temporary(2 * MIB, 2)
        self.assertEqual(first, second)
        release_pool(self.pool)
        empty_cache()
        self.assertEqual(rust.usage().live_bytes, 4 * MIB)
        self.stream.launch(graph)
        self.assertEqual(self.stream.read(self.result), [2])
        release_pool(self.pool)

    def test_a_capture_splits_and_merges_what_it_has_freed(self):
        self.stream.begin_graph(self.pool)
        free(self.stream.allocate(12 * MIB))
        for count in 2, 3, 4, 6, 1:
            for address in [self.stream.allocate(12 * MIB // count) for _ in range(count)]:
                free(address)
        self.stream.end_graph(self.pool)
        self.assertEqual(rust.usage().live_bytes, 12 * MIB)
        release_pool(self.pool)

    def test_an_output_outlives_its_graph(self):
        self.stream.begin_graph(self.pool)
        output = self.stream.allocate_filled(MIB, 5)
        free(self.stream.allocate(4 * MIB))
        self.stream.launch(self.stream.end_graph(self.pool))
        release_pool(self.pool)
        empty_cache()
        self.assertEqual(rust.usage().live_bytes, MIB)
        self.assertEqual(self.stream.read(output), [5])
        free(output)

    def test_a_block_that_a_fork_reads_is_reused_only_by_a_later_capture(self):
        fork = TorchStream()
        self.stream.begin_graph(self.pool)
        address = self.stream.allocate_filled(MIB, 1)
        fork.follow(self.stream)
        fork.copy(self.result, address, 4)
        fork.record(address)
        free(address)
        later = [self.stream.allocate_filled(MIB, 2), fork.allocate_filled(MIB, 3)]
        self.stream.follow(fork)
        self.stream.launch(self.stream.end_graph(self.pool))
        self.assertNotIn(address, later)
        self.assertEqual(self.stream.read(self.result), [1])
        self.assertEqual(self.capture_temporary(MIB, 4)[1], address)
        for each in later:
            free(each)
            release_pool(self.pool)

    def test_an_input_that_is_freed_during_the_capture_stays_with_the_graph(self):
        for home in self.stream, TorchStream(0):
            address = home.allocate_filled(4 * MIB, 9)
            self.stream.follow(home)
            self.stream.begin_graph(self.pool)
            self.stream.copy(self.result, address, 4)
            free(address)
            graph = self.stream.end_graph(self.pool)
            empty_cache()
            free(home.allocate_filled(4 * MIB, 0))
            self.stream.launch(graph)
            self.assertEqual(self.stream.read(self.result), [9])
            release_pool(self.pool)

    def test_an_input_from_another_graph_stays_with_the_graph_too(self):
        other_pool = new_pool()
        self.stream.begin_graph(other_pool)
        address = self.stream.allocate_filled(4 * MIB, 9)
        self.stream.launch(self.stream.end_graph(other_pool))
        release_pool(other_pool)
        self.stream.begin_graph(self.pool)
        self.stream.copy(self.result, address, 4)
        free(address)
        graph = self.stream.end_graph(self.pool)
        empty_cache()
        self.assertEqual(rust.usage().live_bytes, 4 * MIB)
        self.stream.launch(graph)
        self.assertEqual(self.stream.read(self.result), [9])
        release_pool(self.pool)

    def test_another_thread_allocates_in_the_capture_and_beside_it(self):
        eager = TorchStream()
        addresses = []

        def work():
            select_device(0)
            addresses.append(self.stream.allocate_filled(MIB, 3))
            for _ in range(10):
                free(eager.allocate_filled(4 * MIB, 0))

        self.stream.begin_graph(self.pool)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        self.stream.launch(self.stream.end_graph(self.pool))
        self.assertEqual(self.stream.read(addresses[0]), [3])
        free(addresses[0])
        self.assertEqual(rust.usage().live_bytes, MIB)
        release_pool(self.pool)

    def test_two_open_captures_keep_their_memory_apart(self):
        other = TorchStream()
        other_pool = new_pool()
        fork = TorchStream()
        self.stream.begin_graph(self.pool)
        before_fork = fork.allocate(4)
        fork.follow(self.stream)
        other.begin_graph(other_pool)
        free(fork.allocate(MIB))
        free(other.allocate(2 * MIB))
        other.end_graph(other_pool)
        self.stream.follow(fork)
        self.stream.end_graph(self.pool)
        free(before_fork)
        release_pool(other_pool)
        # Each round records an event on the fork, so that its events from the captures are reused.
        for _ in range(20):
            free(fork.allocate_filled(4, 0))
            with rust.GraphMemory():
                pass
        empty_cache()
        self.assertEqual(rust.usage().live_bytes, MIB)
        release_pool(self.pool)

    def test_running_out_leaves_the_capture_valid(self):
        rust.set_limit(4 * MIB)
        self.stream.begin_graph(self.pool)
        self.assertRaises(MemoryError, self.stream.allocate, 6 * MIB)
        self.stream.fill(self.result, 4, 6)
        self.stream.launch(self.stream.end_graph(self.pool))
        self.assertEqual(self.stream.read(self.result), [6])
        release_pool(self.pool)

    def test_a_capture_whose_end_is_never_reported_gives_its_memory_back(self):
        earlier = self.stream.allocate(MIB)
        self.stream.begin_graph(self.pool)
        free(self.stream.allocate(MIB))
        self.stream.end_capture()
        free(earlier)
        empty_cache()
        self.assertEqual(rust.usage().live_bytes, 0)

    def test_a_capture_that_fails_on_a_thread_ends_with_that_thread(self):
        def fail_to_capture():
            select_device(0)
            self.stream.begin_graph(self.pool)
            self.stream.end_capture()

        earlier = self.stream.allocate(MIB)
        thread = threading.Thread(target=fail_to_capture)
        thread.start()
        thread.join()
        free(earlier)
        # `join` can return just before the thread has ended.
        deadline = time.monotonic() + 10
        while rust.usage().live_bytes > 0 and time.monotonic() < deadline:
            empty_cache()
        self.assertEqual(rust.usage().live_bytes, 0)


class OtherLibraries(AllocatorTest):
    """The calls behind the allocators of CuPy and cuda.core."""

    def allocate_filled(self, stream, size, value, owns_stream=True):
        allocation = native._Allocation(size, 0, stream, owns_stream)
        stream.fill(allocation.address, size, value)
        return allocation

    def test_the_next_owner_waits_on_any_kind_of_stream(self):
        rust.set_limit(4 * MIB)
        streams = [RawStream(), RawStream(0), RawStream(), RawStream(2), RawStream(1), RawStream()]
        for value, stream in enumerate(streams):
            allocation = self.allocate_filled(stream, 4 * MIB, value)
            stream.copy(self.result, allocation.address, 4)
            del allocation
        self.assertEqual(streams[-1].read(self.result), [len(streams) - 1])

    def test_streams_can_come_and_go(self):
        rust.set_limit(2 * MIB)
        for value in range(300):
            stream = RawStream()
            self.allocate_filled(stream, 4096, value)
            stream.destroy()
        self.assertEqual(rust.usage().live_bytes, 0)

    def test_a_free_on_another_stream_does_not_touch_the_first(self):
        first = RawStream()
        last = RawStream()
        allocation = self.allocate_filled(first, MIB, 1, owns_stream=False)
        last.follow(first)
        first.destroy()
        allocation.free_on(last)
        self.assertEqual(rust.usage().live_bytes, 0)

    def test_a_capture_needs_graph_memory_and_survives_a_free(self):
        stream = RawStream()
        earlier = self.allocate_filled(stream, MIB, 1)
        stream.begin_capture()
        with self.assertRaisesRegex(RuntimeError, "GraphMemory"):
            self.allocate_filled(stream, 4, 1)
        del earlier
        stream.fill(self.result, 4, 2)
        stream.launch(stream.end_capture())
        self.assertEqual(stream.read(self.result), [2])

    def test_graph_memory_keeps_the_temporaries_while_it_lives(self):
        stream = RawStream()
        memory = rust.GraphMemory()
        for value in 1, 2:
            with memory:
                self.assertRaisesRegex(RuntimeError, "at a time", memory.__enter__)
                stream.begin_capture()
                temporary = self.allocate_filled(stream, MIB, value)
                stream.copy(self.result, temporary.address, 4)
                del temporary
                graph = stream.end_capture()
            rust.trim()
            self.assertEqual(rust.usage().live_bytes, MIB)
            stream.launch(graph)
            self.assertEqual(stream.read(self.result), [value])

    def test_a_loop_of_captures_reuses_the_memory_of_the_graphs_that_are_gone(self):
        rust.set_limit(8 * MIB)
        stream = RawStream()
        for value in range(5):
            with rust.GraphMemory() as memory:
                stream.begin_capture()
                self.allocate_filled(stream, 4 * MIB, value)
                graph = stream.end_capture()
            stream.launch(graph)
            del memory

    def test_an_input_from_inside_the_with_block_stays_with_the_graph(self):
        stream = RawStream()
        for owns_stream in True, False:
            with rust.GraphMemory() as memory:
                source = self.allocate_filled(stream, 4 * MIB, 9, owns_stream)
                stream.begin_capture()
                stream.copy(self.result, source.address, 4)
                if not owns_stream:
                    source.free_on(stream)
                del source
                graph = stream.end_capture()
            rust.trim()
            self.assertEqual(rust.usage().live_bytes, 4 * MIB)
            stream.launch(graph)
            self.assertEqual(stream.read(self.result), [9])
            del memory

    def test_a_program_can_exit_with_live_memory_and_an_open_block(self):
        program = """
            import rust_kernels, support
            support.select_device(0)
            live = rust_kernels.rust_kernels._Allocation(4, 0, support.RawStream(), True)
            memory = rust_kernels.GraphMemory().__enter__()
            print(rust_kernels.usage().live_bytes)
        """
        self.assertEqual(run_python(program), "512")

    def test_the_peak_can_be_reset(self):
        self.allocate_filled(RawStream(), 8 * MIB, 0)
        rust.trim()
        self.assertGreaterEqual(rust.usage().peak_held_bytes, 8 * MIB)
        rust.reset_peak()
        expected = "Usage(live_bytes=0, held_bytes=0, peak_held_bytes=0, limit=None)"
        self.assertEqual(repr(rust.usage()), expected)


if __name__ == "__main__":
    unittest.main()
