"""The races of attention's forward and backward passes."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path

import torch
from cases import Case, compiled, random_bf16
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel

import heddle

CUDNN = {"cuDNN": SDPBackend.CUDNN_ATTENTION}
FLASH = {"FlashAttention-2": SDPBackend.FLASH_ATTENTION}
VARIANTS = Path(__file__).parents[2] / "samples/11_attention_variant.cpp"
WINDOW = 1024


def sdpa(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, **options: object) -> Tensor:
    """PyTorch's attention, on tensors that have their heads after their rows."""
    with sdpa_kernel(backend):
        by_head = (x.transpose(1, 2) for x in (q, k, v))
        return functional.scaled_dot_product_attention(
            *by_head, enable_gqa=q.shape[2] != k.shape[2], **options
        ).transpose(1, 2)


def those_that_run(peers: dict[str, Callable[[], Tensor]]) -> dict[str, Callable[[], Tensor]]:
    """Says which do not."""
    running = {}
    for name, peer in peers.items():
        try:
            peer()
            running[name] = peer
        except RuntimeError as error:
            print(f"{name} is left out of a case: {str(error).splitlines()[0]}", file=sys.stderr)
    return running


def exact_head(
    q: Tensor, k: Tensor, v: Tensor, *, window: int = 0, change: Callable[[Tensor], Tensor] = torch.clone
) -> Tensor:
    """One head in f64. With a window, it is causal."""
    scores = change(q.double() @ k.double().T / q.shape[1] ** 0.5)
    if window:
        distance = torch.arange(len(k) - len(q), len(k), device="cuda")[:, None] - torch.arange(len(k), device="cuda")
        scores = scores.masked_fill((distance < 0) | (distance >= window), -torch.inf)
    return scores.softmax(-1) @ v.double()


def last_head(x: Tensor) -> Tensor:
    return x[-1, :, -1]


def _tensors(seq: int, dim: int, value_dim: int = 0) -> list[Tensor]:
    """16k tokens, and a width of about 2048."""
    return [random_bf16(16384 // seq, seq, 2048 // dim, width) for width in (dim, dim, value_dim or dim)]


def _teraflops(q: Tensor, v: Tensor, keys_seen: float) -> float:
    return float(2 * q[..., 0].numel() * (q.shape[-1] + v.shape[-1]) * keys_seen / 1e12)


def _name(seq: int, dim: int, causal: bool) -> str:
    return f"dim {dim}, seq {seq}" + (", causal" if causal else "")


def attention_case(seq: int, dim: int, causal: bool, backends: dict[str, SDPBackend], value_dim: int = 0) -> Case:
    q, k, v = _tensors(seq, dim, value_dim)
    return Case(
        "attention",
        _name(seq, dim, causal) + (f", values of {value_dim}" if value_dim else ""),
        _teraflops(q, v, seq / 2 if causal else seq),
        "TFLOP/s",
        lambda: heddle.attention(q, k, v, causal=causal),
        those_that_run({name: partial(sdpa, each, q, k, v, is_causal=causal) for name, each in backends.items()}),
        last_head,
        exact_head(*map(last_head, (q, k, v)), window=seq if causal else 0),
    )


def attention() -> Iterator[Case]:
    for seq, dim in ((1024, 128), (4096, 128), (16384, 128), (4096, 64)):
        for causal in (False, True):
            yield attention_case(seq, dim, causal, CUDNN)


def widths() -> Iterator[Case]:
    for dim in (96, 256):
        for causal in (False, True):
            yield attention_case(4096, dim, causal, CUDNN | FLASH)
    yield attention_case(4096, 192, True, CUDNN, value_dim=128)


def _ragged(lengths: list[int], causal: bool) -> Case:
    q, k, v = (random_bf16(sum(lengths), 16, 128) for _ in range(3))
    offsets = torch.tensor([0, *accumulate(lengths)], device="cuda", dtype=torch.int32)
    sizes = (offsets, offsets, max(lengths), max(lengths))
    last = slice(-lengths[-1], None)
    return Case(
        "ragged",
        f"{len(lengths)} sequences of {min(lengths)} to {max(lengths)}" + (", causal" if causal else ""),
        _teraflops(q, v, sum(length**2 for length in lengths) / sum(lengths) / (2 if causal else 1)),
        "TFLOP/s",
        lambda: heddle.attention(q, k, v, cu_seqlens_q=offsets, cu_seqlens_k=offsets, causal=causal),
        # No graph can capture PyTorch's ragged call to cuDNN, and outside one it takes tens of milliseconds.
        {"FlashAttention-2": lambda: torch.ops.aten._flash_attention_forward(q, k, v, *sizes, 0, causal, False)[0]},
        lambda o: o[last, -1],
        exact_head(q[last, -1], k[last, -1], v[last, -1], window=lengths[-1] if causal else 0),
    )


def ragged() -> Iterator[Case]:
    """16k tokens, cut at random places."""
    for count, causal in ((8, False), (8, True), (64, True)):
        cuts = torch.randperm(16383, generator=torch.Generator().manual_seed(count))[: count - 1] + 1
        yield _ragged(torch.tensor([0, *sorted(cuts.tolist()), 16384]).diff().tolist(), causal)


def _flex(q: Tensor, k: Tensor, v: Tensor, mask: Callable[..., Tensor], **options: object) -> Callable[[], Tensor]:
    """Its block mask is made ahead of time."""
    blocks = flex_attention.create_block_mask(mask, None, None, q.shape[1], k.shape[1])
    flex = compiled(partial(flex_attention.flex_attention, **options))
    by_head = [x.transpose(1, 2) for x in (q, k, v)]
    return lambda: flex(*by_head, block_mask=blocks).transpose(1, 2)


def variants() -> Iterator[Case]:
    seq = 4096
    q, k, v = _tensors(seq, 128)
    heads = [last_head(x) for x in (q, k, v)]

    def case(
        name: str, keys_seen: float, ours: Callable[[], Tensor], peers: dict[str, Callable[[], Tensor]], exact: Tensor
    ) -> Case:
        return Case("variants", name, _teraflops(q, v, keys_seen), "TFLOP/s", ours, peers, last_head, exact)

    local = {"flex_attention": _flex(q, k, v, lambda _b, _h, i, j: (i >= j) & (i - j < WINDOW))}
    own = heddle.build(VARIANTS)
    distance = torch.arange(seq, device="cuda")[:, None] - torch.arange(seq, device="cuda")
    mask = ((distance >= 0) & (distance < WINDOW))[None, None]
    for name, ours in (
        ("built in", partial(heddle.attention, q, k, v, causal=True, window=WINDOW)),
        ("as a callable", partial(own.local_attention, q, k, v)),
        ("as a mask tensor", partial(heddle.attention, q, k, v, mask=mask)),
    ):
        yield case(f"a window, {name}", WINDOW * (1 - WINDOW / seq / 2), ours, local, exact_head(*heads, window=WINDOW))

    capped = _flex(q, k, v, lambda _b, _h, i, j: i >= j, score_mod=lambda score, *_: 50 * torch.tanh(score / 50))
    yield case(
        "a soft cap, causal",
        seq / 2,
        partial(heddle.attention, q, k, v, causal=True, softcap=50),
        {"flex_attention": capped},
        exact_head(*heads, window=seq, change=lambda scores: 50 * torch.tanh(scores / 50)),
    )
    bias = random_bf16(1, 16, seq, seq)
    yield case(
        "a bias",
        seq,
        partial(heddle.attention, q, k, v, bias=bias),
        {"cuDNN": partial(sdpa, SDPBackend.CUDNN_ATTENTION, q, k, v, attn_mask=bias)},
        exact_head(*heads, change=lambda scores: scores + bias[0, -1]),
    )


def backward_case(
    seq: int, dim: int, causal: bool, backends: dict[str, SDPBackend], deterministic: bool = False
) -> Case:
    """It gives dq, dk and dv; the sample is of all three."""
    q, k, v = _tensors(seq, dim)
    do = torch.randn_like(q)
    o, lse = heddle.attention(q, k, v, causal=causal, lse=True)

    def pytorch(backend: SDPBackend) -> Callable[[], Tensor]:
        leaves = [x.transpose(1, 2).requires_grad_() for x in (q, k, v)]
        with sdpa_kernel(backend):
            output = functional.scaled_dot_product_attention(*leaves, is_causal=causal)

        # The node itself runs on the caller's stream, and so in a graph.
        def gradients() -> list[Tensor]:
            with torch.no_grad():
                return [x.transpose(1, 2) for x in output.grad_fn(do.transpose(1, 2))[:3]]

        return gradients

    heads = [last_head(x).double().requires_grad_() for x in (q, k, v)]
    exact = torch.autograd.grad(exact_head(*heads, window=seq if causal else 0), heads, last_head(do).double())
    return Case(
        "backward",
        _name(seq, dim, causal) + (", deterministic" if deterministic else ""),
        2.5 * _teraflops(q, v, seq / 2 if causal else seq),
        "TFLOP/s",
        partial(heddle.attention_backward, q, k, v, o, lse, do, causal=causal, deterministic=deterministic),
        {name: pytorch(backend) for name, backend in backends.items()},
        lambda gradients: torch.stack([last_head(x) for x in gradients]),
        torch.stack(exact),
    )


def backward() -> Iterator[Case]:
    for seq, dim, causal in ((4096, 128, False), (4096, 128, True), (16384, 128, True), (4096, 64, True)):
        yield backward_case(seq, dim, causal, CUDNN)
    yield backward_case(4096, 128, True, CUDNN, deterministic=True)
    yield backward_case(4096, 256, True, FLASH)


GROUPS: dict[str, Callable[[], Iterator[Case]]] = {
    each.__name__: each for each in (attention, widths, ragged, variants, backward)
}
