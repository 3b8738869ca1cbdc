"""The model's small operations and their gradients, against PyTorch's in f64."""

import os
import subprocess
import sys
from typing import Any

import pytest
from torch_support import DEVICE, torch

import heddle

F = torch.nn.functional
TOLERANCE = {torch.float32: 1e-5, torch.bfloat16: 1e-2}
dtypes = pytest.mark.parametrize("dtype", list(TOLERANCE))


def normal(*shape: int, dtype: Any) -> Any:
    return torch.randn(shape, device=DEVICE).to(dtype)


def results_and_gradients(function: Any, inputs: list[Any], dtype: Any) -> list[Any]:
    leaves = [each.detach().requires_grad_() for each in inputs]
    results = function(*leaves)
    results = results if isinstance(results, tuple) else (results,)
    generator = torch.Generator().manual_seed(1)
    incoming = [torch.randn(each.shape, generator=generator).to(dtype).to(each) for each in results]
    return [*results, *torch.autograd.grad(results, leaves, incoming)]


def check(ours: Any, theirs: Any, *inputs: Any) -> None:
    dtype = inputs[0].dtype
    expected = results_and_gradients(theirs, [each.double() for each in inputs], dtype)
    torch.compiler.reset()
    for function in (ours, torch.compile(ours, backend="aot_eager", fullgraph=True)):
        for found, exact in zip(results_and_gradients(function, list(inputs), dtype), expected, strict=True):
            assert found.shape == exact.shape
            assert (found.double() - exact).norm() <= TOLERANCE[dtype] * exact.norm()


def test_gemm() -> None:
    inputs = [normal(*shape, dtype=torch.bfloat16) for shape in ((2, 9, 64), (24, 64), (24,))]
    check(heddle.gemm, F.linear, *inputs)


@dtypes
def test_rmsnorm(dtype: Any) -> None:
    x, residual, w = normal(2, 7, 264, dtype=dtype), normal(2, 7, 264, dtype=dtype), normal(264, dtype=dtype)
    check(lambda x, w: heddle.rmsnorm(x, w, eps=0.5), lambda x, w: F.rms_norm(x, (264,), w, 0.5), x, w)

    def fused(x: Any, w: Any, residual: Any) -> Any:
        return F.rms_norm(x + residual, (264,), w, 1e-6), x + residual

    check(lambda x, w, residual: heddle.rmsnorm(x, w, residual), fused, x, w, residual)
    check(lambda x, w, residual: heddle.rmsnorm(x, w, residual)[0], lambda *all: fused(*all)[0], x, w, residual)
    check(
        lambda x, residual: heddle.rmsnorm(x, w, residual)[1],
        lambda x, residual: x + residual,
        x,
        residual,
    )


@dtypes
def test_layer_norm(dtype: Any) -> None:
    x, residual, w, bias = (normal(*shape, dtype=dtype) for shape in ((5, 101), (5, 101), (101,), (101,)))
    check(heddle.layer_norm, lambda x, w: F.layer_norm(x, (101,), w), x, w)
    check(
        heddle.layer_norm,
        lambda x, w, bias, residual: (F.layer_norm(x + residual, (101,), w, bias), x + residual),
        *(x, w, bias, residual),
    )


@dtypes
def test_softmax(dtype: Any) -> None:
    check(heddle.softmax, lambda x: x.softmax(-1), normal(3, 4, 300, dtype=dtype))


@dtypes
def test_cross_entropy(dtype: Any) -> None:
    labels = torch.tensor([0, 1000, -100, 17], device=DEVICE)
    logits = normal(4, 1001, dtype=dtype)
    check(lambda x: heddle.cross_entropy(x, labels), lambda x: F.cross_entropy(x, labels, reduction="none"), logits)


@dtypes
@pytest.mark.parametrize("interleaved", [False, True])
def test_rope(dtype: Any, interleaved: bool) -> None:
    angles = normal(20, 16, dtype=torch.float32)
    cos, sin = angles.cos(), angles.sin()
    positions = torch.randint(20, (2, 5), device=DEVICE)

    def rotate(x: Any) -> Any:
        pairs = x.unflatten(-1, (16, 2)) if interleaved else x.unflatten(-1, (2, 16)).mT
        turned = torch.view_as_complex(pairs.contiguous()) * torch.complex(cos, sin)[positions, None]
        return (torch.view_as_real(turned) if interleaved else torch.view_as_real(turned).mT).flatten(-2)

    check(
        lambda q, k: heddle.rope(q, k, cos, sin, positions, interleaved=interleaved),
        lambda q, k: (rotate(q), rotate(k)),
        *(normal(2, 5, heads, 32, dtype=dtype) for heads in (6, 2)),
    )


def test_an_fp8_norm_feeds_gemm_and_has_no_gradient() -> None:
    x, w = normal(5, 256, dtype=torch.bfloat16).requires_grad_(), normal(256, dtype=torch.bfloat16)
    b = normal(16, 256, dtype=torch.float8_e4m3fn)
    exact = F.rms_norm(x.double(), (256,), w.double()) @ b.double().T
    y, scale = heddle.rmsnorm(x, w, scales="row")
    by_row = heddle.gemm(y, b, row_scale=scale)
    y, scale = heddle.rmsnorm(x, w, scales="block")
    by_block = heddle.gemm(y, b, a_scale=scale, b_scale=torch.ones(1, 2, device=DEVICE))
    for c in (by_row, by_block):
        assert (c.double() - exact).norm() < 0.05 * exact.norm()
    with pytest.raises(heddle.Error, match="FP8"):
        scale.sum().backward()


def test_sample_advances_its_state_when_compiled() -> None:
    logits = normal(3, 500, dtype=torch.float32)
    states = [torch.tensor([[seed, 0] for seed in range(3)], device=DEVICE) for _ in range(2)]

    def twice(state: Any) -> Any:
        return torch.stack([heddle.sample(logits, state, top_k=40, top_p=0.9) for _ in range(2)])

    tokens = twice(states[0])
    assert torch.equal(torch.compile(twice, backend="aot_eager", fullgraph=True)(states[1]), tokens)
    assert states[1][:, 1].tolist() == [2, 2, 2]
    assert not torch.equal(tokens[0], tokens[1])
    assert torch.equal(heddle.sample(logits, states[0], temperature=0), logits.argmax(-1))


def test_inductor_compiles_a_new_operator_after_a_deep_model() -> None:
    """In a process of its own, where Inductor has met no operator yet."""
    script = """
import heddle, torch
def model(x, w):
    residual = x
    for _ in range(40):
        x, residual = heddle.rmsnorm(x, w, residual)
    return heddle.softmax(x)
x, w = torch.randn(2, 16), torch.ones(16)
assert torch.equal(torch.compile(model, fullgraph=True)(x, w), model(x, w))
"""
    environment = os.environ | {"TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1"}
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300, env=environment)
