"""What a frozen layer derives from its parameters is worked out once, and is never stale.

Version counters miss writes through `.data`, NumPy, shared memory and fused optimisers. So each call compares the
parameters, byte for byte, with the copies from which the result was made. On a GPU that would mean waiting for the
device, and nothing is kept there.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from neuroforest.backends.cpu import shortcuts
from neuroforest.ops.checks import FLOAT_DTYPES

Result = TypeVar("Result")


class _Entry(NamedTuple):
    function: Callable[..., Any]
    autocast: torch.dtype | None
    arguments: Sequence[Any]
    result: Any


# By owner and then by name. Held here, entries stay out of state_dicts, pickles and copies, and end with their owner.
_entries = WeakIdKeyDictionary()


def cached(owner: object, name: str, function: Callable[..., Result], *arguments: Any) -> Result:
    """function(*arguments), or the result of the last call with this `owner` and `name` if nothing has changed.

    `function` must depend on its arguments alone: floating tensors, and constants that compare with ==. The result
    is shared between calls, so it must not be changed or handed to users. Where a tensor needs a gradient, and under
    compilation, export, tracing or torch.func, this is a plain call.
    """
    if not shortcuts.is_eager():
        return function(*arguments)
    entries = _entries.get(owner, {})
    if not _can_keep([argument for argument in arguments if isinstance(argument, Tensor)]):
        entries.pop(name, None)
        return function(*arguments)
    autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
    entry = entries.get(name)
    if not (entry and (entry.function, entry.autocast) == (function, autocast) and _same(arguments, entry.arguments)):
        # Made outside inference mode, the result can serve a later call whose input needs a gradient.
        with torch.inference_mode(False), torch.no_grad():
            copies = [_copy(argument) for argument in arguments]
            entry = entries[name] = _Entry(function, autocast, copies, function(*copies))
        _entries[owner] = entries
    return entry.result


def _can_keep(tensors: Sequence[Tensor]) -> bool:
    trains = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return not trains and all(tensor.dtype in FLOAT_DTYPES for tensor in tensors) and shortcuts.can_take(tensors)


def _copy(argument: Any) -> Any:
    return argument.clone(memory_format=torch.contiguous_format) if isinstance(argument, Tensor) else argument


def _same(arguments: Sequence[Any], copies: Sequence[Any]) -> bool:
    def same(argument: Any, copy: Any) -> bool:
        if isinstance(argument, Tensor) and isinstance(copy, Tensor):
            return shortcuts.same_bits(argument, copy)
        return type(argument) is type(copy) and argument == copy

    return len(arguments) == len(copies) and all(map(same, arguments, copies))
