"""The package on PyTorch's tensors: on a GPU if there is one, and else on the simulator. It needs PyTorch."""

from pathlib import Path
from typing import Any

import pytest
from torch_support import DEVICE, integers, needs_gpu, torch

import heddle

FIXTURE = Path(__file__).parents[1] / "runtime" / "fixtures" / "version_1.heddle"


def product(a: Any, b: Any) -> Any:
    return (a.cpu().double() @ b.cpu().double().T).to(DEVICE, a.dtype)


def test_gemm() -> None:
    a, b = integers(300, 136), torch.nn.Parameter(integers(264, 136))
    assert torch.equal(heddle.gemm(a, b), product(a, b))


@needs_gpu
def test_tensors_choose_the_device() -> None:
    a, b = integers(16, 136), integers(8, 136)
    assert torch.equal(heddle.gemm(a[:9].cpu(), b[:8].cpu()), product(a[:9], b[:8]).cpu())
    with pytest.raises(heddle.Error, match="'b' is in host memory, but the first tensor is on GPU 0"):
        heddle.gemm(a, b.cpu())


@needs_gpu
def test_work_goes_on_the_current_stream() -> None:
    a, b, later = integers(128, 64), integers(128, 64), integers(128, 64)
    out = heddle.gemm(a, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        a.copy_(later)
        heddle.gemm(a, b, out=out)
    torch.cuda.synchronize()
    assert torch.equal(out, product(later, b))


@needs_gpu
def test_a_cuda_graph_can_capture_even_the_first_call() -> None:
    a, b = integers(72, 64).half(), integers(40, 64).half()
    x = torch.ones(9, 64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        c = heddle.gemm(a, b)
        y = heddle.load(FIXTURE)(x, 3.0)
    for value in (2, 3):
        a.copy_(integers(72, 64))
        x.fill_(value)
        graph.replay()
        assert torch.equal(c, product(a, b))
        assert torch.equal(y, x * 3 + 2)


@needs_gpu
def test_cupy_arrays() -> None:
    cupy = pytest.importorskip("cupy")
    a, b = integers(40, 64).half(), integers(24, 64).half()
    c = heddle.gemm(cupy.asarray(a.cpu().numpy()), cupy.asarray(b.cpu().numpy()))
    assert isinstance(c, cupy.ndarray)
    assert (c.get() == product(a, b).cpu().numpy()).all()


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_torch_compile_takes_the_whole_graph(mode: str) -> None:
    def layer(a: Any, b: Any) -> Any:
        return heddle.gemm(heddle.gemm(a, b), b, dtype=torch.bfloat16)

    compiled = torch.compile(layer, fullgraph=True, mode=mode)
    for _ in range(3):
        a, b = integers(96, 64), integers(64, 64)
        assert torch.equal(compiled(a, b), product(product(a, b), b))


def test_torch_compile_keeps_sizes_symbolic() -> None:
    graphs = []

    def backend(graph: Any, _: Any) -> Any:
        graphs.append(graph)
        return graph.forward

    def layer(a: Any, b: Any) -> Any:
        c = heddle.gemm(a, b)
        return c.reshape(c.shape[0] * c.shape[1])

    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend)
    for m, n in [(17, 48), (200, 48), (33, 136)]:
        a, b = integers(m, 64), integers(n, 64)
        assert torch.equal(compiled(a, b), product(a, b).flatten())
    assert len(graphs) == 1


@needs_gpu
def test_torch_compile_with_an_artifact_and_out() -> None:
    kernel = heddle.load(FIXTURE)

    def twice(x: Any, out: Any, scale: float) -> Any:
        kernel(kernel(x, scale), scale=4.0, out=out)
        return out + 1

    compiled = torch.compile(twice, fullgraph=True, backend="aot_eager")
    x, out = integers(20, 64).float(), torch.zeros(20, 64, device="cuda")
    for scale in (0.5, 2.0, 3.0):
        result = compiled(x, out, scale)
        assert torch.equal(out, (x * scale + 3) * 4 + 3)
        assert torch.equal(result, out + 1)


def test_torch_compile_with_out_and_keys() -> None:
    def normalise(x: Any, w: Any, out: Any) -> Any:
        heddle.rmsnorm(x, w, eps=0.5, out=out)
        return heddle.softmax(out)

    x, w = integers(5, 40).float(), integers(40).float()
    out = torch.empty_like(x)
    result = torch.compile(normalise, fullgraph=True, backend="aot_eager")(x, w, out)
    torch.testing.assert_close(out, torch.nn.functional.rms_norm(x, (40,), w, 0.5))
    torch.testing.assert_close(result, out.softmax(-1))
