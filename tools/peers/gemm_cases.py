"""The races of `gemm` against cuBLAS and Triton."""

import random
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import torch
from cases import Case, compiled, random_bf16, rotating
from torch import Tensor
from torch.nn import functional
from triton_gemm import triton_gemm

import heddle

#: Widths that language models have.
WIDTHS = (512, 768, 1024, 1280, 1536, 2048, 2560, 3072, 3584, 4096, 5120, 6144, 7168, 8192, 11008, 12288, 14336)
TRAINING_SIZES = ((8192, 3072, 768), (8192, 2304, 768), (4096, 4096, 4096))

Function = Callable[..., Tensor]


def _case(
    group: str, name: str, tensors: tuple[Tensor, ...], ours: Function, peers: Mapping[str, Function], exact: Function
) -> Case:
    """The first two tensors are a[..., k] and b[n, k]. Every 61st row is checked."""
    a, b = tensors[:2]
    contender = rotating(*tensors)
    rows = [x[::61] if x is a or (x.shape == (len(a), len(b)) and x is not b) else x for x in tensors]
    return Case(
        group,
        " x ".join(map(str, (len(a) if a.dim() == 2 else list(a.shape[:-1]), *b.shape))) + name,
        2 * a.numel() * len(b) / 1e12,
        "TFLOP/s",
        contender(ours),
        {peer: contender(function) for peer, function in peers.items()},
        lambda c: c[::61],
        exact(*(x.double() for x in rows)),
    )


def _product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b.T


def gemm_case(m: int, n: int, k: int, peers: Mapping[str, Function], group: str = "gemm") -> Case:
    return _case(group, "", (random_bf16(m, k), random_bf16(n, k)), heddle.gemm, peers, _product)


def gemm() -> Iterator[Case]:
    for sizes in ((4096, 4096, 4096), (8192, 8192, 8192), (8192, 8192, 512)):
        yield gemm_case(*sizes, {"cuBLAS": _product, "Triton": triton_gemm})


def thin() -> Iterator[Case]:
    """Few tiles and a long k; and matrix-vector products."""
    for sizes in (
        (1024, 1024, 8192),
        (512, 1024, 16384),
        (520, 1536, 4096),
        (200, 12288, 4096),
        (1, 4096, 4096),
        (8, 2048, 8192),
    ):
        yield gemm_case(*sizes, {"cuBLAS": _product}, "thin")


def drawn() -> Iterator[Case]:
    """60 thin and middling shapes that the cost model was not fitted to, with m log-uniform."""
    dice = random.Random(3)
    shapes: set[tuple[int, int, int]] = set()
    while len(shapes) < 60:
        m = int(2 ** dice.uniform(0, 11.5)) if dice.random() < 0.4 else 8 * int(2 ** dice.uniform(2, 8.5))
        n, k = dice.choice(WIDTHS), dice.choice(WIDTHS[2:])
        if m * n * k < 4e10:
            shapes.add((m, n, k))
    for sizes in sorted(shapes):
        yield gemm_case(*sizes, {"cuBLAS": _product}, "drawn")


def _with_bias(group: str, leading: tuple[int, ...], n: int, k: int) -> Case:
    tensors = (random_bf16(*leading, k), random_bf16(n, k), random_bf16(n))
    return _case(group, ", bias", tensors, heddle.gemm, {"F.linear": functional.linear}, functional.linear)


def linear() -> Iterator[Case]:
    """A linear layer whose leading dimensions fold."""
    tensors = (random_bf16(256, 1, 4096), random_bf16(14336, 4096))
    yield _case("linear", "", tensors, heddle.gemm, {"F.linear": functional.linear}, functional.linear)
    yield _with_bias("linear", (8, 512), 4096, 4096)


def training() -> Iterator[Case]:
    """A layer with a bias, with tanh-GELU too, and the two products of its backward pass."""
    for m, n, k in TRAINING_SIZES:
        yield _with_bias("training", (m,), n, k)
        x, weight, dy = random_bf16(m, k), random_bf16(n, k), random_bf16(m, n)
        yield _case(
            "training",
            ", bias and tanh-GELU",
            (x, weight / k**0.5, random_bf16(n)),
            partial(heddle.gemm, activation="gelu_tanh"),
            {"cuBLAS": lambda a, b, bias: torch._addmm_activation(bias, a, b.T, use_gelu=True)},
            lambda *tensors: functional.gelu(functional.linear(*tensors), approximate="tanh"),
        )
        yield _case("training", ", b transposed", (dy, weight.T), heddle.gemm, {"cuBLAS": _product}, _product)
        yield _case("training", ", both transposed", (dy.T, x.T), heddle.gemm, {"cuBLAS": _product}, _product)


def swiglu() -> Iterator[Case]:
    def gate(product: Tensor) -> Tensor:
        gates, others = product.chunk(2, -1)
        return functional.silu(gates) * others

    fused = compiled(gate)
    yield _case(
        "swiglu",
        "",
        (random_bf16(4096, 4096), random_bf16(28672, 4096) / 64),
        partial(heddle.gemm, activation="swiglu"),
        {"cuBLAS + torch.compile": lambda a, b: fused(a @ b.T)},
        lambda a, b: gate(a @ b.T),
    )


def corners() -> Iterator[Case]:
    """Unaligned rows, a residual, scales by row and by column, the other types, and batch invariance."""
    size = 4096
    yield gemm_case(size, size, size - 1, {"cuBLAS": _product}, "corners")
    a, b, residual = (random_bf16(size, size) for _ in range(3))

    def addmm(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        return torch.addmm(c, a, b.T, alpha=0.5)

    yield _case(
        "corners",
        ", residual",
        (a, b, residual),
        lambda a, b, c: heddle.gemm(a, b, residual=c, alpha=0.5),
        {"cuBLAS": addmm},
        addmm,
    )
    of_rows, of_columns = (torch.rand(size, device="cuda") + 0.5 for _ in range(2))
    yield _case(
        "corners",
        ", e5m2 by e4m3, scales by row and column",
        (a.to(torch.float8_e5m2), b.to(torch.float8_e4m3fn)),
        partial(heddle.gemm, row_scale=of_rows, column_scale=of_columns),
        {
            "_scaled_mm": lambda a, b: torch._scaled_mm(
                a, b.T, of_rows[:, None], of_columns[None], out_dtype=torch.bfloat16
            )
        },
        lambda a, b: a @ b.T * of_rows[::61, None] * of_columns,
    )
    integers = ((20 * a).to(torch.int8), (20 * b).to(torch.int8))
    yield _case("corners", ", i8", integers, heddle.gemm, {"cuBLAS": lambda a, b: torch._int_mm(a, b.T)}, _product)
    torch.backends.cuda.matmul.allow_tf32 = True
    floats = (torch.randn(size, size, device="cuda"), torch.randn(size, size, device="cuda"))
    yield _case("corners", ", tf32", floats, partial(heddle.gemm, tf32=True), {"cuBLAS": _product}, _product)
    torch.backends.cuda.matmul.allow_tf32 = False
    yield _case(
        "corners",
        ", batch_invariant",
        (a[:16], b),
        partial(heddle.gemm, batch_invariant=True),
        {"cuBLAS": _product},
        _product,
    )


def control() -> Iterator[Case]:
    """A race of one kernel against itself, whose ratio shows the error of the method."""
    yield gemm_case(4096, 4096, 4096, {"itself": heddle.gemm}, "control")


GROUPS: dict[str, Callable[[], Iterator[Case]]] = {
    group.__name__: group for group in (gemm, linear, swiglu, thin, drawn, training, corners, control)
}
