"""What DLPack leaves to each framework: making tensors, and naming streams. None is imported unless it is in use."""

import sys
from collections.abc import Iterable
from typing import Any

_HOST_DEVICE_TYPES = (1, 3)
_LEGACY_DEFAULT_STREAM = 1


def _owner(tensor: object, module: str, type_name: str) -> Any:
    """The framework's module, if the tensor is one of its own."""
    framework = sys.modules.get(module)
    return framework if framework is not None and isinstance(tensor, getattr(framework, type_name)) else None


def stream_handle(stream: Any) -> int:
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or handle < 0:
        raise TypeError(f"stream is {stream!r}, but must be a stream of PyTorch or CuPy, or the handle of one")
    return handle


def export(tensor: Any, stream: int | None) -> tuple[object, int | None]:
    """A DLPack capsule, and the stream on which it is ready. The native module asks where it has no faster way."""
    device_type, device = tensor.__dlpack_device__()
    torch = _owner(tensor, "torch", "Tensor")
    if torch:
        tensor = tensor.detach()
    options: dict[str, int] = {}
    if device_type not in _HOST_DEVICE_TYPES:
        if stream is None and torch:
            stream = torch.cuda.current_stream(device).cuda_stream
        elif stream is None and (cupy := _owner(tensor, "cupy", "ndarray")):
            stream = cupy.cuda.get_current_stream(device).ptr
        stream = stream or 0
        options["stream"] = stream or _LEGACY_DEFAULT_STREAM
    try:
        return tensor.__dlpack__(max_version=(1, 0), **options), stream
    except TypeError:  # A producer from before DLPack 1.
        return tensor.__dlpack__(**options), stream


def allocate(outputs: list[tuple[str, list[int]]], arguments: Iterable[Any]) -> tuple[Any, ...]:
    """Tensors of these types and shapes, in the framework and on the device of the first tensor among `arguments`."""
    like = next((argument for argument in arguments if hasattr(argument, "__dlpack_device__")), None)
    return tuple(_empty(dtype, shape, like) for dtype, shape in outputs)


def _empty(dtype: str, shape: list[int], like: Any) -> Any:
    torch = _owner(like, "torch", "Tensor")
    if torch and hasattr(torch, dtype):
        return like.new_empty(shape, dtype=getattr(torch, dtype))
    cupy = _owner(like, "cupy", "ndarray")
    if cupy and hasattr(cupy, dtype):
        with like.device:
            return cupy.empty(shape, dtype)
    if like is not None and like.__dlpack_device__()[0] in _HOST_DEVICE_TYPES:
        import numpy

        if hasattr(numpy, dtype):
            return numpy.empty(shape, dtype)
    raise TypeError(f"cannot make an output of {dtype}{shape} beside a {type(like).__name__}; pass one as out=")
