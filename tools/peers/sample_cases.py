"""The launcher's samples that have a peer in Python. Each reaches PyTorch as a bundle."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from cases import Case, compiled, is_installed, random_bf16
from torch import Tensor
from torch.nn import functional

import heddle


def _sample(name: str, **keys: int) -> Callable[..., Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.bundle")
        words = [f"{key}={value}" for key, value in keys.items()]
        subprocess.run(
            [sys.executable, "-m", "heddle", "bundle", name, *words, "-o", path], check=True, stdout=sys.stderr
        )
        return heddle.load(path)


def _exact_delta_rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    """Of one head, token by token."""
    state = q.new_zeros(q.shape[1], q.shape[1])
    outputs = []
    for token in range(len(q)):
        state = state * g[token].exp()
        state = state + torch.outer(k[token], beta[token] * (v[token] - k[token] @ state))
        outputs.append(q[token] @ state)
    return torch.stack(outputs) / q.shape[1] ** 0.5


def gated_delta_rule() -> Iterator[Case]:
    if not is_installed("fla", "fla-core", "gated_delta_rule"):
        return
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    batch, seq, heads, dim, checked = 2, 8192, 32, 128, 512
    ours = _sample("gated_delta_rule", batch=batch, seq=seq, heads=heads, dim=dim)
    q, k, v = (random_bf16(batch, seq, heads, dim) for _ in range(3))
    g, beta = (random_bf16(batch, seq, heads).float() for _ in range(2))
    inputs = (q, functional.normalize(k, dim=-1), v, functional.logsigmoid(g) / 16, beta.sigmoid())
    yield Case(
        "gated_delta_rule",
        f"{batch} x {seq} x {heads} x {dim}",
        4 * q.nbytes / 1e9,
        "GB/s",
        lambda: ours(*inputs)[0],
        {"fla-core": lambda: chunk_gated_delta_rule(*inputs, output_final_state=True)[0]},
        lambda o: o[-1, :checked, -1],
        _exact_delta_rule(*(x[-1, :checked, -1].double() for x in inputs)),
    )


def moe_route() -> Iterator[Case]:
    tokens, experts, k = 16384, 256, 8
    ours = _sample("moe_route", tokens=tokens, experts=experts, k=k)
    scores = torch.randn(tokens, experts, device="cuda")

    def route(scores: Tensor) -> tuple[Tensor, ...]:
        best, chosen = scores.topk(k)
        flat = chosen.flatten()
        counts = flat.new_zeros(experts).scatter_add(0, flat, torch.ones_like(flat))
        return chosen, best.softmax(-1), counts, counts.cumsum(0), flat.argsort(stable=True)

    peer = compiled(route)
    yield Case(
        "moe_route",
        f"{tokens} tokens, {k} of {experts} experts",
        scores.nbytes / 1e9,
        "GB/s",
        lambda: ours(scores)[1],
        {"torch.compile": lambda: peer(scores)[1]},
        lambda weights: weights,
        route(scores.double())[1],
    )


GROUPS: dict[str, Callable[[], Iterator[Case]]] = {"gated_delta_rule": gated_delta_rule, "moe_route": moe_route}
