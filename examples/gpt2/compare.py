"""Compares the program `gpt2` with Hugging Face's transformers, which must be installed."""

import argparse
import itertools
import json
import os
import re
import statistics
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy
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
MAX_RELATIVE_ERROR = 1e-3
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
        self.model = transformers.GPT2LMHeadModel.from_pretrained(folder).to(DEVICE).eval()
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.prompt: list[int] = self.tokenizer.encode(PROMPT).ids

    def generate(self, count: int) -> list[int]:
        """Returns the prompt's tokens, followed by `count` greedily chosen ones."""
        ids = torch.tensor([self.prompt], device=DEVICE)
        options = {"attention_mask": torch.ones_like(ids), "do_sample": False, "pad_token_id": 0}
        return list(self.model.generate(ids, max_new_tokens=count, **options)[0].tolist())

    def logits(self, ids: list[int]) -> Any:
        return self.model(torch.tensor([ids], device=DEVICE)).logits[0].cpu().numpy()


def run(program: Path, folder: Path, tokens: int, *flags: str) -> tuple[str, float]:
    """Runs the Rust program, and returns its text and its tokens per second."""
    command = [str(program), str(folder), PROMPT, "--tokens", str(tokens), *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    rate = re.search(r"([\d.]+) tokens/s", done.stderr)
    if done.returncode != 0 or rate is None:
        sys.exit(f"{command} failed with status {done.returncode}:\n{done.stderr}")
    return done.stdout.removesuffix("\n"), float(rate[1])


def check(program: Path, folder: Path, tokens: int, scratch: Path) -> None:
    """Exits with an error unless the program's logits and first tokens match the reference."""
    reference = Reference(folder)
    dump = scratch / "logits"
    prompt_length = len(reference.prompt)
    greedy = reference.generate(min(tokens, 4))
    for flags in [], ["--eager"]:
        text, _ = run(program, folder, tokens, "--logits", str(dump), *flags)
        ours = numpy.fromfile(dump, numpy.float32).reshape(-1, reference.model.config.vocab_size)
        # Feed the reference our tokens. Otherwise one near tie could make the two texts diverge.
        ids = reference.prompt + ours[prompt_length - 1 :].argmax(axis=1).tolist()
        theirs = reference.logits(ids[:-1])
        errors = numpy.linalg.norm(ours - theirs, axis=1) / numpy.linalg.norm(theirs, axis=1)
        first = ids[prompt_length : len(greedy)]
        print(f"{flags}: {len(ours)} positions, worst relative error {errors.max():.1e}")
        print(f"  ours {first}, transformers {greedy[prompt_length:]}: {text[:70]!r}")
        if not errors.max() < MAX_RELATIVE_ERROR or first != greedy[prompt_length:]:
            sys.exit("The logits or the greedy tokens differ.")
        if not text.startswith(reference.tokenizer.decode(greedy)):
            sys.exit("The text does not match the tokens.")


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


def bench(program: Path, folder: Path, tokens: int) -> None:
    """Prints the tokens per second of each mode and of transformers.

    If BENCH_JSON names a file, the figures are added to it.
    """
    reference = Reference(folder)

    def transformers_rate() -> float:
        start = time.perf_counter()
        count = len(reference.generate(tokens)) - len(reference.prompt)
        return count / (time.perf_counter() - start)

    contestants = {
        "replay": lambda: run(program, folder, tokens)[1],
        "eager": lambda: run(program, folder, tokens, "--eager")[1],
        "transformers": transformers_rate,
    }
    # The first round only warms up.
    rounds = [{name: measure() for name, measure in contestants.items()} for _ in range(6)][1:]
    rates = {name: sorted(each[name] for each in rounds) for name in contestants}
    baseline = statistics.median(rates["transformers"])
    size, reading = time_reading_weights(reference.model)
    print(f"gpt2 on {torch.cuda.get_device_name()}, transformers {transformers.__version__}")
    print(f"{tokens} tokens. Reading {size / 1e6:.0f} MB of weights takes {reading * 1e6:.0f} us.")
    for name, all_rates in rates.items():
        rate = statistics.median(all_rates)
        print(
            f"{name:>12} {rate:6.0f} tokens/s ({all_rates[0]:.0f} to {all_rates[-1]:.0f}), "
            f"{rate / baseline:4.1f} times transformers, "
            f"{1 / rate / reading:4.1f} times the reading"
        )
        if file := os.environ.get("BENCH_JSON"):
            figures = json.loads(Path(file).read_text()) if Path(file).exists() else {}
            figures.setdefault("gpt2", {})[name] = rate
            Path(file).write_text(json.dumps(figures))


def save_tiny(folder: Path) -> None:
    """Saves the model of the Rust tests, with the text and logits that they expect."""
    save_random(folder, 0.2, TINY)
    (folder / "generation_config.json").unlink()
    reference = Reference(folder)
    ids = reference.generate(12)
    reference.logits(ids[:-1]).tofile(folder / "logits.f32")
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
            check(options.program, options.folder, options.tokens, scratch)
        elif options.task == "bench":
            bench(options.program, options.folder, options.tokens)
        else:
            save_tiny(options.folder)


if __name__ == "__main__":
    main()
