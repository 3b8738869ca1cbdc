"""Heddle's kernels, and your own, for PyTorch tensors and anything else with DLPack.

Each of `operations()` is a function of this module, such as `heddle.gemm(a, b)`. `build` gives the functions of a C++
file of yours, and `load` that of a bundle.
"""

import contextlib
import importlib
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping

from heddle import _function, _native
from heddle._files import Module, build, load
from heddle._function import Function, add_function
from heddle._import_hook import when_imported
from heddle._native import Error, FindingsError, ResourceError

__all__ = [
    "Error",
    "FindingsError",
    "Function",
    "Module",
    "ResourceError",
    "build",
    "freeze_cache",
    "load",
    "operations",
    "tuning",
    "warm_up",
]
__version__ = _native.version()

_OLDEST_PYTORCH = "2.5"


def operations() -> list[str]:
    """The names of the library's operations."""
    return list(_library)


def _operation_named(name: str) -> Function:
    if name.lower() not in _library:
        raise Error(f"there is no operation '{name}'; the operations are {', '.join(_library)}")
    return _library[name.lower()]


def warm_up(operation: str | Function, problems: Iterable[Mapping[str, object]], arch: str = "sm_90a") -> int:
    """Compiles into the cache the kernels for each set of keys, with no tensors and no GPU, and returns their count.

    A size may be a `range`, or text such as "1..8192". Once the cache is frozen, those kernels serve all of it.
    """
    function = _operation_named(operation) if isinstance(operation, str) else operation
    return function._native.warm_up(arch, [dict(keys) for keys in problems])


def freeze_cache(frozen: bool = True) -> None:
    """While the cache is frozen, a call takes the best kernel that is there, and raises `Error` if none will do."""
    _native.freeze_cache(frozen)


@contextlib.contextmanager
def tuning() -> Iterator[None]:
    """Inside it, a call on a GPU whose sizes have not been tuned first times its configs, which takes some seconds.

    The fastest is kept in the cache, for later calls in any process and for bundles. Capture graphs outside it.
    """
    _native.add_tuning_scopes(1)
    try:
        yield
    finally:
        _native.add_tuning_scopes(-1)


def __getattr__(name: str) -> Function:
    # Only unknown names come here. To a type checker, it says what the operations are.
    raise AttributeError(f"heddle has no attribute {name!r}; its operations are {', '.join(operations())}")


def _join_pytorch() -> None:
    torch = sys.modules["torch"]
    if torch.__version__ >= _OLDEST_PYTORCH:
        importlib.import_module("heddle._torch_call")
        _function.is_dynamo_compiling = torch.compiler.is_dynamo_compiling
    else:
        warnings.warn(f"before PyTorch {_OLDEST_PYTORCH}, autograd and tracers do not see Heddle's calls", stacklevel=1)


_library = {
    native.name: add_function(native.name, native, (_operation_named, (native.name,))) for native in _native.library()
}
globals().update(_library)
when_imported("torch", _join_pytorch)
