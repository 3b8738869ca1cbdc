"""A function as operators of torch.library: `heddle::NAME`, which makes its outputs, and `heddle::NAME_into`.

Their arguments are the inputs in order, then the scalars that have defaults, then the other keys as a JSON object.
"""

import functools
import hashlib
import json
import keyword
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from heddle import _torch_autograd, _torch_inductor
from heddle._function import Function, functions
from heddle._native import Error
from heddle._signature import Signature
from heddle._torch_shapes import Shapes, torch_type

_library = torch.library.Library("heddle", "FRAGMENT")
_lock = threading.Lock()


class _Argument(NamedTuple):
    name: str
    role: str
    is_optional: bool


class _Layout(NamedTuple):
    """All that an operator's schema follows from."""

    arguments: tuple[_Argument, ...]
    # How many of the arguments a call may give by position.
    input_count: int
    # None where the keys decide.
    output_count: int | None


def _layout_of(signature: Signature) -> _Layout:
    present = {parameter.name: parameter for parameter in signature.parameters}
    arguments = [
        _Argument(name, present[name].role, present[name].default is not None)
        if name in present
        else _Argument(name, "input", True)
        for name in signature.inputs
    ]
    scalars = [each.name for each in signature.parameters if each.role == "scalar"]
    arguments += [_Argument(name, "scalar", True) for name in scalars if name not in signature.inputs]
    is_fixed = all(name in present for name in signature.outputs)
    return _Layout(tuple(arguments), len(signature.inputs), len(signature.outputs) if is_fixed else None)


def _schema_arguments(layout: _Layout) -> list[str]:
    words = []
    for position, argument in enumerate(layout.arguments):
        kind = {"input": "Tensor", "in_out": f"Tensor(written{position}!)", "scalar": "Scalar"}[argument.role]
        is_taken = keyword.iskeyword(argument.name) or argument.name in ("keys", "out", "self", "Tensor", "Scalar")
        name = f"argument{position}" if is_taken or not argument.name.isidentifier() else argument.name
        has_default = all(later.is_optional for later in layout.arguments[position:])
        words.append(f"{kind}{'?' if argument.is_optional else ''} {name}{'=None' if has_default else ''}")
    return [*words, 'str keys=""']


@functools.lru_cache(maxsize=4096)
def _signature(identity: str, keys: str, inputs: tuple[tuple[str, str, int], ...], gpu: int | None) -> Signature:
    kinds = {name: (dtype, rank) for name, dtype, rank in inputs}
    return functions[identity]._native.signature(json.loads(keys or "{}"), kinds, gpu)


def type_name(dtype: Any) -> str:
    return str(dtype).replace("float4_e2m1fn_x2", "e2m1")


class Operator:
    def __init__(self, function: Function, name: str, layout: _Layout) -> None:
        self.function = function
        self.name = name
        self.layout = layout
        arguments = ", ".join(_schema_arguments(layout))
        count = layout.output_count
        returned = "Tensor[]" if count is None else "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
        self._define(name, f"({arguments}) -> {returned}", self._run, self._run_fake, self._run_with_autograd)
        self._define(
            f"{name}_into",
            f"(Tensor(out!)[] out, {arguments}) -> ()",
            self._run_into,
            self._run_into_fake,
            self._run_into_with_autograd,
        )
        if function._native.autocast != "none":
            _library.impl(name, functools.partial(self._run_with_autocast, "cuda"), "AutocastCUDA")
        if function._native.autocast == "lower_precision":
            _library.impl(name, functools.partial(self._run_with_autocast, "cpu"), "AutocastCPU")

    @staticmethod
    def _define(name: str, schema: str, real: Any, fake: Any, with_autograd: Any) -> None:
        _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, _torch_inductor.KEEPS_STRIDES))
        _torch_inductor.announce(f"heddle::{name}")
        _library.impl(name, real, "CompositeExplicitAutograd")
        _library.impl(name, with_autograd, "Autograd")
        torch.library.register_fake(f"heddle::{name}", fake, lib=_library)

    def split(self, values: Sequence[Any]) -> tuple[dict[str, Any], str]:
        """The arguments that are there, by name, and the keys. The dispatcher leaves defaults off the end."""
        arguments = self.layout.arguments
        named = {each.name: value for each, value in zip(arguments, values, strict=False) if value is not None}
        return named, values[len(arguments)] if len(values) > len(arguments) else ""

    def signature(self, keys: str, arguments: Mapping[str, Any]) -> Signature:
        tensors = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}
        # Fake tensors may claim a GPU that is not there.
        gpus = [tensor.device.index or 0 for tensor in tensors.values() if tensor.is_cuda and torch.cuda.is_available()]
        kinds = tuple((name, type_name(tensor.dtype), tensor.dim()) for name, tensor in tensors.items())
        return _signature(self.function._identity, keys, kinds, gpus[0] if gpus else None)

    def _returned(self, outputs: Sequence[Any]) -> Any:
        count = self.layout.output_count
        return list(outputs) if count is None else outputs[0] if count == 1 else tuple(outputs) or None

    def _launch(self, values: Sequence[Any], out: Sequence[Any] | None) -> tuple[Any, ...]:
        named, keys = self.split(values)
        # A key such as gemm's "bias" has the name of the tensor that settles it.
        return as_tuple(self.function._native.run((), json.loads(keys or "{}") | named, out, None))

    def _run(self, *values: Any) -> Any:
        return self._returned(self._launch(values, None))

    def _run_into(self, out: Sequence[Any], *values: Any) -> None:
        self._launch(values, out)

    def _run_fake(self, *values: Any) -> Any:
        named, keys = self.split(values)
        signature = self.signature(keys, named)
        missing = [
            each.name for each in signature.parameters if each.role in ("input", "in_out") and each.name not in named
        ]
        if missing:
            raise Error(f"the argument '{missing[0]}' is missing from a call of {signature.text}")
        shapes = Shapes(signature, named)
        like = next(value for value in named.values() if isinstance(value, torch.Tensor))
        outputs = []
        for parameter in (each for each in signature.parameters if each.role == "output"):
            shape, dtype = shapes.of(parameter), torch_type(parameter)
            if shape is None or dtype is None:
                raise Error(
                    f"the inputs of {signature.text} do not tell how to make '{parameter.name}'; pass it as out="
                )
            outputs.append(like.new_empty(shape, dtype=dtype))
        return self._returned(outputs)

    def _run_into_fake(self, out: Sequence[Any], *values: Any) -> None:
        named, keys = self.split(values)
        signature = self.signature(keys, named)
        names = [each.name for each in signature.parameters if each.role == "output"]
        if len(out) != len(names):
            raise TypeError(f"{self.function.name} has {len(names)} outputs, but out= holds {len(out)}")
        Shapes(signature, named | dict(zip(names, out, strict=True)))

    def run_below_autograd(self, values: Sequence[Any]) -> tuple[Any, ...]:
        with torch._C._AutoDispatchBelowAutograd():
            return as_tuple(getattr(torch.ops.heddle, self.name).default(*values))

    def _updated(self, values: Sequence[Any]) -> list[Any]:
        return [value for each, value in zip(self.layout.arguments, values, strict=False) if each.role == "in_out"]

    def _run_with_autograd(self, *values: Any) -> Any:
        sources = _torch_autograd.differentiable(self.function, values)
        if not sources:
            return self._returned(self.run_below_autograd(values))
        if not self._updated(values):
            return self._returned(self._run_for_gradient(values))
        outputs = self.run_below_autograd(values)
        reason = f"{self.function.name} writes one of its arguments, and so has no gradient"
        _torch_autograd.bar_gradients([*self._updated(values), *outputs], sources, reason)
        return self._returned(outputs)

    def _run_for_gradient(self, values: Sequence[Any]) -> Sequence[Any]:
        """An output that the keys leave out, but that the gradient takes, is asked for by the key of its name."""
        named, keys = self.split(values)
        signature = self.signature(keys, named)
        wanted = [each.name for each in signature.parameters if each.role == "output"]
        taken = _torch_autograd.inputs_of_gradient(self.function)
        extra = {
            name: "1" for name in signature.outputs if name not in wanted and name in taken and name in signature.keys
        }
        if not extra:
            return as_tuple(_torch_autograd.Call.apply(self, *values))
        keys = json.dumps(json.loads(keys or "{}") | extra)
        outputs = _torch_autograd.Call.apply(self, *(named.get(each.name) for each in self.layout.arguments), keys)
        names = [each.name for each in self.signature(keys, named).parameters if each.role == "output"]
        return [outputs[names.index(name)] for name in wanted]

    def _run_into_with_autograd(self, out: Sequence[Any], *values: Any) -> None:
        sources = _torch_autograd.differentiable(self.function, [*values, *out])
        with torch._C._AutoDispatchBelowAutograd():
            getattr(torch.ops.heddle, f"{self.name}_into").default(out, *values)
        reason = f"a call of {self.function.name} with out= has no gradient, as in PyTorch; leave out out="
        _torch_autograd.bar_gradients([*self._updated(values), *out], sources, reason)

    def _run_with_autocast(self, device: str, *values: Any) -> Any:
        lowers = self.function._native.autocast == "lower_precision"
        dtype = torch.get_autocast_dtype(device) if lowers else torch.float32
        floats = [
            isinstance(value, torch.Tensor) and value.is_floating_point() and each.role == "input"
            for each, value in zip(self.layout.arguments, values, strict=False)
        ]
        chosen = [value for value, is_float in zip(values, floats, strict=False) if is_float]
        # f64 is left alone, as PyTorch leaves it. So is a call on 8-bit floats, whose scales must stay f32.
        if all(value.dtype in (torch.float16, torch.bfloat16, torch.float32) for value in chosen):
            casts = [value.to(dtype) if is_float else value for value, is_float in zip(values, floats, strict=False)]
            values = (*casts, *values[len(casts) :])
        with torch.autocast(device, enabled=False):
            return getattr(torch.ops.heddle, self.name).default(*values)


def as_tuple(result: Any) -> tuple[Any, ...]:
    return () if result is None else tuple(result) if isinstance(result, (tuple, list)) else (result,)


# By function: the operator for its default keys, and those for keys that give it other arguments.
_usual: dict[str, Operator] = {}
_others: dict[tuple[str, _Layout], Operator] = {}


def register(function: Function) -> None:
    """Defines its usual operator, if it has a signature for its default keys."""
    try:
        layout = _layout_of(_signature(function._identity, "", (), None))
    except Error:
        return
    _usual[function._identity] = Operator(function, function._identity, layout)


def _admits(usual: _Layout, other: _Layout) -> bool:
    def shape(layout: _Layout) -> list[tuple[str, str]]:
        return [(each.name, each.role) for each in layout.arguments]

    return shape(usual) == shape(other) and usual.output_count in (None, other.output_count)


def operator_for(identity: str, keys: str, inputs: tuple[tuple[str, str, int], ...]) -> Operator:
    usual = _usual.get(identity)
    try:
        layout = _layout_of(_signature(identity, keys, inputs, None))
    except Error:
        if usual is None:
            raise
        return usual  # Autocast may yet change the types. If not, the operator meets the same error.
    if usual is not None and _admits(usual.layout, layout):
        return usual
    with _lock:
        if (identity, layout) not in _others:
            name = f"{identity}_{hashlib.sha256(repr(layout).encode()).hexdigest()[:6]}"
            _others[identity, layout] = Operator(functions[identity], name, layout)
        return _others[identity, layout]
