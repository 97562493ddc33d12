"""Standardising numbers of any size."""

from typing import Any

import numpy as np


def deviations(values: np.ndarray, axis: int | tuple[int, ...] = 0) -> np.ndarray:
    """Standard deviations of what is not NaN, also of numbers whose squares would vanish or overflow."""
    if values.dtype != np.float64:  # the square of any narrower number fits in float64
        return np.nanstd(values, axis, float)
    _, exponents = np.frexp(np.fmax.reduce(np.abs(values), axis, keepdims=True))
    return np.ldexp(np.nanstd(np.ldexp(values, -exponents), axis), exponents.squeeze(axis))


def standardised(values: np.ndarray, median: Any, mean: Any, deviation: Any) -> np.ndarray:
    """Each of the three is a number, or has one for each column of `values`."""
    return squash((np.where(np.isnan(values), median, values) - mean) / deviation)


def squash(values: np.ndarray) -> np.ndarray:
    return values / np.hypot(1, values / 3)
