"""Heddle inside PyTorch. Importing this gives every function its operators. Dynamo traces through `call`."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from heddle import _frameworks, _native, _torch_eager, _torch_operator
from heddle._function import functions, observers


def _constant(function: Any) -> Any:
    """As torch.compiler.assume_constant_result, which takes a second to import Dynamo."""
    function._dynamo_marked_constant = True
    return function


@_constant
def _names(identity: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Those of the usual inputs, and of the scalars."""
    function = functions[identity]
    return function.inputs, tuple(function._native.scalars)


@_constant
def _name_of(identity: str) -> str:
    return functions[identity].name


@_constant
def _route(
    identity: str, keys: tuple[tuple[str, Any], ...], inputs: tuple[tuple[str, Any, int], ...]
) -> tuple[Any, ...]:
    """The operator's name, the names of its arguments, how many may go by position, and the keys as it takes them."""
    text = json.dumps({name: _native.key_text(value) for name, value in sorted(keys)}) if keys else ""
    operator = _torch_operator.operator_for(
        identity, text, tuple((name, _torch_operator.type_name(dtype), rank) for name, dtype, rank in inputs)
    )
    return operator.name, tuple(each.name for each in operator.layout.arguments), operator.layout.input_count, text


def _specialized(value: Any) -> Any:
    """A key is part of the graph, so another value of it traces again."""
    if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)) or (
        torch.compiler.is_dynamo_compiling() and isinstance(value, (int, float))
    ):
        from torch.fx.experimental.symbolic_shapes import guard_scalar

        return guard_scalar(value)
    return value


@contextlib.contextmanager
def _on_stream(stream: Any, tensors: Sequence[Any]) -> Iterator[None]:
    handle = _frameworks.stream_handle(stream)
    if not tensors[0].is_cuda:
        yield
        return
    device = tensors[0].device
    theirs = torch.cuda.current_stream(device)
    ours = torch.cuda.ExternalStream(handle, device) if handle else torch.cuda.default_stream(device)
    was_capturing = torch.cuda.is_current_stream_capturing()
    with torch.cuda.stream(ours):
        # A graph cannot wait for work outside it, and runs later in any case.
        if ours != theirs and (was_capturing or not torch.cuda.is_current_stream_capturing()):
            ours.wait_stream(theirs)
        yield


def call(identity: str, positional: tuple[Any, ...], named: dict[str, Any], out: Any, stream: Any) -> Any:
    """A call of a function, through its operator."""
    outputs = _torch_operator.as_tuple(out)
    everything = [*positional, *named.values(), *outputs]
    tensors = [value for value in everything if isinstance(value, torch.Tensor)]
    if not torch.compiler.is_dynamo_compiling() and sum(hasattr(value, "__dlpack__") for value in everything) > len(
        tensors
    ):
        # An operator takes PyTorch's tensors alone.
        return functions[identity]._native.run(positional, named, out, stream)
    if stream is not None:
        if torch.compiler.is_compiling():
            raise TypeError("a compiled graph chooses its own stream; leave out stream=")
        with _on_stream(stream, tensors):
            return call(identity, positional, named, out, None)

    usual, scalars = _names(identity)
    given = [(usual[at] if at < len(usual) else str(at), value) for at, value in enumerate(positional)] + list(
        named.items()
    )
    inputs = tuple(
        (name, value.dtype, value.dim())
        for name, value in given
        if isinstance(value, torch.Tensor) and name not in scalars
    )
    arguments = {name: value for name, value in named.items() if isinstance(value, torch.Tensor) or name in scalars}
    keys = tuple(
        (name, _specialized(value)) for name, value in named.items() if name not in arguments and value is not None
    )
    operator, names, input_count, text = _route(identity, keys, inputs)

    if len(positional) > input_count:
        raise TypeError(
            f"{_name_of(identity)} takes at most {input_count} arguments by position, but got {len(positional)}; "
            "keys and scalars that have a default go by name, and outputs in out="
        )
    for name in arguments:
        if name not in names[len(positional) :]:
            raise TypeError(f"{_name_of(identity)} got the argument '{name}' twice, or has no such input")
    values = [*positional, *(arguments.get(name) for name in names[len(positional) :]), text]
    if out is None:
        outputs = _torch_operator.as_tuple(getattr(torch.ops.heddle, operator).default(*values))
    else:
        getattr(torch.ops.heddle, operator + "_into").default(list(outputs), *values)
    return outputs[0] if len(outputs) == 1 else outputs if outputs else None


for _function in list(functions.values()):
    _torch_operator.register(_function)
observers.append(_torch_operator.register)
_native.attach_pytorch(_torch_eager)
