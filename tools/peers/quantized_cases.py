"""The races of block-scaled fp8, of `grouped_gemm` and of `int4_gemm`."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from cases import Case, compiled, is_installed, random_bf16
from torch import Tensor
from torch.nn import functional

import heddle

BLOCK = 128


def _block_scaled(*shape: int, rows: int) -> tuple[Tensor, Tensor]:
    """Random e4m3, and a scale for each block of `rows` by 128."""
    scales = torch.rand(*shape[:-2], shape[-2] // rows, shape[-1] // BLOCK, device="cuda") + 0.5
    return random_bf16(*shape).to(torch.float8_e4m3fn), scales


def _scaled(numbers: Tensor, scales: Tensor) -> Tensor:
    return numbers.double() * scales.repeat_interleave(len(numbers) // len(scales), 0).repeat_interleave(BLOCK, 1)


def _block_scaled_cases(groups: int, m: int, n: int, k: int) -> Iterator[Case]:
    """With 0 groups, the dense product. DeepGEMM always gets a's scales by column, which is its fastest."""
    import deep_gemm

    a, by_row = _block_scaled(max(groups, 1) * m, k, rows=1)
    b, b_scale = _block_scaled(*([groups] if groups else []), n, k, rows=BLOCK)
    by_column = by_row.T.contiguous().T
    sizes = torch.full((groups,), m, device="cuda", dtype=torch.int32)
    group_of_row = torch.arange(len(a), device="cuda", dtype=torch.int32) // m
    d = torch.empty(len(a), n, device="cuda", dtype=torch.bfloat16)

    def peer() -> Tensor:
        if groups:
            deep_gemm.m_grouped_fp8_gemm_nt_contiguous((a, by_column), (b, b_scale), d, group_of_row)
        else:
            deep_gemm.fp8_gemm_nt((a, by_column), (b, b_scale), d, compiled_dims="nk")
        return d

    ours = partial(heddle.grouped_gemm, a, b, sizes) if groups else partial(heddle.gemm, a, b)
    last = (b[-1], b_scale[-1]) if groups else (b, b_scale)
    exact = _scaled(a[-m::61], by_row[-m::61]) @ _scaled(*last).T
    for name, a_scale in (("row", by_row), ("column", by_column)):
        yield Case(
            "block_scaled",
            (f"{groups} groups of " if groups else "") + f"{m} x {n} x {k}, scales by {name}",
            2 * len(a) * n * k / 1e12,
            "TFLOP/s",
            partial(ours, a_scale=a_scale, b_scale=b_scale),
            {"DeepGEMM": peer},
            lambda c: c[-m::61],
            exact,
        )


def block_scaled() -> Iterator[Case]:
    if is_installed("deep_gemm", "sgl-deep-gemm", "block_scaled"):
        for sizes in ((0, 4096, 7168, 16384), (0, 4096, 4096, 7168), (0, 128, 7168, 16384), (8, 2048, 4096, 7168)):
            yield from _block_scaled_cases(*sizes)


def _drawn_sizes(groups: int, rows: int, spread: float) -> Tensor:
    """Each row picks a group, whose popularity is log-normal."""
    dice = torch.Generator().manual_seed(groups)
    popularity = (spread * torch.randn(groups, generator=dice)).exp()
    return torch.multinomial(popularity, rows, replacement=True, generator=dice).bincount(minlength=groups)


def _grouped(name: str, counts: Tensor, is_expert_layer: bool = False) -> Case:
    n, k, m = 2048, 4096, int(counts.sum())
    sizes = counts.to("cuda", torch.int32)
    ends = sizes.cumsum(0, dtype=torch.int32)
    a, b = random_bf16(m // 8 if is_expert_layer else m, k), random_bf16(len(sizes), n, k) / k**0.5
    rows = torch.randint(len(a), (m,), device="cuda", dtype=torch.int32)
    largest = int(counts.argmax())
    checked = slice(int(ends[largest] - sizes[largest]), int(ends[largest]))

    def gate(product: Tensor) -> Tensor:
        return functional.silu(product[:, : n // 2]) * product[:, n // 2 :]

    def product(left: Tensor) -> Tensor:
        return torch._grouped_mm(left, b.transpose(1, 2), offs=ends)

    if is_expert_layer:
        gather, fused = compiled(lambda a, rows: a[rows]), torch.compile(gate, dynamic=False)
        ours = partial(heddle.grouped_gemm, a, b, sizes, rows=rows, activation="swiglu")
        peers = {"_grouped_mm + torch.compile": lambda: fused(product(gather(a, rows)))}
        exact = gate(a[rows[checked]].double() @ b[largest].double().T)
    else:
        ours = partial(heddle.grouped_gemm, a, b, sizes)
        peers = {"_grouped_mm": lambda: product(a)}
        exact = a[checked].double() @ b[largest].double().T
    return Case(
        "grouped", f"{name}, {m} x {n} x {k}", 2 * m * n * k / 1e12, "TFLOP/s", ours, peers, lambda c: c[checked], exact
    )


def grouped() -> Iterator[Case]:
    yield _grouped("8 even groups", torch.full((8,), 2048))
    yield _grouped("128 uneven groups", _drawn_sizes(128, 16384, 0.7))
    yield _grouped("128 groups of about 4 rows", _drawn_sizes(128, 512, 0))
    yield _grouped("32 uneven groups, gathered rows and SwiGLU", _drawn_sizes(32, 16384, 0.7), is_expert_layer=True)


def _four_bit_cases(kind: str, sizes: tuple[int, ...]) -> Iterator[Case]:
    from humming.layer import HummingLayer

    n, k, group = 28672, 8192, 32 if kind == "MXFP4" else 128
    w = torch.randint(256, (n, k // 2), device="cuda", dtype=torch.uint8)
    nibbles = torch.stack((w[::61] & 15, w[::61] >> 4), -1).flatten(1).long()
    if kind == "MXFP4":
        scales = torch.randint(118, 124, (n, k // group), device="cuda", dtype=torch.uint8)
        magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device="cuda")
        weights = torch.cat((magnitudes, -magnitudes))[nibbles] * (scales[::61] - 127.0).exp2().repeat_interleave(
            group, 1
        )
        config = {"dtype": "float4e2m1", "group_size": group, "scale_dtype": "float8e8m0"}
        theirs = {"weight": w.view(torch.int32), "weight_scale": scales.view(torch.float8_e8m0fnu)}
    else:
        scales = (torch.rand(n, k // group, device="cuda") / 50 + 0.01).bfloat16()
        weights = ((nibbles ^ 8) - 8) * scales[::61].double().repeat_interleave(group, 1)
        config = {"dtype": "uint4", "group_size": group}
        theirs = {"weight": (w ^ 0x88).view(torch.int32), "weight_scale": scales}
    layer = HummingLayer(shape_n=n, shape_k=k, weight_config=config, torch_dtype=torch.bfloat16).cuda()
    layer.load_from_tensors(theirs)
    layer.transform()
    repacked = heddle.int4_repack(w, scales)
    for m in sizes:
        a = random_bf16(m, k)
        yield Case(
            "four_bit",
            f"{kind}, {m} x {n} x {k}",
            2 * m * n * k / 1e12,
            "TFLOP/s",
            partial(heddle.int4_gemm, a, *repacked),
            {"Humming": partial(layer, a)},
            lambda c: c[:, ::61],
            a.double() @ weights.double().T,
        )


def four_bit() -> Iterator[Case]:
    if is_installed("humming", "humming-kernels", "four_bit"):
        yield from _four_bit_cases("int4", (1, 16, 128, 2048))
        yield from _four_bit_cases("MXFP4", (16, 2048))


GROUPS: dict[str, Callable[[], Iterator[Case]]] = {group.__name__: group for group in (block_scaled, grouped, four_bit)}
