"""The races of a model's small operations: fused norms, the row kernels' gradients, RoPE and sampling."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from cases import Case, compiled, copy_ceiling, random_bf16
from torch import Tensor
from torch.nn import functional

import heddle

Formula = Callable[..., tuple[Tensor, ...]]
CHECKED_ROWS = slice(None, None, 17)


def _case(
    group: str, name: str, ours: Callable[..., Tensor | tuple[Tensor, ...]], formula: Formula, *inputs: Tensor
) -> Case:
    """Only the first result is checked. Each of its rows must follow from those rows of the inputs that are as long."""

    def results() -> tuple[Tensor, ...]:
        made = ours(*inputs)
        return made if isinstance(made, tuple) else (made,)

    peer = compiled(formula)
    some = [each[CHECKED_ROWS] if len(each) == len(inputs[0]) else each for each in inputs]
    return Case(
        group,
        name,
        sum(each.nbytes for each in (*inputs, *results())) / 1e9,
        "GB/s",
        lambda: results()[0],
        {"torch.compile": lambda: peer(*inputs)[0]},
        lambda y: y[CHECKED_ROWS],
        formula(*(each.double() if each.is_floating_point() else each for each in some))[0],
        copy_ceiling(),
    )


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _rmsnorm(x: Tensor, w: Tensor) -> Tensor:
    return functional.rms_norm(x, w.shape, w, 1e-6)


def _layer_norm(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, w.shape, w, bias)


def _add_rmsnorm_to_fp8(x: Tensor, w: Tensor, residual: Tensor, block: int) -> tuple[Tensor, ...]:
    y = _rmsnorm(_widened(x + residual), _widened(w)).unflatten(-1, (-1, block))
    scales = y.abs().amax(-1, keepdim=True) / 448
    quotients = (y / scales).flatten(-2)
    return quotients if x.dtype == torch.float64 else quotients.to(torch.float8_e4m3fn), x + residual, scales


def norms() -> Iterator[Case]:
    """2^28 elements of bf16, as in the next."""
    for cols in (4096, 32768):
        x, residual = random_bf16(2, 2**28 // cols, cols)
        w, bias = random_bf16(2, cols)
        yield _case("layer_norm", f"{cols} columns", heddle.layer_norm, lambda *all: (_layer_norm(*all),), x, w, bias)
        yield _case(
            "rmsnorm, residual",
            f"{cols} columns",
            heddle.rmsnorm,
            lambda x, w, residual: (_rmsnorm(x + residual, w), x + residual),
            *(x, w, residual),
        )
        yield _case(
            "layer_norm, residual",
            f"{cols} columns",
            heddle.layer_norm,
            lambda x, w, bias, residual: (_layer_norm(x + residual, w, bias), x + residual),
            *(x, w, bias, residual),
        )
        for scales, block in (("row", cols), ("block", 128)):
            yield _case(
                f"rmsnorm, residual, FP8 by {scales}",
                f"{cols} columns",
                partial(heddle.rmsnorm, scales=scales),
                partial(_add_rmsnorm_to_fp8, block=block),
                *(x, w, residual),
            )


def _gradients(function: Callable[..., Tensor], *inputs: Tensor, incoming: Tensor) -> tuple[Tensor, ...]:
    result: tuple[Tensor, ...] = torch.func.vjp(function, *inputs)[1](incoming)
    return result


def gradients() -> Iterator[Case]:
    for cols in (4096, 32768):
        x, dy = random_bf16(2, 2**28 // cols, cols)
        w, labels = random_bf16(cols), torch.randint(cols, (len(x),), device="cuda")
        name = f"{cols} columns"
        yield _case(
            "rmsnorm_backward",
            name,
            heddle.rmsnorm_backward,
            lambda x, w, dy: _gradients(_rmsnorm, x, w, incoming=dy),
            *(x, w, dy),
        )
        yield _case(
            "layer_norm_backward",
            name,
            partial(heddle.layer_norm_backward, bias="bf16"),
            lambda x, w, dy: _gradients(_layer_norm, x, w, torch.zeros_like(w), incoming=dy),
            *(x, w, dy),
        )
        yield _case(
            "softmax_backward",
            name,
            heddle.softmax_backward,
            lambda y, dy: (y * (dy - (y * dy).sum(-1, keepdim=True)),),
            *(x.softmax(-1), dy),
        )
        yield _case(
            "cross_entropy_backward",
            name,
            heddle.cross_entropy_backward,
            lambda x, labels, dloss: _gradients(
                lambda x: functional.cross_entropy(_widened(x), labels, reduction="none"), x, incoming=dloss
            ),
            *(x, labels, dy[:, 0].float()),
        )


def _rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, positions: Tensor) -> tuple[Tensor, ...]:
    cos, sin = cos[positions, None], sin[positions, None]
    halves = [x.chunk(2, -1) for x in (q, k)]
    return tuple(torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(q.dtype) for a, b in halves)


def rope() -> Iterator[Case]:
    tokens, length = 32768, 4096
    for dim in (64, 128):
        angles = random_bf16(length, dim // 2).float()
        q, k = random_bf16(tokens, 32, dim), random_bf16(tokens, 8, dim)
        positions = torch.arange(tokens, device="cuda") % length
        yield _case("rope", f"32 and 8 heads of {dim}", heddle.rope, _rope, q, k, angles.cos(), angles.sin(), positions)


def _nucleus(logits: Tensor, temperature: float, top_k: int, top_p: float) -> tuple[Tensor, Tensor]:
    """The tokens in sorted order, and their probabilities, which are 0 for those left out."""
    scores, tokens = (_widened(logits) / temperature).sort(descending=True)
    if top_k:
        scores = scores.masked_fill(scores < scores[:, top_k - 1, None], -torch.inf)
    probabilities = scores.softmax(-1)
    return tokens, probabilities.masked_fill(probabilities.cumsum(-1) - probabilities >= top_p, 0)


def _sample(batch: int, cols: int, top_k: int) -> Case:
    """The check is that every token is one that may be drawn."""
    logits, temperature, top_p = random_bf16(batch, cols) * 3, 0.8, 0.9
    state = torch.randint(2**62, (batch, 2), device="cuda")

    def by_sorting() -> Tensor:
        tokens, probabilities = _nucleus(logits, temperature, top_k, top_p)
        drawn = (probabilities / torch.empty_like(probabilities).exponential_()).argmax(-1, keepdim=True)
        return tokens.gather(1, drawn)[:, 0]

    tokens, probabilities = _nucleus(logits.double(), temperature, top_k, top_p)
    least = logits.gather(1, tokens).masked_fill(probabilities == 0, torch.inf).amin(-1)
    return Case(
        "sample",
        f"{batch} x {cols}, top-p{f' and top-{top_k}' if top_k else ''}",
        batch / 1e3,
        "tokens/ms",
        lambda: heddle.sample(logits, state, temperature=temperature, top_k=top_k, top_p=top_p),
        {"PyTorch's sort": by_sorting},
        lambda drawn: logits.gather(1, drawn[:, None])[:, 0] >= least,
        torch.ones(batch, device="cuda", dtype=torch.float64),
    )


def sample() -> Iterator[Case]:
    for batch in (1, 64):
        for cols, top_k in ((128256, 50), (128256, 0), (262144, 50)):
            yield _sample(batch, cols, top_k)


GROUPS: dict[str, Callable[[], Iterator[Case]]] = {
    "norms": norms,
    "gradients": gradients,
    "rope": rope,
    "sample": sample,
}
