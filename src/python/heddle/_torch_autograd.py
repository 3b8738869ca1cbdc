"""Gradients. An operation names the one that is its gradient; with none, `backward` raises, and not the call."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import forward_ad

from heddle import _torch_inductor
from heddle._function import Function, functions
from heddle._native import Error
from heddle._torch_shapes import torch_type

if TYPE_CHECKING:
    from heddle._torch_operator import Operator


def _raise(gradient: Any, size: Sequence[int], dtype: Any, reason: str) -> Any:
    raise Error(reason)


def _stand_in(gradient: Any, size: Sequence[int], dtype: Any, reason: str) -> Any:
    return gradient.new_empty(size, dtype=dtype)


# torch.compile traces the backward pass when it compiles the forward one. So the error is an operator, which raises
# only when it runs.
_library = torch.library.Library("heddle", "FRAGMENT")
_library.define("_no_gradient(Tensor gradient, SymInt[] size, ScalarType dtype, str reason) -> Tensor")
_library.impl("_no_gradient", _raise, "CompositeExplicitAutograd")
torch.library.register_fake("heddle::_no_gradient", _stand_in, lib=_library)
_torch_inductor.announce("heddle::_no_gradient")


def _refusal(gradient: Any, like: tuple[Any, Any], reason: str) -> Any:
    return torch.ops.heddle._no_gradient(gradient.detach(), *like, reason)


def _like(value: Any) -> tuple[Any, Any] | None:
    return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else None


def differentiable(function: Function, values: Sequence[Any]) -> list[Any]:
    """Those of a call's values that autograd follows."""
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise Error(f"{function.name} has no forward-mode derivative")
    return [tensor for tensor in tensors if tensor.requires_grad] if torch.is_grad_enabled() else []


class _Barrier(torch.autograd.Function):  # type: ignore[misc]
    """Says that a tensor was just written from `sources`, in a way that has no gradient."""

    @staticmethod
    def forward(context: Any, written: Any, reason: str, *sources: Any) -> Any:
        context.mark_dirty(written)
        context.reason = reason
        context.likes = [_like(written), None, *map(_like, sources)]
        return written

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, ...]:
        wanted = zip(context.likes, context.needs_input_grad, strict=True)
        return tuple(_refusal(gradient, like, context.reason) if is_wanted else None for like, is_wanted in wanted)


def bar_gradients(written: Sequence[Any], sources: Sequence[Any], reason: str) -> None:
    for tensor in written if sources else ():
        # Autograd keeps no history for a leaf, such as a parameter that an optimizer's kernel updates.
        base = tensor if tensor._base is None else tensor._base
        if tensor.is_floating_point() and not (base.is_leaf and base.requires_grad):
            _Barrier.apply(tensor, reason, *(source for source in sources if source is not tensor))


def _gradient_of(function: Function) -> Function | None:
    name = function._native.gradient
    return function._siblings.get(name) or functions.get(name)


def inputs_of_gradient(function: Function) -> Sequence[str]:
    gradient = _gradient_of(function)
    return gradient.inputs if gradient else ()


class Call(torch.autograd.Function):  # type: ignore[misc]
    """A call that writes none of its arguments."""

    @staticmethod
    def forward(context: Any, operator: "Operator", *values: Any) -> tuple[Any, ...]:
        outputs = operator.run_below_autograd(values)
        named, keys = operator.split(values)
        context.set_materialize_grads(False)
        context.operator = operator
        context.signature = signature = operator.signature(keys, named)
        context.likes = list(map(_like, values))
        names = [each.name for each in signature.parameters if each.role == "output"]
        context.outputs = {name: _like(output) for name, output in zip(names, outputs, strict=True)}

        defaults = {each.name: each.default for each in signature.parameters if each.default is not None}
        known = defaults | named | dict(zip(names, outputs, strict=True))
        aliases = operator.function._native.gradient_aliases
        known |= {aliases[name]: value for name, value in known.items() if name in aliases}
        gradient = _gradient_of(operator.function)
        # One whose keys have no defaults cannot say yet what it takes.
        taken = {*(gradient.inputs or known), *gradient._native.scalars} if gradient else set()
        kept = {name: value for name, value in known.items() if name in taken}
        context.scalars = {name: value for name, value in kept.items() if not isinstance(value, torch.Tensor)}
        context.saved_names = [name for name in kept if name not in context.scalars]
        context.save_for_backward(*(kept[name] for name in context.saved_names))
        return outputs

    @staticmethod
    def backward(context: Any, *incoming: Any) -> tuple[Any, ...]:
        operator = context.operator
        given = {f"d{name}": value for name, value in zip(context.outputs, incoming, strict=True) if value is not None}
        if not given:
            return (None,) * len(context.needs_input_grad)
        try:
            gradient, arguments, names = _plan_gradient(context, given)
        except Error as error:
            results, reason = {}, str(error)
        else:
            outputs = gradient(**arguments)
            results = dict(zip(names, outputs if isinstance(outputs, tuple) else (outputs,), strict=True))
            reason = f"{operator.function.name}'s gradient, {gradient.name}, gives only {', '.join(names)}"

        def gradient_for(position: int) -> Any:
            source = operator.layout.arguments[position].name
            name = operator.function._native.gradient_aliases.get(f"d{source}", f"d{source}")
            return (
                results[name]
                if name in results
                else _refusal(
                    next(iter(given.values())), context.likes[position], f"{source} requires a gradient, but {reason}"
                )
            )

        return None, *(
            gradient_for(position) if is_wanted else None
            for position, is_wanted in enumerate(context.needs_input_grad[1:])
        )


def _plan_gradient(context: Any, incoming: dict[str, Any]) -> tuple[Function, dict[str, Any], list[str]]:
    """The gradient's function, its arguments and the names of its outputs. Raises `Error` if there is no such call."""
    forward = context.operator.function
    gradient = _gradient_of(forward)
    if gradient is None:
        named = forward._native.gradient
        raise Error(
            f"{forward.name}'s gradient, {named}, is not exported" if named else f"{forward.name} has no gradient"
        )
    saved = dict(zip(context.saved_names, context.saved_tensors, strict=True))
    keys = {key: value for key, value in context.signature.keys.items() if key in (gradient._native.keys or [key])}
    if "deterministic" in keys and torch.are_deterministic_algorithms_enabled():
        keys["deterministic"] = "1"
    kinds = {name: (str(tensor.dtype), tensor.dim()) for name, tensor in (incoming | saved).items()}
    signature = gradient._native.signature(keys, kinds, None)
    if unused := incoming.keys() - set(signature.inputs):
        raise Error(
            f"{gradient.name} does not take {min(unused)}, so {forward.name} has no gradient through that output"
        )

    arguments: dict[str, Any] = dict(keys)
    like = next(iter(incoming.values()))
    for parameter in (each for each in signature.parameters if each.role != "output"):
        name = parameter.name
        if name in saved or name in context.scalars:
            arguments[name] = saved[name] if name in saved else context.scalars[name]
        elif name in incoming:
            # Autograd hands out broadcast views, as for a sum.
            arguments[name] = incoming[name].to(torch_type(parameter)).contiguous()
        elif name.startswith("d") and name[1:] in context.outputs:
            arguments[name] = like.new_zeros(context.outputs[name[1:]][0], dtype=torch_type(parameter))
        elif parameter.default is None:
            raise Error(
                f"{gradient.name} takes '{name}', which is no argument of {forward.name}, nor 'd' and an output"
            )
    return gradient, arguments, [each.name for each in signature.parameters if each.role == "output"]
