"""The GEMMs' forms from Python, against PyTorch on the CPU. Small integers keep the products exact."""

from pathlib import Path
from typing import Any

import pytest
from torch_support import DEVICE, integers, needs_gpu, torch

import heddle

F = torch.nn.functional


def exact(tensor: Any) -> Any:
    return tensor.cpu().double()


def product(a: Any, b: Any) -> Any:
    return exact(a) @ exact(b).T


def test_a_residual_may_be_the_output() -> None:
    a, b, c = integers(2, 9, 64), integers(24, 64), integers(2, 9, 24, dtype=torch.float32)
    expected = 0.5 * product(a, b) - 2 * exact(c)
    heddle.gemm(a, b, residual=c, alpha=0.5, beta=-2, out=c)
    assert torch.equal(exact(c), expected)


@pytest.mark.parametrize(
    ("name", "function"), [("relu", F.relu), ("SiLU", F.silu), ("gelu_tanh", lambda x: F.gelu(x, approximate="tanh"))]
)
def test_scales_come_before_the_bias_and_the_activation(name: str, function: Any) -> None:
    a, b, bias = integers(33, 40), integers(24, 40), integers(24)
    rows, columns = integers(33, dtype=torch.float32) / 4, integers(24, dtype=torch.float32) / 2
    c = heddle.gemm(a, b, bias, row_scale=rows, column_scale=columns, activation=name, out_dtype=torch.float32)
    expected = function(product(a, b) * exact(rows)[:, None] * exact(columns) + exact(bias))
    torch.testing.assert_close(exact(c), expected, rtol=1e-5, atol=1e-5)


def test_types_come_from_the_tensors() -> None:
    a, b = integers(20, 48), integers(16, 48)
    sums = heddle.gemm(a.to(torch.int8), b.to(torch.int8))
    assert sums.dtype == torch.int32
    mixed = heddle.gemm(a.to(torch.float8_e5m2), b.to(torch.float8_e4m3fn))
    for c in (sums, mixed, heddle.gemm(a.float(), b.float(), tf32=True)):
        assert torch.equal(exact(c), product(a, b))
    with pytest.raises(heddle.Error, match="tf32"):
        heddle.gemm(a.float(), b.float())


def test_grouped_gemm_gathers_its_rows() -> None:
    counts = [3, 0, 70, 1]
    a, b = integers(20, 64), integers(4, 24, 64)
    rows = torch.randint(20, (sum(counts),), dtype=torch.int32, device=DEVICE)
    c = heddle.grouped_gemm(a, b, torch.tensor(counts, dtype=torch.int32, device=DEVICE), rows=rows)
    expected = torch.cat([product(part, weight) for part, weight in zip(a[rows].split(counts), b, strict=True)])
    assert torch.equal(exact(c), expected)


def test_int4_gemm_takes_plain_and_repacked_weights() -> None:
    nibbles, zeros = (torch.randint(16, (40, width), dtype=torch.uint8, device=DEVICE) for width in (128, 2))
    a, scales = integers(5, 128), integers(40, 2) / 2
    weights = (exact(nibbles).view(40, 2, 64) - exact(zeros)[..., None]) * exact(scales)[..., None]
    plain = (nibbles[:, ::2] | nibbles[:, 1::2] << 4, scales, zeros)
    for tensors in (plain, heddle.int4_repack(*plain)):
        assert torch.equal(heddle.int4_gemm(a, *tensors, group=64).cpu(), product(a, weights.flatten(1)).bfloat16())


@needs_gpu
def test_a_call_that_tunes_gives_its_result_once(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HEDDLE_CACHE_DIR", str(tmp_path))
    a, b, c = integers(24, 64), integers(40, 64), integers(24, 40, dtype=torch.float32)
    expected = product(a, b) + exact(c)
    with heddle.tuning():
        heddle.gemm(a, b, residual=c, out=c)
    assert torch.equal(exact(c), expected)
    assert len(list(tmp_path.glob("*.heddle"))) > 5
