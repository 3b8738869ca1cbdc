"""Heddle's functions as PyTorch's operators: autograd, tracers, autocast and the profiler."""

import io
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from torch_support import DEVICE, integers, needs_gpu, torch

import heddle

pytest.importorskip("torch._dynamo.testing")
F = torch.nn.functional


@pytest.fixture(scope="module")
def kernels() -> heddle.Module:
    return heddle.build(Path(__file__).with_name("kernels.cpp"))


def floats(*shape: int, grad: bool = False) -> Any:
    return integers(*shape, dtype=torch.float32, grad=grad)


def traced_call(function: Any, *arguments: Any) -> Any:
    """The one node of Heddle's that make_fx records."""
    graph = torch.fx.experimental.proxy_tensor.make_fx(function)(*arguments).graph
    (node,) = [node for node in graph.nodes if str(node.target).startswith("heddle.")]
    return node


def test_every_write_bumps_the_version(kernels: heddle.Module) -> None:
    writes: list[Callable[[Any], object]] = [
        lambda x: heddle.softmax(x, out=x),
        lambda x: kernels.accumulate(x, floats(8)),
    ]
    for write in writes:
        w, x = floats(8, grad=True), floats(8)
        loss = (w * x).sum()
        write(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize(("a_shape", "b_shape"), [((2, 5, 16), (24, 16)), ((2, 5, 16), (2, 24, 16)), ((16,), (8, 16))])
def test_gemm_has_the_gradient_of_a_product(a_shape: tuple[int, ...], b_shape: tuple[int, ...]) -> None:
    leaves = [integers(*a_shape, grad=True), integers(*b_shape, grad=True), floats(b_shape[-2], grad=True)]
    c = heddle.gemm(*leaves, out_dtype=torch.float32)
    weights = floats(*c.shape)
    a, b, bias = (leaf.float() for leaf in leaves)
    for found, exact in zip(
        torch.autograd.grad(c, leaves, weights), torch.autograd.grad(a @ b.mT + bias, leaves, weights), strict=True
    ):
        assert torch.equal(found, exact)


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_gradients_flow_or_fail_at_backward(kernels: heddle.Module, backend: str | None) -> None:
    def loss_of(function: Any, *arguments: Any) -> Any:
        torch.compiler.reset()
        return (torch.compile(function, fullgraph=True, backend=backend) if backend else function)(*arguments).sum()

    x, w = integers(8, 8), integers(8, 8, grad=True)
    loss_of(lambda x, w: x + heddle.gemm(x, w), x, w).backward()
    assert torch.equal(w.grad, x.sum(0).expand(8, 8))
    y = floats(70, grad=True)
    loss_of(lambda y: kernels.square(y, 3.0), y).backward()
    assert torch.equal(y.grad, 6 * y)

    for function, reason in [
        (lambda y: y + heddle.softmax_backward(y, y), "y requires a gradient, but softmax_backward has no gradient"),
        (lambda y: y[0] + heddle.gemm(x, w, activation="gelu"), "fused activation"),
        (lambda y: y + kernels.square(y, 3.0, out=torch.empty_like(y)), "with out= has no gradient"),
        (lambda y: y + kernels.accumulate(y * 2, floats_like(y)), "writes one of its arguments"),
    ]:
        loss = loss_of(function, y)
        with pytest.raises(heddle.Error, match=reason):
            loss.backward()


def floats_like(tensor: Any) -> Any:
    return torch.ones_like(tensor, requires_grad=False)


def test_a_parameter_may_be_updated_in_place(kernels: heddle.Module) -> None:
    weights = torch.nn.Parameter(torch.zeros(4, device=DEVICE))
    kernels.accumulate(weights, floats_like(weights))
    assert weights.is_leaf
    assert weights.tolist() == [1] * 4


def test_operators_pass_opcheck(kernels: heddle.Module) -> None:
    q = integers(1, 9, 2, 64)
    x = floats(2, 3, 16)
    square = traced_call(lambda y: kernels.square(y, 2.0), floats(9)).target
    accumulate = traced_call(lambda a, b: kernels.accumulate(a, b), floats(9), floats(9)).target
    for operator, arguments in [
        (torch.ops.heddle.gemm.default, (integers(3, 2, 16, grad=True), integers(8, 16, grad=True))),
        (torch.ops.heddle.gemm_into.default, ([integers(3, 8)], integers(3, 16), integers(8, 16))),
        (torch.ops.heddle.attention.default, (q, q, q, *[None] * 6, '{"lse": "1"}')),
        (torch.ops.heddle.attention.default, (integers(1, 9, 2, 64, grad=True), q, q)),
        (torch.ops.heddle.softmax.default, (x,)),
        (torch.ops.heddle.rmsnorm.default, (x, floats(16), None, 0.5)),
        (torch.ops.heddle.cross_entropy.default, (x, torch.zeros(2, 3, dtype=torch.int64, device=DEVICE))),
        (square, (floats(9, grad=True), 2.0)),
        (accumulate, (floats(9), floats(9))),
    ]:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_tracers_record_the_call() -> None:
    a, b = integers(5, 16), integers(8, 16)
    assert traced_call(lambda a, b: heddle.gemm(a, b), a, b).target == torch.ops.heddle.gemm.default
    traced = torch.jit.trace(lambda a, b: heddle.gemm(a, b), (a, b))
    other = integers(7, 16)
    assert torch.equal(traced(other, b), F.linear(other, b))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        heddle.gemm(a, b)
    assert "heddle::gemm" in [event.name for event in profile.events()]


def test_fake_and_meta_tensors_get_exact_shapes(kernels: heddle.Module) -> None:
    def check(device: str) -> None:
        a, b = (torch.empty(shape, dtype=torch.float16, device=device) for shape in [(4, 3, 16), (24, 16)])
        c = heddle.gemm(a, b, activation="swiglu", out_dtype=torch.float32)
        assert (c.shape, c.dtype, c.device.type) == ((4, 3, 12), torch.float32, device)
        assert kernels.thin_out(torch.empty(10, device=device), 5, step=3).shape == (9,)
        with pytest.raises(heddle.Error, match="'b'"):
            heddle.gemm(a, b.T)

    check("meta")
    with torch._subclasses.FakeTensorMode():
        check(DEVICE)


def test_shape_rules_stay_symbolic(kernels: heddle.Module) -> None:
    counter = torch._dynamo.testing.CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(
        lambda x: kernels.thin_out(x, 2, step=3) + 1, fullgraph=True, dynamic=True, backend=counter
    )
    for n in (10, 11, 300):
        x = floats(n)
        assert torch.equal(compiled(x), F.pad(x[::3], (0, 2)) + 1)
    assert counter.frame_count == 1


def test_rows_may_depend_on_data() -> None:
    def chosen_rows(a: Any, b: Any, keep: Any) -> Any:
        return heddle.softmax(heddle.gemm(a[keep], b))

    a, b, keep = integers(9, 16), integers(8, 16), torch.arange(9, device=DEVICE) % 3 != 0
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        result = torch.compile(chosen_rows, fullgraph=True)(a, b, keep)
    torch.testing.assert_close(result, F.linear(a[keep], b).softmax(-1))


def test_an_exported_program_loads_in_another_process(tmp_path: Path) -> None:
    class Layer(torch.nn.Module):  # type: ignore[misc]
        def forward(self, a: Any, b: Any) -> Any:
            return heddle.gemm(a, b, out_dtype=torch.float32)

    rows = {0: torch.export.Dim("rows")}
    stored = io.BytesIO()
    torch.export.save(
        torch.export.export(Layer(), (integers(5, 16), integers(8, 16)), dynamic_shapes=(rows, None)), stored
    )
    (tmp_path / "layer.pt2").write_bytes(stored.getvalue())
    code = f"""import heddle, torch
ones = torch.ones(8, 16, dtype=torch.bfloat16, device="{DEVICE}")
assert torch.export.load("layer.pt2").module()(ones[:3], ones).tolist() == [[16] * 8] * 3
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_autocast_is_as_for_pytorch_s_own() -> None:
    a, b = floats(5, 16), floats(8, 16, grad=True)
    with torch.autocast(DEVICE, torch.bfloat16):
        c = heddle.gemm(a, b)
        assert torch.equal(c, F.linear(a, b))
        assert heddle.softmax(c).dtype == c.softmax(-1).dtype
    assert c.dtype == torch.bfloat16
    c.sum().backward()
    assert torch.equal(b.grad, a.sum(0).expand(8, 16))


def test_a_negated_view_keeps_its_sign() -> None:
    z = torch.complex(floats(8), floats(8) + 5)
    zeros = torch.zeros(8, 16, dtype=torch.bfloat16, device=DEVICE)
    assert torch.equal(heddle.gemm(zeros, zeros, bias=z.conj().imag).float(), -z.imag.expand(8, 8))


def test_forward_mode_is_refused() -> None:
    with torch.autograd.forward_ad.dual_level(), pytest.raises(heddle.Error, match="no forward-mode derivative"):
        heddle.softmax(torch.autograd.forward_ad.make_dual(floats(8), floats(8)))


@needs_gpu
@pytest.mark.parametrize("grad", [False, True])
def test_another_stream_waits_for_the_current_one(grad: bool) -> None:
    a, b, later = integers(128, 64), integers(128, 64, grad=grad), integers(128, 64)
    side = torch.cuda.Stream()
    heddle.gemm(a, b, stream=side)
    torch.cuda.synchronize()
    torch.cuda._sleep(200_000_000)
    a.copy_(later)
    c = heddle.gemm(a, b, stream=side)
    torch.cuda.synchronize()
    assert torch.equal(c, F.linear(later, b))


@needs_gpu
def test_a_file_runs_eagerly_in_a_graph_and_compiled(kernels: heddle.Module) -> None:
    def both(x: Any) -> Any:
        return kernels.fourth_power(kernels.square(x, 2.0))

    x = floats(1000)
    assert torch.equal(both(x), 16 * x**8)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = both(x)
    for mode in ("default", "reduce-overhead"):
        compiled = torch.compile(both, fullgraph=True, mode=mode)
        for _ in range(3):
            x.copy_(floats(1000))
            graph.replay()
            assert torch.equal(y, 16 * x**8)
            assert torch.equal(compiled(x), y)


@needs_gpu
def test_a_bundle_takes_its_operation_s_arguments(tmp_path: Path) -> None:
    words = ["bundle", "gemm", "m=1..40", "n=64", "k=128", "bias=f32", "-o", str(tmp_path / "gemm.bundle")]
    subprocess.run([sys.executable, "-m", "heddle", *words], check=True)
    gemm = heddle.load(tmp_path / "gemm.bundle")
    a, b, bias = integers(5, 7, 128), integers(64, 128), floats(64)
    exact = F.linear(a.float(), b.float(), bias).bfloat16()
    assert torch.equal(gemm(a, b, bias=bias), exact)
    assert torch.equal(torch.compile(lambda a: gemm(a, b, bias), fullgraph=True)(a), exact)
    with pytest.raises(heddle.Error, match="no kernel for these arguments"):
        gemm(a, integers(128, 64).T, bias)
