"""Compares the program `gpt2` with PyTorch and transformers, which must be installed."""

import argparse
import itertools
import json
import multiprocessing
import os
import re
import statistics
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import peer
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

PROMPT = "The quick brown fox jumps over"
TINY = {
    "vocab_size": 131,
    "n_positions": 48,
    "n_embd": 48,
    "n_head": 3,
    "n_inner": 136,
    "n_layer": 2,
}
MAX_F32_ERROR = 1e-3
# How many times the error of transformers' own bf16 is allowed in bf16.
MAX_BF16_RATIO = 1.25
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def save_random(folder: Path, spread: float, sizes: dict[str, int]) -> None:
    """Saves a random model, with a tokenizer of made-up words.

    Noise with the standard deviation `spread` is added to every parameter. Otherwise the biases
    would be 0 and the gains 1, and a kernel that ignored them would pass.
    """
    torch.manual_seed(0)
    config = transformers.GPT2Config(bos_token_id=None, eos_token_id=None, **sizes)
    model = transformers.GPT2LMHeadModel(config)
    for parameter in model.parameters():
        parameter.data += spread * torch.randn_like(parameter)
    model.save_pretrained(folder)

    letters = string.ascii_letters
    # Byte-level tokenizers write a space as U+0120.
    single = [*letters, *string.digits, *string.punctuation, "\u0120"]
    longer = ("".join(w) for count in (2, 3) for w in itertools.product(letters, repeat=count))
    words = list(itertools.islice(itertools.chain(single, longer), config.vocab_size))
    merges = [(word[:-1], word[-1]) for word in words[len(single) :]]
    tokenizer = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


class Reference:
    """The model in a folder, run by transformers."""

    def __init__(self, folder: Path) -> None:
        load = transformers.GPT2LMHeadModel.from_pretrained
        self.models = {
            name: load(folder, dtype=dtype).to(DEVICE).eval() for name, dtype in peer.DTYPES.items()
        }
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.prompt: list[int] = self.tokenizer.encode(PROMPT).ids

    def generate(self, count: int) -> list[int]:
        """Returns the prompt's tokens, followed by `count` greedily chosen ones."""
        ids = torch.tensor([self.prompt], device=DEVICE)
        options = {"attention_mask": torch.ones_like(ids), "do_sample": False, "pad_token_id": 0}
        return list(self.models["f32"].generate(ids, max_new_tokens=count, **options)[0].tolist())

    def logits(self, ids: list[int], dtype: str = "f32") -> Any:
        logits = self.models[dtype](torch.tensor([ids], device=DEVICE)).logits
        return logits[0].float().cpu().numpy()

    def allowed_error(self, ids: list[int], dtype: str) -> float:
        if dtype == "f32":
            return MAX_F32_ERROR
        return MAX_BF16_RATIO * worst_error(self.logits(ids, dtype), self.logits(ids))


def worst_error(logits: Any, expected: Any) -> float:
    """Returns the largest relative error of any position's logits."""
    errors = numpy.linalg.norm(logits - expected, axis=-1) / numpy.linalg.norm(expected, axis=-1)
    return float(errors.max())


@dataclass
class Program:
    """The Rust program, with a model and a type."""

    path: Path
    folder: Path
    dtype: str

    def run(self, requests: dict[str, int], *flags: str) -> tuple[str, float]:
        """Adds each prompt's number of tokens.

        Returns the output, and the tokens per second from the first new token on.
        """
        tokens = ",".join(map(str, requests.values()))
        # `Path` turns ./gpt2 into gpt2, which would be looked for on the PATH.
        command = [str(self.path.absolute()), str(self.folder), *requests, "--tokens", tokens]
        command += ["--dtype", self.dtype, *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        rate = re.search(r"([\d.]+) tokens/s", done.stderr)
        if done.returncode != 0 or rate is None:
            sys.exit(f"{command} failed with status {done.returncode}:\n{done.stderr}")
        return done.stdout, float(rate[1])

    def rate(self, requests: dict[str, int], *flags: str) -> float:
        return self.run(requests, *flags)[1]

    def text_and_logits(self, requests: dict[str, int], *flags: str) -> tuple[str, bytes]:
        with tempfile.NamedTemporaryFile() as file:
            text, _ = self.run(requests, "--logits", file.name, *flags)
            return text, file.read()


def check_logits(program: Program, reference: Reference, tokens: int) -> None:
    """Exits with an error unless the logits and the text match the reference."""
    text, dump = program.text_and_logits({PROMPT: tokens})
    ours = numpy.frombuffer(dump, numpy.float32)
    ours = ours.reshape(-1, reference.models["f32"].config.vocab_size)
    # Feed the reference our tokens. Otherwise one near tie could make the two texts diverge.
    ids = reference.prompt + ours[len(reference.prompt) - 1 :].argmax(axis=1).tolist()
    error = worst_error(ours, reference.logits(ids[:-1]))
    allowed = reference.allowed_error(ids[:-1], program.dtype)
    print(f"{program.dtype}: {len(ours)} positions of {text[:60]!r}")
    print(f"  worst relative error {error:.1e}, where {allowed:.1e} is allowed")
    if not error < allowed:
        sys.exit("The logits differ.")
    greedy = reference.generate(min(tokens, 4))
    if program.dtype == "f32" and ids[: len(greedy)] != greedy:
        sys.exit(f"The first tokens are {ids[: len(greedy)]}, but transformers gives {greedy}.")
    if not text.startswith(reference.tokenizer.decode(ids[: len(greedy)])):
        sys.exit("The text does not match the tokens.")
    if program.text_and_logits({PROMPT: tokens}, "--eager") != (text, dump):
        sys.exit("--eager changes the results.")


def check_serving(program: Program, tokens: int) -> None:
    """Exits with an error unless each of many prompts gets exactly the results that it gets alone.

    There are more prompts than a batch holds, and they end at different times. The second set of
    options also makes them wait for pages.
    """
    words = PROMPT.split() * 4
    requests = {
        " ".join(words[index : index + 1 + index % 7]): 1
        + min(tokens, 100) * (7 * index % 10) // 10
        for index in range(10)
    }
    with ThreadPoolExecutor(min(len(requests), os.cpu_count() or 1)) as threads:
        singles = [{prompt: count} for prompt, count in requests.items()]
        alone = list(threads.map(program.text_and_logits, singles))
    text = "---\n".join(text for text, _ in alone)
    if program.text_and_logits(requests) != (text, b"".join(logits for _, logits in alone)):
        sys.exit("Prompts that are served together get other logits than they get alone.")
    # Without --logits, the host does not wait for each step, and so the streams overlap.
    for flags in [], ["--cache", "384", "--eager"]:
        if program.run(requests, *flags)[0] != text:
            sys.exit(f"With {flags}, prompts get other texts together than they get alone.")
    print(f"  {len(requests)} prompts that join and leave get the same results as alone")


def check(path: Path, folder: Path, tokens: int) -> None:
    reference = Reference(folder)
    for dtype in peer.DTYPES:
        program = Program(path, folder, dtype)
        check_logits(program, reference, tokens)
        check_serving(program, tokens)


def time_reading_weights(model: Any) -> tuple[int, float]:
    """Returns the bytes of weights that one token needs, and the seconds to read that many.

    Reading is timed as a sum on the GPU. It estimates the least time that a token can take.
    """
    count = sum(p.numel() for name, p in model.named_parameters() if "wpe" not in name)
    values = torch.randn(count, device="cuda")
    repeats = 20
    seconds = []
    for _ in range(7):
        start = torch.cuda.Event(enable_timing=True)
        end = torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(repeats):
            values.sum()
        end.record()
        end.synchronize()
        seconds.append(start.elapsed_time(end) / 1000 / repeats)
    return 4 * count, statistics.median(seconds)


def start_peers(jobs: list[peer.Job]) -> list[ProcessPoolExecutor]:
    """Compiles each job's peer in a process of its own, all at the same time."""
    context = multiprocessing.get_context("spawn")
    processes = [ProcessPoolExecutor(1, context) for _ in jobs]
    with context.Manager() as manager:
        gpu_lock = manager.Lock()
        starts = [each.submit(peer.start, job, gpu_lock) for each, job in zip(processes, jobs)]
        for start in starts:
            start.result()
    return processes


def peer_rate(process: ProcessPoolExecutor, reference: Reference, dtype: str) -> float:
    """Runs a peer, and exits with an error unless its last logits match the reference."""
    run = process.submit(peer.generate).result()
    error = worst_error(run.logits, reference.logits(run.ids[:-1])[-1])
    if not error < reference.allowed_error(run.ids[:-1], dtype):
        sys.exit(f"The peer's logits in {dtype} have a relative error of {error:.1e}.")
    return run.rate


def bench(path: Path, folder: Path, tokens: int) -> None:
    """Prints the tokens per second of the program, of the peer and of transformers.

    If BENCH_JSON names a file, the figures are added to it.
    """
    reference = Reference(folder)

    def transformers_rate() -> float:
        start = time.perf_counter()
        count = len(reference.generate(tokens)) - len(reference.prompt)
        return count / (time.perf_counter() - start)

    # The peer needs prompts of one length, so those of a batch differ only in a last token.
    batches = [PROMPT], [PROMPT + mark for mark in "!?,.:;)]"]
    cases = list(itertools.product(batches, peer.DTYPES))
    jobs = [
        peer.Job(folder, dtype, [reference.tokenizer.encode(each).ids for each in prompts], tokens)
        for prompts, dtype in cases
    ]
    contestants: dict[tuple[str, str], Callable[[], float]] = {}
    for (prompts, dtype), process in zip(cases, start_peers(jobs)):
        work = f"{dtype}, batch {len(prompts)}"
        program = Program(path, folder, dtype)
        requests = dict.fromkeys(prompts, tokens)
        contestants[work, "replay"] = partial(program.rate, requests)
        contestants[work, "peer"] = partial(peer_rate, process, reference, dtype)
        if work == "f32, batch 1":
            contestants[work, "eager"] = partial(program.rate, requests, "--eager")
            contestants[work, "transformers"] = transformers_rate
    # The first call of transformers is slow.
    reference.generate(2)
    rounds = [{key: measure() for key, measure in contestants.items()} for _ in range(5)]
    rates = {key: sorted(each[key] for each in rounds) for key in contestants}

    size, reading = time_reading_weights(reference.models["f32"])
    print(
        f"gpt2 on {torch.cuda.get_device_name()}, adding {tokens} tokens to {len(reference.prompt)}"
    )
    print(f"PyTorch {torch.__version__}, transformers {transformers.__version__}")
    print(f"Reading {size / 1e6:.0f} MB of f32 weights takes {reading * 1e6:.0f} us.")
    medians: dict[str, dict[str, float]] = {}
    for (work, name), all_rates in rates.items():
        rate = medians.setdefault(work, {})[name] = statistics.median(all_rates)
        print(
            f"{work:>13} {name:>12} {rate:6.0f} tokens/s "
            f"({all_rates[0]:.0f} to {all_rates[-1]:.0f}), "
            f"{rate / statistics.median(rates[work, 'peer']):4.2f} times the peer"
        )
    if file := os.environ.get("BENCH_JSON"):
        figures = json.loads(Path(file).read_text()) if Path(file).exists() else {}
        Path(file).write_text(json.dumps(figures | {"gpt2": medians}))


def save_tiny(folder: Path) -> None:
    """Saves the model of the Rust tests, with the text and logits that they expect."""
    save_random(folder, 0.2, TINY)
    (folder / "generation_config.json").unlink()
    reference = Reference(folder)
    ids = reference.generate(12)
    reference.logits(ids[:-1]).tofile(folder / "logits.f32")
    reference.logits(ids[:-1], "bf16").tofile(folder / "logits-bf16.f32")
    (folder / "text.txt").write_text(reference.tokenizer.decode(ids) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tasks = parser.add_subparsers(dest="task", required=True)
    for name, what, tokens in ("check", "logits and greedy tokens", 990), ("bench", "speed", 256):
        task = tasks.add_parser(name, help=f"compare {what}")
        task.add_argument("program", type=Path)
        task.add_argument("folder", type=Path, nargs="?", help="default: a random full-size model")
        task.add_argument("--tokens", type=int, default=tokens)
    tasks.add_parser("tiny", help="write the tests' model").add_argument("folder", type=Path)
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        scratch = Path(name)
        if options.folder is None:
            options.folder = scratch
            save_random(scratch, 0.03, {})
        if options.task == "check":
            check(options.program, options.folder, options.tokens)
        elif options.task == "bench":
            bench(options.program, options.folder, options.tokens)
        else:
            save_tiny(options.folder)


if __name__ == "__main__":
    main()
