"""Checks of the settings that users give by name."""

import os
from collections.abc import Sequence


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def is_switched_on(variable: str) -> bool:
    """An environment variable that is 1 unless it is set to 0."""
    setting = os.environ.get(variable) or "1"
    if setting not in ("0", "1"):
        raise ValueError(f"{variable} must be 0 or 1, got {setting!r}")
    return setting == "1"
