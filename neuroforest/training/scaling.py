"""Standardising numbers of any size."""

from typing import Any

import numpy as np


def deviations(values: np.ndarray) -> np.ndarray:
    """Standard deviations along the first axis, also of numbers whose squares would vanish or overflow."""
    _, exponents = np.frexp(np.abs(values).max(axis=0))
    return np.ldexp(np.ldexp(values, -exponents).std(axis=0), exponents)


def standardised(values: np.ndarray, median: Any, mean: Any, deviation: Any) -> np.ndarray:
    """Each of the three is a number, or has one for each column of `values`."""
    return squash((np.where(np.isnan(values), median, values) - mean) / deviation)


def squash(values: np.ndarray) -> np.ndarray:
    return values / np.hypot(1, values / 3)
