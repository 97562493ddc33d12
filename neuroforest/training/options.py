"""Options, declared once: each is a command-line flag, an estimator parameter and a key in the saved JSON."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, get_type_hints

from neuroforest.backends.settings import check_choice


def option(
    help: str,
    default: Any = None,
    *,
    choices: Sequence[str] = (),
    least: float = 0,
    most: float = math.inf,
) -> Any:
    """A field of type bool, int, float, str or tuple[int, ...]. `least` and `most` bound its numbers.

    An option that is None gets its value from `Recipe.defaults`, once the data is known.
    """
    return field(default=default, metadata={"help": help, "choices": choices, "least": least, "most": most})


@dataclass(kw_only=True)
class Options:
    """What every model's training can be told."""

    epochs: int = option("passes over the training rows", least=1)
    batch_size: int = option("rows in a step, over all processes", least=1)
    learning_rate: float = option("peak learning rate")
    validation: float = option("share of the rows held out to choose the best epoch; 0 keeps the last", most=0.9)
    patience: int = option("stop after this many epochs with no better validation error; 0 never stops", 0)
    autocast: bool = option("train in bfloat16 where the hardware is fast at it")


def checked_values(options: Options) -> dict[str, Any]:
    """The options as plain Python values. One of the wrong type or out of range raises ValueError."""
    types = get_type_hints(type(options))
    values = {}
    for spec in fields(options):
        value = getattr(options, spec.name)
        values[spec.name] = _checked(
            spec.name, spec.default if value is None else value, types[spec.name], spec.metadata
        )
    return values


def _checked(name: str, value: Any, kind: Any, limits: Any) -> Any:
    if value is None:
        return None
    if kind is str:
        if limits["choices"]:
            check_choice(name, value, limits["choices"])
        return str(value)
    if kind is bool:
        if value not in (True, False):
            raise ValueError(f"{name} must be True or False; got {value!r}")
        return bool(value)
    if kind == tuple[int, ...]:
        if not isinstance(value, tuple | list):
            raise ValueError(f"{name} must be a tuple of whole numbers; got {value!r}")
        return tuple(_checked(name, item, int, limits) for item in value)
    least, most = limits["least"], limits["most"]
    if kind is int and isinstance(value, int) and value >= 2**31:
        raise ValueError(f"{name} is far too large: {value}")
    is_number = isinstance(value, numbers.Integral if kind is int else numbers.Real) and math.isfinite(value)
    if not (is_number and least <= value <= most):
        noun = "a whole number" if kind is int else "a number"
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {noun} {bounds}; got {value!r}")
    return kind(value)
