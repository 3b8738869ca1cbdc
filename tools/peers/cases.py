"""What a race consists of, and the races of the row kernels. No case's tensors stay in L2."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from itertools import cycle

import torch
from torch import Tensor
from torch.nn import functional

import heddle


@dataclass
class Ceiling:
    """A kernel that shows what the memory can do."""

    name: str
    run: Callable[[], Tensor]
    gigabytes: float
    #: For a case with no peer: gives PyTorch's result, whose error is the one to match.
    result: Callable[[], Tensor] | None = None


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
    ceiling: Ceiling | None = None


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


@cache
def copy_ceiling() -> Ceiling:
    """An elementwise kernel, which reads and writes."""
    x, y = random_bf16(2, 2**28)
    return Ceiling("the copy ceiling", partial(torch.neg, x, out=y), 2 * x.nbytes / 1e9)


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
        copy_ceiling(),
    )


def rows() -> Iterator[Case]:
    """2^28 elements of bf16."""
    for name in ("softmax", "rmsnorm", "cross_entropy"):
        for cols in (1024, 4096, 32768, 131072, 50257, 262208, 1048576):
            yield _rows(name, cols)


GROUPS: dict[str, Callable[[], Iterator[Case]]] = {"rows": rows}
