"""What the tests on PyTorch's tensors share. Importing it skips them where there is no PyTorch."""

from typing import Any

import pytest

torch = pytest.importorskip("torch")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")


def integers(*shape: int, dtype: Any = None, grad: bool = False) -> Any:
    return torch.randint(-2, 3, shape).to(DEVICE, dtype or torch.bfloat16).requires_grad_(grad)
