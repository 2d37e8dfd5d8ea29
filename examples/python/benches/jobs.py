"""The jobs of `allocators.py`. Each runs in a process that has already chosen its allocator."""

import contextlib
import math
import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import rust_kernels

import torch

VOCABULARY = 1024
STREAMS = 8
BATCHES_PER_STREAM = 25
# Each stream keeps the results of this many of its batches.
KEPT_RESULTS = 4


@dataclass(frozen=True)
class Model:
    layers: int
    width: int
    batch: int
    longest_sequence: int
    steps_per_round: int


MODELS = {
    # The host takes longer to queue this model's kernels than the GPU takes to run them.
    "small": Model(layers=2, width=128, batch=8, longest_sequence=64, steps_per_round=20),
    # This one has as many kernels, but the GPU takes longer than the host.
    "large": Model(layers=2, width=2048, batch=16, longest_sequence=1024, steps_per_round=4),
}

_train_one_round: Callable[[], list[torch.Tensor]]


def device_name() -> str:
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"


def allocate_and_free() -> float:
    """Returns the seconds that it takes to create and drop an uninitialised tensor."""
    count = 20_000
    x = torch.empty(1 << 18, device="cuda")
    start = time.perf_counter()
    for _ in range(count):
        torch.empty_like(x)
    return (time.perf_counter() - start) / count


def prepare_training(name: str) -> None:
    """Builds a transformer that learns to repeat its input."""
    global _train_one_round
    shape = MODELS[name]
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.manual_seed(0)
    nn = torch.nn
    heads = shape.width // 64
    with torch.device("cuda"):
        blocks = [
            nn.TransformerEncoderLayer(shape.width, heads, 4 * shape.width, batch_first=True)
            for _ in range(shape.layers)
        ]
        embedding = nn.Embedding(VOCABULARY, shape.width)
        model = nn.Sequential(embedding, *blocks, nn.Linear(shape.width, VOCABULARY))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    lengths = random.Random(0)

    def step() -> torch.Tensor:
        length = shape.longest_sequence // 8 * lengths.randint(4, 8)
        tokens = torch.randint(VOCABULARY, (shape.batch, length), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    def train_one_round() -> list[torch.Tensor]:
        return [step() for _ in range(shape.steps_per_round)]

    _train_one_round = train_one_round


def train() -> tuple[float, list[float]]:
    """Trains for one round. Returns the seconds per step, and the losses."""
    start = time.perf_counter()
    losses = _train_one_round()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / len(losses), [loss.item() for loss in losses]


def finish_training() -> None:
    global _train_one_round
    del _train_one_round
    torch.use_deterministic_algorithms(False)
    torch.cuda.empty_cache()


def _query(most_rows: int, streams: list[torch.cuda.Stream]) -> int:
    """Filters, sorts and sums batches of a table on each stream in turn. Returns a checksum.

    A batch has between a 64th of `most_rows` and all of that, evenly on a logarithmic scale. It
    stays on its stream until the next batch there is complete.
    """
    torch.manual_seed(0)
    sizes = random.Random(0)
    tables: list[list[torch.Tensor]] = [[] for _ in streams]
    results: list[deque[torch.Tensor]] = [deque(maxlen=KEPT_RESULTS) for _ in streams]
    sums = torch.zeros(len(streams), dtype=torch.int64, device="cuda")
    torch.cuda.synchronize()
    for batch in range(BATCHES_PER_STREAM * len(streams)):
        index = batch % len(streams)
        rows = int(most_rows * math.pow(64, -sizes.random()))
        with torch.cuda.stream(streams[index]):
            keys = torch.randint(1000, (rows,), device="cuda")
            values = torch.randint(100, (rows, sizes.randint(1, 8)), device="cuda")
            selected = keys < sizes.randint(100, 900)
            keys, order = keys[selected].sort(stable=True)
            values = values[selected][order]
            tables[index] = [keys, values]
            results[index].append(values.sum(1).cumsum(0)[:: sizes.randint(4, 32)].clone())
            sums[index] += results[index][0].sum() % 1_000_003
            del keys, values, selected, order
    torch.cuda.synchronize()
    return int(sums.sum())


def query(most_rows: int, limit: int | None) -> tuple[int, float] | None:
    """Runs the job from an empty cache. Returns its checksum and seconds, unless it runs out."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    # This is PyTorch's own way to set a limit, and our pool follows it too.
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(1.0 if limit is None else limit / total)
    streams = [torch.cuda.Stream() for _ in range(STREAMS)]
    start = time.perf_counter()
    with contextlib.suppress(torch.OutOfMemoryError):
        return _query(most_rows, streams), time.perf_counter() - start
    return None


def peak_live_bytes_of_query(most_rows: int) -> int:
    """Only PyTorch's own allocator can answer this."""
    torch.cuda.reset_peak_memory_stats()
    query(most_rows, None)
    return int(torch.cuda.memory_stats()["requested_bytes.all.peak"])


def take_turns(turns: int, share: float, is_on_pool: bool) -> tuple[int, float]:
    """Lets PyTorch and CuPy fill `share` of the device in turn, with 16 arrays each time.

    Returns how many turns were completed, and the seconds that they took.
    """
    import cupy

    if is_on_pool:
        rust_kernels.use_pool_in_cupy()
    torch.cuda.set_per_process_memory_fraction(1.0)
    torch.cuda.empty_cache()
    count = int(share * torch.cuda.mem_get_info()[1]) // 16 // 4

    def take_turn(turn: int, count: int) -> None:
        if turn % 2 == 0:
            arrays = [
                torch.full((count,), turn, dtype=torch.int32, device="cuda") for _ in range(16)
            ]
        else:
            arrays = [cupy.full(count, turn, dtype=cupy.int32) for _ in range(16)]
        if any(int(array.min()) != turn or int(array.max()) != turn for array in arrays):
            raise AssertionError(f"wrong values in turn {turn}")

    # These compile and load the kernels.
    take_turn(0, 1024)
    take_turn(1, 1024)
    completed = 0
    start = time.perf_counter()
    with contextlib.suppress(torch.OutOfMemoryError, cupy.cuda.memory.OutOfMemoryError):
        while completed < turns:
            take_turn(completed, count)
            completed += 1
    seconds = time.perf_counter() - start
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()
    return completed, seconds
