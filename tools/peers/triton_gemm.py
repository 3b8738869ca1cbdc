"""A persistent GEMM with TMA in Triton, with the tile that is usual for large problems on Hopper."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

TILE_M, TILE_N, TILE_K, BAND = (tl.constexpr(size) for size in (128, 256, 64, 8))


# Triton reads a kernel's annotations as its own types, so the kernel has none.
@triton.jit
def _kernel(a, b, c, down, across, steps):  # type: ignore[no-untyped-def]
    for number in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=True):
        top = number // (BAND * across) * BAND
        height = tl.minimum(BAND, down - top)
        place = number % (BAND * across)
        row, column = (top + place % height) * TILE_M, place // height * TILE_N
        total = tl.zeros((TILE_M, TILE_N), tl.float32)
        for step in range(steps):
            total = tl.dot(a.load([row, step * TILE_K]), b.load([column, step * TILE_K]).T, total)
        c.store([row, column], total.to(tl.bfloat16))


def triton_gemm(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """a[m, k] * b[n, k]^T in bf16."""
    c = a.new_empty(len(a), len(b))
    m, n, k = TILE_M.value, TILE_N.value, TILE_K.value
    maps = [TensorDescriptor.from_tensor(x, box) for x, box in ((a, [m, k]), (b, [n, k]), (c, [m, n]))]
    down, across = triton.cdiv(len(a), m), triton.cdiv(len(b), n)
    blocks = min(down * across, torch.cuda.get_device_properties(a.device).multi_processor_count)
    _kernel[(blocks,)](*maps, down, across, triton.cdiv(a.shape[1], k), num_warps=8, num_stages=3)
    return c
