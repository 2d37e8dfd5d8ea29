"""Races our pool against both modes of PyTorch's allocator. Needs a GPU, PyTorch and CuPy.

An allocator cannot be changed in a running process, so each one has processes of its own. Only one
of them is timed at a time.
"""

import argparse
import importlib
import multiprocessing
import os
import random
import statistics
from concurrent.futures import ProcessPoolExecutor
from typing import Any

POOL = "our pool"
DEFAULT = "PyTorch"
EXPANDABLE = "PyTorch, expandable"
ALLOCATORS = [DEFAULT, EXPANDABLE, POOL]

WARM_UP_ROUNDS = 2
TIMED_ROUNDS = 10
# This many processes can train the large model on a device of 80 GB.
MAX_LARGE_MODELS = 2 * len(ALLOCATORS)
# The limits for the job on eight streams, as multiples of its peak of live bytes.
LIMITS = [1.02, 1.05, 1.1, 1.15, 1.2, 1.3, 1.4, 1.5, 1.75, 2.0]
TURNS = 10
SHARE = 0.6


def choose_allocator(allocator: str) -> None:
    os.environ.pop("PYTORCH_CUDA_ALLOC_CONF", None)
    os.environ["PYTORCH_ALLOC_CONF"] = f"expandable_segments:{allocator == EXPANDABLE}"
    # Without this, cuBLAS is not deterministic.
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    if allocator == POOL:
        importlib.import_module("rust_kernels").use_pool_in_torch()


def run_job(name: str, *arguments: object) -> Any:
    return getattr(importlib.import_module("jobs"), name)(*arguments)


class Worker:
    """A process with one allocator, which runs the functions of `jobs.py`."""

    def __init__(self, allocator: str) -> None:
        self.allocator = allocator
        context = multiprocessing.get_context("spawn")
        self.executor = ProcessPoolExecutor(1, context, choose_allocator, (allocator,))

    def run(self, job: str, *arguments: object) -> Any:
        return self.executor.submit(run_job, job, *arguments).result()


def run_on_all(workers: list[Worker], job: str, *arguments: object) -> list[Any]:
    """Runs a job that is not timed on all workers at once."""
    futures = [worker.executor.submit(run_job, job, *arguments) for worker in workers]
    return [future.result() for future in futures]


def in_turn(workers: list[Worker]) -> list[Worker]:
    """Each worker once for each timed round, in an order that changes between rounds."""
    order = random.Random(0)
    return [worker for _ in range(TIMED_ROUNDS) for worker in order.sample(workers, len(workers))]


def print_times(times: dict[Worker, list[float]], unit: str) -> None:
    """Prints the mean of each process, and the median of those for each allocator."""
    for allocator in ALLOCATORS:
        own = [rounds for worker, rounds in times.items() if worker.allocator == allocator]
        means = sorted(map(statistics.mean, own))
        each = ", ".join(f"{mean:.3f}" for mean in means)
        print(f"  {allocator:20} {statistics.median(means):7.3f} {unit} ({each})")


def race_training(workers: list[Worker], model: str) -> None:
    run_on_all(workers, "prepare_training", model)
    losses: dict[Worker, list[float]] = {worker: [] for worker in workers}
    times: dict[Worker, list[float]] = {worker: [] for worker in workers}
    for _ in range(WARM_UP_ROUNDS):
        for worker, (_, new_losses) in zip(workers, run_on_all(workers, "train"), strict=True):
            losses[worker] += new_losses
    for worker in in_turn(workers):
        seconds, new_losses = worker.run("train")
        times[worker].append(seconds * 1e3)
        losses[worker] += new_losses
    run_on_all(workers, "finish_training")

    expected = losses[workers[0]]
    print(f"\nTraining the {model} model: {len(expected)} steps,", end=" ")
    print(f"in which the loss falls from {expected[0]:.4f} to {expected[-1]:.4f}")
    different = {worker.allocator for worker in workers if losses[worker] != expected}
    print(f"  the losses DIFFER for {different}" if different else "  all losses are the same")
    print_times(times, "ms a step")


def race_allocating(workers: list[Worker]) -> None:
    run_on_all(workers, "allocate_and_free")
    times: dict[Worker, list[float]] = {worker: [] for worker in workers}
    for worker in in_turn(workers):
        times[worker].append(worker.run("allocate_and_free") * 1e6)
    print("\nCreating and dropping a tensor of 1 MiB")
    print_times(times, "µs")


def race_under_limits(workers: list[Worker], most_rows: int) -> None:
    peak = workers[0].run("peak_live_bytes_of_query", most_rows)
    expected, _ = run_on_all(workers, "query", most_rows, None)[0]
    print(f"\nEight streams, up to {most_rows} rows a batch: {peak / 2**20:.0f} MiB live at most")
    print(f"  {'limit':6}" + "".join(f"{worker.allocator:>22}" for worker in workers))
    for factor in [*LIMITS, None]:
        row = f"  {factor or 'none':<6}"
        for worker in workers:
            match worker.run("query", most_rows, factor and int(factor * peak)):
                case None:
                    row += f"{'runs out':>22}"
                case (checksum, seconds):
                    row += f"{seconds:20.2f} s" if checksum == expected else f"{'WRONG':>22}"
        print(row)
    run_on_all(workers, "query", 1024, None)


def race_taking_turns(workers: list[Worker]) -> None:
    print(f"\nPyTorch and CuPy take turns at {SHARE:.0%} of the device")
    for worker in workers:
        completed, seconds = worker.run("take_turns", TURNS, SHARE, worker.allocator == POOL)
        print(f"  {worker.allocator:20} {completed} of {TURNS} turns in {seconds:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["training", "streams", "turns"])
    parser.add_argument("--processes", type=int, default=5, help="for each allocator, in training")
    options = parser.parse_args()
    if options.processes < 1:
        parser.error("--processes must be at least 1")

    if options.only in (None, "training"):
        workers = [Worker(allocator) for allocator in ALLOCATORS * options.processes]
        print(run_on_all(workers, "device_name")[0])
        race_allocating(workers)
        race_training(workers, "small")
        race_training(workers[:MAX_LARGE_MODELS], "large")
        for worker in workers:
            worker.executor.shutdown()
    # These are new processes, in which nothing that training has left counts against a limit.
    workers = [Worker(allocator) for allocator in ALLOCATORS]
    if options.only != "training":
        print(f"\n{run_on_all(workers, 'device_name')[0]}")
    if options.only in (None, "streams"):
        for most_rows in 4_000_000, 32_000_000:
            race_under_limits(workers, most_rows)
    if options.only in (None, "turns"):
        race_taking_turns(workers)


if __name__ == "__main__":
    main()
