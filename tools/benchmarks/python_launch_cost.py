"""The host's time for one GEMM launch from Python, beside that of a Triton GEMM that also takes three tensor maps."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import heddle

SIZE, BATCH, ROUNDS = 128, 200, 41


def one_tile(a, b, c):  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types.
    c.store([0, 0], tl.dot(a.load([0, 0]), b.load([0, 0]).T).to(tl.bfloat16))


def microseconds_each(launch: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(BATCH):
        launch()
    return (time.perf_counter() - start) / BATCH * 1e6


def main() -> None:
    a, b, c = (torch.ones(SIZE, SIZE, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    kernel = triton.jit(one_tile)[(1,)]

    def descriptors() -> list[Any]:
        return [TensorDescriptor.from_tensor(tensor, [SIZE, SIZE]) for tensor in (a, b, c)]

    ready = descriptors()
    contenders: dict[str, Callable[[], object]] = {
        "Triton, descriptors ready": lambda: kernel(*ready),
        "Triton, from tensors": lambda: kernel(*descriptors()),
        "torch.mm(out=)": lambda: torch.mm(a, b, out=c),
        "heddle.gemm(out=)": lambda: heddle.gemm(a, b, out=c),
        "heddle.gemm": lambda: heddle.gemm(a, b),
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, launch in contenders.items():
            times[name].append(microseconds_each(launch))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, Triton {triton.__version__}")
    baseline = statistics.median(times["Triton, descriptors ready"])
    for name, values in times.items():
        print(f"{name:28}{statistics.median(values):7.2f} us{statistics.median(values) / baseline:7.2f}")


if __name__ == "__main__":
    main()
