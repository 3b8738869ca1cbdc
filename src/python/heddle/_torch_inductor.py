"""Tells Inductor about operators before it meets them.

On meeting one that it does not know, it formats the arguments for its log. That follows every path through the calls
before them, so for a loss at the end of a deep model it never ends.
"""

import sys

import torch

from heddle._import_hook import when_imported

_LOWERING = "torch._inductor.lowering"
#: Inductor keeps the inputs' strides unasked only for operators that it does not know. Older releases lack this tag.
KEEPS_STRIDES = getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order)

_names: list[str] = []


def _update() -> None:
    if _LOWERING in sys.modules:
        sys.modules[_LOWERING].FALLBACK_ALLOW_LIST.update(_names)


def announce(name: str) -> None:
    _names.append(name)
    _update()


when_imported(_LOWERING, _update)
