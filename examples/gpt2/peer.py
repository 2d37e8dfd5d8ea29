"""The peer of the benchmark: a GPT-2 step written by hand in PyTorch, and tuned for speed.

The step has a static KV cache that is no longer than the run needs. It goes through
`torch.compile` with coordinate descent tuning and programmatic launches, and is replayed as one
CUDA graph that also chooses the next token. As in the Rust program, the host reads each token while
the device works on the next.
"""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.test_operators import realize
from torch.nn import functional

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


@dataclass
class Job:
    folder: Path
    dtype: str
    prompts: list[list[int]]  # They must all have the same length.
    tokens: int


class Model:
    """The weights, and the state of a batch whose sequences are all at the same position."""

    def __init__(self, job: Job, device: str) -> None:
        self.config = json.loads((job.folder / "config.json").read_text())
        stored = load_file(job.folder / "model.safetensors", device=device)
        weights = {name.removeprefix("transformer."): each.float() for name, each in stored.items()}
        weights["head.weight"] = weights.get("lm_head.weight", weights["wte.weight"]).T
        weights["head.bias"] = torch.zeros(self.config["vocab_size"], device=device)
        layers = range(self.config["n_layer"])
        self.norms = {"head": "ln_f"}
        for layer in layers:
            self.norms[f"h.{layer}.attn.c_attn"] = f"h.{layer}.ln_1"
            self.norms[f"h.{layer}.mlp.c_fc"] = f"h.{layer}.ln_2"
        # Fold each layer norm into the matrix after it, as the Rust program does.
        for name, norm in self.norms.items():
            weights[f"{name}.bias"] += weights[f"{norm}.bias"] @ weights[f"{name}.weight"]
            matrix = weights[f"{name}.weight"] * weights[f"{norm}.weight"][:, None]
            weights[f"{name}.weight"] = matrix - matrix.mean(0)
        for name, each in weights.items():
            if each.dim() == 2 and not name.startswith(("wte", "wpe")):
                weights[name] = each.T.contiguous()
        dtype = DTYPES[job.dtype]
        self.weights = {name: each.to(dtype) for name, each in weights.items()}

        rows, heads = len(job.prompts), self.config["n_head"]
        length = len(job.prompts[0]) + job.tokens
        # The positions come last, which makes summing over them fast.
        shape = (2, rows, heads, self.config["n_embd"] // heads, length + -length % 16)
        self.caches = [torch.zeros(shape, dtype=dtype, device=device) for _ in layers]
        self.tokens = torch.zeros(rows, dtype=torch.long, device=device)
        self.position = torch.zeros(1, dtype=torch.long, device=device)

    def linear(self, name: str, x: Tensor) -> Tensor:
        matrix, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        epsilon = self.config["layer_norm_epsilon"]
        if len(x) > 1:
            # For several rows, cuBLAS is faster than the compiler's kernels.
            if name in self.norms:
                x = functional.layer_norm(x, x.shape[-1:], eps=epsilon)
            return x @ matrix.T + bias
        # With x repeated for each output, the norm and the product compile to one kernel.
        repeated = x[:, None, :].float().expand(-1, len(matrix), -1)
        y = (repeated * matrix).sum(-1)
        if name in self.norms:
            variance = (repeated * repeated).mean(-1) - repeated.mean(-1) ** 2
            y = y * (variance + epsilon).rsqrt()
        return (y + bias).to(x.dtype)

    def attend(self, qkv: Tensor, cache: Tensor) -> Tensor:
        """For one query, this is much faster than `scaled_dot_product_attention`."""
        _, rows, heads, size, length = cache.shape
        parts = qkv.view(rows, 3, heads, size, 1).transpose(0, 1)
        cache[..., self.position] = parts[1:]
        scores = (parts[0].float() * cache[0]).sum(-2) * size**-0.5
        is_unseen = torch.arange(length, device=qkv.device) > self.position
        # With the scores repeated, the softmax and the sum of values compile to one kernel.
        repeated = scores.masked_fill(is_unseen, -torch.inf)[:, :, None, :].expand(-1, -1, size, -1)
        shares = (repeated - repeated.amax(-1, keepdim=True)).exp()
        return ((shares * cache[1]).sum(-1) / shares.sum(-1)).to(qkv.dtype).view(rows, -1)

    def argmax(self, logits: Tensor) -> Tensor:
        """Takes two stages, because the compiler would give a whole row to one block."""
        part = 512
        padded = functional.pad(logits, (0, -logits.shape[1] % part), value=-torch.inf)
        highest, indices = padded.view(len(logits), -1, part).max(-1)
        best = highest.argmax(-1, keepdim=True)
        return (best * part + indices.gather(1, best))[:, 0]

    def step(self) -> Tensor:
        """Replaces the tokens with the likeliest next ones, and returns the logits.

        `realize` makes the compiler store a result, and not compute it again for each use.
        """
        wte, wpe = self.weights["wte.weight"], self.weights["wpe.weight"]
        x = realize(wte[self.tokens] + wpe[self.position])
        for layer, cache in enumerate(self.caches):
            qkv = realize(self.linear(f"h.{layer}.attn.c_attn", x))
            attended = realize(self.attend(qkv, cache))
            x = realize(x + self.linear(f"h.{layer}.attn.c_proj", attended))
            hidden = self.linear(f"h.{layer}.mlp.c_fc", x)
            hidden = realize(functional.gelu(hidden, approximate="tanh"))
            x = realize(x + self.linear(f"h.{layer}.mlp.c_proj", hidden))
        logits = realize(self.linear("head", x))
        self.tokens.copy_(self.argmax(logits))
        self.position.add_(1)
        return logits


@dataclass
class Run:
    rate: float  # Tokens a second, over all rows.
    ids: list[int]  # The first row's prompt and tokens.
    logits: Any  # The logits from which the last of those was chosen.


class Peer:
    """A model whose step has been compiled and captured."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.model = Model(job, "cuda")
        options = {"coordinate_descent_tuning": True, "triton.enable_pdl": True}
        step = torch.compile(self.model.step, fullgraph=True, dynamic=False, options=options)
        for _ in range(2):
            step()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.logits = step()

    def generate(self) -> Run:
        """Continues the prompts. The clock starts at their last token, so the rest is free."""
        model, count = self.model, self.job.tokens
        columns = torch.tensor(self.job.prompts, device="cuda").T
        model.position.zero_()
        for column in columns[:-1]:
            model.tokens.copy_(column)
            self.graph.replay()
        model.tokens.copy_(columns[-1])
        slots = list(torch.empty(count, len(model.tokens), dtype=torch.long, pin_memory=True))
        copied = [torch.cuda.Event(), torch.cuda.Event()]
        tokens = []
        torch.cuda.synchronize()

        start = time.perf_counter()
        for index in range(count + 1):
            if index < count:
                self.graph.replay()
                slots[index].copy_(model.tokens, non_blocking=True)
                copied[index % 2].record()
            if index > 0:
                copied[(index - 1) % 2].synchronize()
                tokens.append(slots[index - 1].tolist())
        rate = count * len(model.tokens) / (time.perf_counter() - start)
        ids = self.job.prompts[0] + [each[0] for each in tokens]
        return Run(rate, ids, self.logits[0].float().cpu().numpy())


# Compiling takes a long time, so each peer has a process of its own, which calls these functions.
peer: Peer


def start(job: Job, gpu_lock: Any) -> None:
    """Compiles this process's peer. It holds `gpu_lock` whenever the tuner times a kernel."""
    benchmark = benchmarker.benchmark

    def benchmark_alone(*arguments: Any, **options: Any) -> Any:
        with gpu_lock:
            return benchmark(*arguments, **options)

    benchmarker.benchmark = benchmark_alone
    global peer
    peer = Peer(job)


def generate() -> Run:
    return peer.generate()
