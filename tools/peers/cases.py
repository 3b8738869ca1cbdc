"""What a race consists of, and the races of attention and the row kernels. No case's tensors stay in L2."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import cycle

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import heddle


@dataclass
class Case:
    group: str
    name: str
    #: TFLOP or GB in one run.
    work: float
    unit: str
    ours: Callable[[], Tensor]
    peers: dict[str, Callable[[], Tensor]]
    #: The part of a result that is checked, and that part in f64.
    sample: Callable[[Tensor], Tensor]
    exact: Tensor


def random_bf16(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def is_installed(module: str, package: str, group: str) -> bool:
    """Says so if not."""
    if not find_spec(module):
        print(f"{group} is left out: its peer, {package}, is not installed", file=sys.stderr)
    return find_spec(module) is not None


def rotating(*tensors: Tensor) -> Callable[[Callable[..., Tensor]], Callable[[], Tensor]]:
    """Makes contenders of functions of these tensors. Each call takes the next of enough copies to outlast L2."""
    count = min(64, -(-(192 << 20) // sum(tensor.nbytes for tensor in tensors)))
    copies = [tensors, *(tuple(tensor.clone() for tensor in tensors) for _ in range(count - 1))]

    def contender(function: Callable[..., Tensor]) -> Callable[[], Tensor]:
        turns = cycle(copies)
        return lambda: function(*next(turns))

    return contender


def compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    torch.compiler.reset()
    result: Callable[..., Tensor] = torch.compile(function, dynamic=False)
    return result


def attention_case(seq: int, dim: int, causal: bool, peer: str, backend: SDPBackend) -> Case:
    batch, heads = 16384 // seq, 2048 // dim
    q, k, v = (random_bf16(batch, seq, heads, dim) for _ in range(3))

    def pytorch() -> Tensor:
        with sdpa_kernel(backend):
            by_head = (x.transpose(1, 2) for x in (q, k, v))
            return functional.scaled_dot_product_attention(*by_head, is_causal=causal).transpose(1, 2)

    scores = q[-1, :, -1].double() @ k[-1, :, -1].double().T / dim**0.5
    if causal:
        scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    return Case(
        "attention",
        f"dim {dim}, seq {seq}" + (", causal" if causal else ""),
        4 * batch * heads * seq * seq * dim / (2 if causal else 1) / 1e12,
        "TFLOP/s",
        lambda: heddle.attention(q, k, v, causal=causal),
        {peer: pytorch},
        lambda o: o[-1, :, -1],
        scores.softmax(-1) @ v[-1, :, -1].double(),
    )


def attention() -> Iterator[Case]:
    """16k tokens and a width of 2048."""
    for seq, dim in ((1024, 128), (4096, 128), (16384, 128), (4096, 64)):
        for causal in (False, True):
            yield attention_case(seq, dim, causal, "cuDNN", SDPBackend.CUDNN_ATTENTION)


def _rows(name: str, cols: int) -> Case:
    x, w = random_bf16(2**28 // cols, cols), random_bf16(cols)
    labels = torch.randint(cols, (len(x),), device="cuda")
    formulas: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
        "softmax": lambda x, _w, _labels: x.softmax(-1),
        "rmsnorm": lambda x, w, _labels: functional.rms_norm(x, (cols,), w, 1e-6),
        "cross_entropy": lambda x, _w, labels: functional.cross_entropy(
            x.to(torch.promote_types(x.dtype, torch.float32)), labels, reduction="none"
        ),
    }
    inputs = {"softmax": (x,), "rmsnorm": (x, w), "cross_entropy": (x, labels)}[name]
    peer = compiled(formulas[name])
    return Case(
        name,
        f"{cols} columns",
        x.nbytes * (1 if name == "cross_entropy" else 2) / 1e9,
        "GB/s",
        lambda: getattr(heddle, name)(*inputs),
        {"torch.compile": lambda: peer(x, w, labels)},
        lambda y: y[::17],
        formulas[name](x[::17].double(), w.double(), labels[::17]),
    )


def rows() -> Iterator[Case]:
    """2^28 elements of bf16."""
    for name in ("softmax", "rmsnorm", "cross_entropy"):
        for cols in (1024, 4096, 32768, 131072, 50257, 262208, 1048576):
            yield _rows(name, cols)


GROUPS: dict[str, Callable[[], Iterator[Case]]] = {"attention": attention, "rows": rows}
