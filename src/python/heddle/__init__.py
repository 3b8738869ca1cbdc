"""Heddle's kernels for PyTorch tensors and anything else with DLPack.

Each of `operations()` is a function of this module, such as `heddle.gemm(a, b)`. `load` gives a kernel of your own.
"""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from heddle import _native
from heddle._function import Function, functions
from heddle._native import Error, FindingsError, ResourceError

__all__ = ["Error", "FindingsError", "Function", "ResourceError", "freeze_cache", "load", "operations", "warm_up"]


def operations() -> list[str]:
    """The names of the library's operations."""
    return _native.operation_names()


def load(path: str | os.PathLike[str]) -> Function:
    """The kernel in an artifact file. It stays loaded until the process ends."""
    contents = Path(path).read_bytes()
    identity = hashlib.sha256(contents).hexdigest()
    if identity not in functions:
        try:
            functions.setdefault(identity, Function(identity, _native.artifact(contents)))
        except Error as error:
            raise Error(f"{os.fspath(path)}: {error}") from None
    return functions[identity]


def warm_up(operation: str, problems: Iterable[Mapping[str, object]], arch: str = "sm_90a") -> int:
    """Compiles into the cache the kernels for each set of keys, with no tensors and no GPU, and returns their count."""
    return _native.warm_up(operation, arch, [dict(keys) for keys in problems])


def freeze_cache(frozen: bool = True) -> None:
    """While the cache is frozen, a call that would have to compile raises `Error`."""
    _native.freeze_cache(frozen)


def __getattr__(name: str) -> Function:
    # Only unknown names come here. To a type checker, it says what the operations are.
    raise AttributeError(f"heddle has no attribute {name!r}; its operations are {', '.join(operations())}")


functions.update({name: Function(name, _native.operation(name)) for name in operations()})
globals().update(functions)
