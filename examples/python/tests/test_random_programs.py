"""Runs seeded random programs through PyTorch's hooks, and checks every value that they read.

Each block is filled with a number of its own. Streams and graphs copy its first and last word to a
log, which is compared with those numbers at the end. A limit makes the streams share memory. On the
simulator, any two uses that are not ordered fail the program too.

`PROGRAMS` in the environment sets how many programs run.
"""

import contextlib
import itertools
import os
import random
import unittest
from dataclasses import dataclass, field

import fake_torch
import rust_kernels as rust
from fake_torch import TorchStream, free
from support import IS_SIMULATED, MIB, call, create, select_device

STEPS = 300
LIMIT = 24 * MIB
LOG_WORDS = 1 << 16
# On a GPU, a fill of this many bytes holds a stream back, so that others can overtake it.
DELAY_BYTES = 1024 * MIB


@dataclass(eq=False)
class Block:
    address: int
    size: int
    value: int
    stream: TorchStream


class Log:
    """Words on the device, and the values that they should get."""

    def __init__(self):
        self.address = create("cuMemAlloc_v2", 4 * LOG_WORDS)
        self.expected = []

    def append(self, stream, source, values):
        assert len(self.expected) + len(values) <= LOG_WORDS
        stream.copy(self.address + 4 * len(self.expected), source, 4 * len(values))
        self.expected += values

    def read_block(self, stream, block):
        for offset in 0, block.size - 4:
            self.append(stream, block.address + offset, [block.value])


@dataclass
class Pool:
    # The graphs of one pool are replayed in turn, and this stream had the last turn.
    last_stream: TorchStream
    id: int = field(default_factory=fake_torch.new_pool)


@dataclass(eq=False)
class Graph:
    pool: Pool
    log: Log
    handle: int = 0
    inputs: list = field(default_factory=list)
    outputs: list = field(default_factory=list)


class Program:
    def __init__(self, seed, streams, delay_address):
        self.random = random.Random(seed)
        self.streams = streams
        self.delay_address = delay_address
        self.new_value = itertools.count(1).__next__
        self.logs = [Log()]
        self.log = self.logs[0]
        self.blocks = []
        self.graphs = []
        self.external = TorchStream(is_external=True)

    def run(self):
        """Returns the values that were read, and those that should have been."""
        weights = {
            self.allocate: 25,
            self.read: 25,
            self.free: 25,
            self.replay: 12,
            self.capture: 4,
            self.destroy_graph: 3,
            self.replace_external_stream: 1,
            fake_torch.empty_cache: 1,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=STEPS):
            step()
        while self.graphs:
            self.destroy_graph()
        while self.blocks:
            self.free()
        self.external.destroy()
        call("cuCtxSynchronize")
        found = self.streams[0].read(self.log.address, len(self.log.expected))
        for log in self.logs:
            call("cuMemFree_v2", log.address)
        return found, self.log.expected

    def take(self, items):
        return items.pop(self.random.randrange(len(items)))

    def delay(self, stream):
        if self.delay_address and self.random.random() < 0.3:
            stream.fill(self.delay_address, DELAY_BYTES, 0)

    def new_block(self, stream, into):
        largest = self.random.choice([1024, MIB, 4 * MIB])
        size = 4 * self.random.randint(1, largest // 4)
        value = self.new_value()
        with contextlib.suppress(MemoryError):
            into.append(Block(stream.allocate_filled(size, value), size, value, stream))

    def read_on(self, stream, block, log):
        if stream is not block.stream:
            stream.follow(block.stream)
            stream.record(block.address)
        self.delay(stream)
        log.read_block(stream, block)

    def allocate(self):
        self.new_block(self.random.choice([*self.streams, self.external]), self.blocks)

    def read(self):
        if self.blocks:
            block = self.random.choice(self.blocks)
            self.read_on(self.random.choice([block.stream, *self.streams]), block, self.log)

    def free(self):
        if self.blocks:
            free(self.take(self.blocks).address)

    def replace_external_stream(self):
        orphans = [block for block in self.blocks if block.stream is self.external]
        self.blocks = [block for block in self.blocks if block not in orphans]
        self.external.destroy()
        self.external = TorchStream(is_external=True)
        for block in orphans:
            free(block.address)

    def capture(self):
        # The first stream is the default one, which cannot be captured.
        origin, fork, eager = self.random.sample(self.streams[1:], 3)
        pool = self.random.choice([Pool(origin), *(graph.pool for graph in self.graphs)])
        graph = Graph(pool, Log())
        self.logs.append(graph.log)
        for _ in range(min(len(self.blocks), 2)):
            graph.inputs.append(self.take(self.blocks))
            pool.last_stream.follow(graph.inputs[-1].stream)

        origin.begin_graph(pool.id)
        fork.follow(origin)
        for _ in range(self.random.randint(5, 30)):
            self.capture_step(graph, self.random.choice([origin, fork]), eager)
        origin.follow(fork)
        graph.handle = origin.end_graph(pool.id)
        self.graphs.append(graph)

    def capture_step(self, graph, stream, eager):
        step = self.random.choice(["allocate", "read", "free"] * 3 + ["input", "beside"])
        if step == "allocate":
            self.new_block(stream, graph.outputs)
        elif step == "read" and graph.outputs:
            self.read_on(stream, self.random.choice(graph.outputs), graph.log)
        elif step == "free" and graph.outputs:
            block = self.take(graph.outputs)
            graph.log.read_block(block.stream, block)
            free(block.address)
        elif step == "input" and graph.inputs:
            graph.log.read_block(stream, graph.inputs[-1])
            if self.random.random() < 0.5:
                free(graph.inputs.pop().address)
        elif step == "beside":
            self.new_block(eager, self.blocks)
            self.random.choice([self.free, self.free, fake_torch.empty_cache])()

    def replay(self):
        if not self.graphs:
            return
        graph = self.random.choice(self.graphs)
        stream = self.random.choice(self.streams)
        stream.follow(graph.pool.last_stream)
        graph.pool.last_stream = stream
        self.delay(stream)
        stream.launch(graph.handle)
        if graph.log.expected:
            self.log.append(stream, graph.log.address, graph.log.expected)
        for block in graph.outputs:
            self.log.read_block(stream, block)

    def destroy_graph(self):
        if not self.graphs:
            return
        graph = self.take(self.graphs)
        call("cuGraphDestroy", graph.handle)
        fake_torch.release_pool(graph.pool.id)
        for block in graph.inputs:
            graph.pool.last_stream.record(block.address)
        for block in graph.inputs + graph.outputs:
            free(block.address)


@fake_torch.needs_compiler
class RandomPrograms(unittest.TestCase):
    def test_every_value_is_right_and_all_memory_comes_back(self):
        select_device(0)
        rust.set_limit(LIMIT)
        streams = [TorchStream(0), *(TorchStream() for _ in range(4))]
        delay_address = None if IS_SIMULATED else create("cuMemAlloc_v2", DELAY_BYTES)
        for seed in range(int(os.environ.get("PROGRAMS", "10"))):
            with self.subTest(seed=seed):
                found, expected = Program(seed, streams, delay_address).run()
                self.assertGreater(len(expected), 50)
                self.assertEqual(found, expected)
                fake_torch.empty_cache()
                self.assertEqual(rust.usage().held_bytes, 0)
        self.assertLessEqual(rust.usage().peak_held_bytes, LIMIT)


if __name__ == "__main__":
    unittest.main()
