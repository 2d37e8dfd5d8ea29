"""Compares the program `gpt2` with Hugging Face's transformers, which this needs."""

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
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def save_random(folder: Path, spread: float, sizes: dict[str, int]) -> None:
    """A model in which every parameter matters, with a tokenizer of made-up words."""
    torch.manual_seed(0)
    config = transformers.GPT2Config(bos_token_id=None, eos_token_id=None, **sizes)
    model = transformers.GPT2LMHeadModel(config)
    for parameter in model.parameters():
        parameter.data += spread * torch.randn_like(parameter)
    model.save_pretrained(folder)

    letters = string.ascii_letters
    single = [*letters, *string.digits, *string.punctuation, "\u0120"]
    longer = ("".join(w) for count in (2, 3) for w in itertools.product(letters, repeat=count))
    words = list(itertools.islice(itertools.chain(single, longer), config.vocab_size))
    merges = [(word[:-1], word[-1]) for word in words[len(single) :]]
    tokenizer = Tokenizer(models.BPE({word: at for at, word in enumerate(words)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)


class Reference:
    def __init__(self, folder: Path) -> None:
        self.model = transformers.GPT2LMHeadModel.from_pretrained(folder).to(DEVICE).eval()
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.prompt: list[int] = self.tokenizer.encode(PROMPT).ids

    def generate(self, count: int) -> list[int]:
        """The prompt and that many greedy tokens."""
        ids = torch.tensor([self.prompt], device=DEVICE)
        options = {"attention_mask": torch.ones_like(ids), "do_sample": False, "pad_token_id": 0}
        return list(self.model.generate(ids, max_new_tokens=count, **options)[0].tolist())

    def logits(self, ids: list[int]) -> Any:
        return self.model(torch.tensor([ids], device=DEVICE)).logits[0].cpu().numpy()


def run(program: Path, folder: Path, tokens: int, *flags: str) -> tuple[str, float]:
    """Its text and its tokens per second."""
    command = [str(program), str(folder), PROMPT, "--tokens", str(tokens), *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    rate = re.search(r"([\d.]+) tokens/s", done.stderr)
    if done.returncode != 0 or rate is None:
        sys.exit(f"{command} failed with status {done.returncode}:\n{done.stderr}")
    return done.stdout.removesuffix("\n"), float(rate[1])


def check(program: Path, folder: Path, tokens: int, scratch: Path) -> None:
    reference, dump = Reference(folder), scratch / "logits"
    given, greedy = len(reference.prompt), reference.generate(min(tokens, 4))
    for flags in [], ["--eager"]:
        text, _ = run(program, folder, tokens, "--logits", str(dump), *flags)
        ours = numpy.fromfile(dump, numpy.float32).reshape(-1, reference.model.config.vocab_size)
        # Both are given the same tokens, so that one near tie does not part them for good.
        ids = reference.prompt + ours[given - 1 :].argmax(axis=1).tolist()
        theirs = reference.logits(ids[:-1])
        errors = numpy.linalg.norm(ours - theirs, axis=1) / numpy.linalg.norm(theirs, axis=1)
        first = ids[given : len(greedy)]
        print(f"{flags}: {len(ours)} positions, worst relative error {errors.max():.1e}")
        print(f"  ours {first}, transformers {greedy[given:]}: {text[:70]!r}")
        if not errors.max() < 1e-3 or first != greedy[given:]:
            sys.exit("The logits or the greedy tokens differ.")
        if not text.startswith(reference.tokenizer.decode(greedy)):
            sys.exit("The text is not that of the tokens.")


def reading_seconds(model: Any) -> tuple[int, float]:
    """The bytes of weights that a token needs, and how long it takes to sum that many."""
    count = sum(p.numel() for name, p in model.named_parameters() if "wpe" not in name)
    values, times = torch.randn(count, device="cuda"), []
    for _ in range(7):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(20):
            values.sum()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 20e3)
    return 4 * count, statistics.median(times)


def bench(program: Path, folder: Path, tokens: int) -> None:
    reference = Reference(folder)

    def theirs() -> float:
        start = time.perf_counter()
        count = len(reference.generate(tokens)) - len(reference.prompt)
        return count / (time.perf_counter() - start)

    contestants = {
        "replay": lambda: run(program, folder, tokens)[1],
        "eager": lambda: run(program, folder, tokens, "--eager")[1],
        "transformers": theirs,
    }
    # The first round warms up.
    rounds = [{name: race() for name, race in contestants.items()} for _ in range(6)][1:]
    rates = {name: sorted(each[name] for each in rounds) for name in contestants}
    size, least = reading_seconds(reference.model)
    print(f"gpt2 on {torch.cuda.get_device_name()}, transformers {transformers.__version__}")
    print(f"{tokens} tokens. Reading {size / 1e6:.0f} MB of weights takes {least * 1e6:.0f} us.")
    for name, all_rates in rates.items():
        rate, base = statistics.median(all_rates), statistics.median(rates["transformers"])
        print(
            f"{name:>12} {rate:6.0f} tokens/s ({all_rates[0]:.0f} to {all_rates[-1]:.0f}), "
            f"{rate / base:4.1f} times transformers, {1 / rate / least:4.1f} times the reading"
        )
        if file := os.environ.get("BENCH_JSON"):
            figures = json.loads(Path(file).read_text()) if Path(file).exists() else {}
            figures.setdefault("gpt2", {})[name] = rate
            Path(file).write_text(json.dumps(figures))


def save_tiny(folder: Path) -> None:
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
