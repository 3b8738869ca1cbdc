"""The forms that Ampere runs, on cp.async and mma.sync, beside peers on the same instructions. Any later GPU can time
them, as PTX."""

import os
from collections.abc import Callable, Iterator

import torch
import triton
import triton.language as tl
from attention_cases import FLASH, attention_case, backward_case
from cases import Case
from gemm_cases import gemm_case

BAND = tl.constexpr(8)
CONFIGS = [
    triton.Config({"tile_m": m, "tile_n": n, "tile_k": k}, num_warps=warps, num_stages=stages)
    for m, n, k, warps, stages in (
        (128, 256, 64, 8, 3),
        (256, 128, 64, 8, 3),
        (128, 128, 64, 4, 3),
        (128, 128, 32, 4, 4),
    )
]


def _product(  # type: ignore[no-untyped-def]  # Triton reads a kernel's annotations as its own types.
    a, b, c, m, n, k, tile_m: tl.constexpr, tile_n: tl.constexpr, tile_k: tl.constexpr
):
    per_band = BAND * (n // tile_n)
    top, place = tl.program_id(0) // per_band * BAND, tl.program_id(0) % per_band
    rows = (top + place % BAND) * tile_m + tl.arange(0, tile_m)[:, None]
    columns = place // BAND * tile_n + tl.arange(0, tile_n)[None, :]
    depth = tl.arange(0, tile_k)
    left, right = a + rows * k + depth[None, :], b + columns * k + depth[:, None]
    total = tl.zeros((tile_m, tile_n), tl.float32)
    for _ in range(k // tile_k):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left, right = left + tile_k, right + tile_k
    tl.store(c + rows * n + columns, total.to(tl.bfloat16))


def use_ampere_instructions() -> None:
    """Call it before Heddle opens a device, and before Triton compiles."""
    os.environ.update(HEDDLE_ARCH="sm_80", DISABLE_MMA_V3="1")


def gemm() -> Iterator[Case]:
    """Triton's kernel is autotuned, and has no masks, since its tiles divide these sizes."""
    kernel = triton.autotune(CONFIGS, key=["m", "n", "k"])(triton.jit(_product))

    def triton_gemm(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        c = a.new_empty(len(a), len(b))
        kernel[lambda config: (c.numel() // (config["tile_m"] * config["tile_n"]),)](a, b, c, *c.shape, a.shape[1])
        return c

    for size in (4096, 8192):
        yield gemm_case(size, size, size, {"Triton": triton_gemm})


def attention() -> Iterator[Case]:
    for seq, dim in ((1024, 128), (4096, 128), (4096, 64)):
        for causal in (False, True):
            yield attention_case(seq, dim, causal, FLASH)
    for dim in (64, 128):
        yield backward_case(4096, dim, True, FLASH)


GROUPS: dict[str, Callable[[], Iterator[Case]]] = {"gemm": gemm, "attention": attention}
