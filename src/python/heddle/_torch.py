"""Heddle inside torch.compile: two PyTorch operators that carry any function's call. Tracing imports this module."""

from collections.abc import Sequence
from typing import Any

import torch

from heddle import _native
from heddle._function import functions

# `kinds` has a line for each argument, such as "a:tensor", "eps:number" or "dtype:text:bf16".
_ARGUMENTS = "str identity, str kinds, Tensor[] tensors, Scalar[] numbers"
_library = torch.library.Library("heddle", "DEF")
_library.define(f"call({_ARGUMENTS}) -> Tensor[]")
_library.define(f"call_into({_ARGUMENTS}, Tensor(a!)[] written) -> ()")


def trace(
    identity: str,
    inputs: Sequence[str],
    updated: Sequence[str],
    positional: Sequence[Any],
    named: dict[str, Any],
    out: tuple[Any, ...] | None,
    stream: Any,
) -> tuple[Any, ...]:
    """Records a call as one of the operators, and returns its outputs."""
    if stream is not None:
        raise TypeError("a compiled graph chooses its own stream; leave out stream=")
    if len(positional) > len(inputs):
        raise TypeError(f"got {len(positional)} arguments by position, but the function takes {len(inputs)}")
    kinds, tensors, numbers, written = [], [], [], []
    for name, value in [(inputs[index], value) for index, value in enumerate(positional)] + list(named.items()):
        if isinstance(value, torch.Tensor) and name in updated:
            kinds.append(name + ":written")
            written.append(value)
        elif isinstance(value, torch.Tensor):
            kinds.append(name + ":tensor")
            tensors.append(value.detach())
        elif isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
            kinds.append(name + ":number")
            numbers.append(value)
        elif value is not None:
            kinds.append(name + ":text:" + str(value))
    if out is None and not written:
        return tuple(torch.ops.heddle.call(identity, "\n".join(kinds), tensors, numbers))
    outputs = () if out is None else out
    torch.ops.heddle.call_into(identity, "\n".join(kinds), tensors, numbers, written + list(outputs))
    return outputs


def _unpack(
    kinds: str, tensors: Sequence[Any], numbers: Sequence[Any], written: Sequence[Any] = ()
) -> tuple[dict[str, Any], tuple[Any, ...]]:
    """The arguments by name, and the outputs."""
    sources = {"tensor": iter(tensors), "number": iter(numbers), "written": iter(written)}
    named = {}
    for line in kinds.splitlines():
        name, kind, *text = line.split(":", 2)
        named[name] = text[0] if kind == "text" else next(sources[kind])
    return named, tuple(sources["written"])


def _call(identity: str, kinds: str, tensors: list[Any], numbers: list[Any]) -> list[Any]:
    native = functions[identity]._native
    named, _ = _unpack(kinds, tensors, numbers)
    out = [tensors[0].new_empty(shape, dtype=getattr(torch, dtype)) for dtype, shape in native.outputs((), named)]
    native.launch((), named, tuple(out), None)
    return out


def _call_into(identity: str, kinds: str, tensors: list[Any], numbers: list[Any], written: list[Any]) -> None:
    named, out = _unpack(kinds, tensors, numbers, written)
    functions[identity]._native.launch((), named, out, None)


def _example(size: Any) -> int:
    """The value that a size has in this trace. Unlike int(), it does not tie the graph to that value."""
    hint = size.node.hint if isinstance(size, torch.SymInt) else None
    return int(size if hint is None else hint)


def _fake_call(identity: str, kinds: str, tensors: list[Any], numbers: list[Any]) -> list[Any]:
    """Outputs with symbolic shapes, from a function that knows only numbers.

    It scales all sizes of one value, and sees which extents of the outputs follow. A size that acts on them in any
    other way is fixed, so that another value of it traces again.
    """
    fixed_numbers = [
        int(n) if isinstance(n, torch.SymInt) else float(n) if isinstance(n, torch.SymFloat) else n for n in numbers
    ]

    def outputs(value: int = 0, scaled: int = 0) -> list[tuple[str, list[int]]]:
        shapes = [
            [
                scaled if isinstance(size, torch.SymInt) and _example(size) == value else _example(size)
                for size in t.shape
            ]
            for t in tensors
        ]
        stand_ins = [_native.placeholder(str(t.dtype), shape) for t, shape in zip(tensors, shapes, strict=True)]
        return functions[identity]._native.outputs((), _unpack(kinds, stand_ins, fixed_numbers)[0])

    base = outputs()
    extents = [extent for _, shape in base for extent in shape]
    symbolic: list[Any] = list(extents)
    groups: dict[int, list[Any]] = {}
    for size in (size for t in tensors for size in t.shape if isinstance(size, torch.SymInt)):
        groups.setdefault(_example(size), []).append(size)
    for value, sizes in groups.items():
        try:
            probe = [extent for _, shape in outputs(value, 2 * value) for extent in shape]
            moved = [index for index, extent in enumerate(extents) if probe[index] != extent]
            follows = all(extents[index] == value and probe[index] == 2 * value for index in moved)
        except _native.Error:
            follows = False
        if not follows:
            for size in sizes:
                int(size)
            continue
        # An extent that follows the group may belong to any of its sizes, so the graph holds only while they agree.
        for size in sizes[1:] if moved else []:
            bool(size == sizes[0])
        for index in moved:
            symbolic[index] = sizes[0]
    rest = iter(symbolic)
    return [tensors[0].new_empty([next(rest) for _ in shape], dtype=getattr(torch, dtype)) for dtype, shape in base]


def _fake_call_into(identity: str, kinds: str, tensors: list[Any], numbers: list[Any], written: list[Any]) -> None:
    pass


_library.impl("call", _call, "CompositeExplicitAutograd")
_library.impl("call_into", _call_into, "CompositeExplicitAutograd")
torch.library.register_fake("heddle::call", _fake_call, lib=_library)
torch.library.register_fake("heddle::call_into", _fake_call_into, lib=_library)
