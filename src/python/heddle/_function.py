"""The one callable type of the package."""

import sys
from typing import Any

from heddle import _frameworks, _native


class Function:
    """An operation of the library, or a kernel from `heddle.load`."""

    def __init__(self, identity: str, native: _native.Function) -> None:
        self.name = native.name
        self.inputs = tuple(native.inputs)
        self.__doc__ = native.doc
        self._identity = identity
        self._updated = tuple(native.updated)
        self._native = native

    def __repr__(self) -> str:
        return f"<heddle function {self.name}({', '.join(self.inputs)})>"

    def __call__(self, /, *positional: Any, out: Any = None, stream: Any = None, **named: Any) -> Any:
        """Queues the kernels, and returns the output, or a tuple if there are several.

        Inputs go by position or by name, and an operation's keys by name. `out` takes a tensor, or one for each output.
        `stream` takes a stream of PyTorch or CuPy, or a handle; by default it is the tensors' current stream.
        """
        if out is not None:
            out = tuple(out) if isinstance(out, (tuple, list)) else (out,)
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_compiling():
            from heddle import _torch

            out = _torch.trace(self._identity, self.inputs, self._updated, positional, named, out, stream)
        else:
            if out is None:
                outputs = self._native.outputs(positional, named)
                out = _frameworks.allocate(outputs, (*positional, *named.values()))
            self._native.launch(positional, named, out, None if stream is None else _frameworks.stream_handle(stream))
        if len(out) == 1:
            return out[0]
        return out if len(out) > 1 else None


# By identity: an operation's name, or the hash of an artifact. Compiled graphs name functions so.
functions: dict[str, Function] = {}
