"""Signals and images as model inputs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from neuroforest.training.column_kinds import LARGEST_NUMBER, as_numbers, holds_dates, holds_numbers, refuse_dates
from neuroforest.training.data import Inputs, Kind
from neuroforest.training.frames import require_columns
from neuroforest.training.scaling import deviations, squash

BRIGHT_BYTE = 32  # no image on a scale of 0 to 1 comes near it


@dataclass(frozen=True)
class ArrayEncoder:
    """Scales images to [0, 1] and standardises signals, channel by channel. Bytes stay bytes until used.

    For a model that takes neither, it flattens them and treats each value like a table's numeric column.
    """

    source_shape: list[int]
    columns: list[str]  # the table columns that hold a signal's samples, if it comes from a table
    offsets: list[float]
    scales: list[float]
    flatten: bool

    @classmethod
    def fit(cls, inputs: Inputs, kinds: tuple[Kind, ...]) -> ArrayEncoder:
        columns = list(inputs.columns) if isinstance(inputs, pd.DataFrame) else []
        array = _as_array(inputs, columns)
        flatten = ("image" if array.ndim == 4 else "signal") not in kinds
        if flatten or array.ndim == 3:
            values = array.reshape(len(array), -1, 1) if flatten else array
            offsets, scales = np.nanmean(values, (0, 2), float), deviations(values, (0, 2))
        elif array.dtype == np.uint8:
            offsets, scales = np.zeros(1), np.full(1, 255.0)
        else:
            offsets = np.full(1, np.nanmin(array), float)
            scales = np.nanmax(array) - offsets
        offsets, scales = np.nan_to_num(offsets), np.where(scales > 0, scales, 1.0)
        return cls(list(array.shape[1:]), columns, offsets.tolist(), scales.tolist(), flatten)

    @property
    def shape(self) -> tuple[int, ...]:
        return (int(np.prod(self.source_shape)),) if self.flatten else tuple(self.source_shape)

    @property
    def numbers(self) -> int:
        return self.shape[0] if self.flatten else 0

    @property
    def usual_largest(self) -> float:
        """About how large the training rows' values were."""
        return np.max(np.add(self.offsets, self.scales))

    def encode(self, inputs: Inputs) -> np.ndarray:
        array = _as_array(inputs, self.columns)
        if list(array.shape[1:]) != self.source_shape:
            raise ValueError(f"the model takes rows of shape {self.source_shape}, not {list(array.shape[1:])}")
        if array.ndim == 4 and array.size:
            self._check_pixel_scale(array)
        if array.dtype == np.uint8 and (self.offsets, self.scales, self.flatten) == ([0], [255], False):
            return np.require(array, requirements=["C", "W"])
        array = array.reshape(-1, *self.shape)
        by_channel = (-1,) + (1,) * (array.ndim - 2)
        offsets, scales = np.reshape(self.offsets, by_channel), np.reshape(self.scales, by_channel)
        fits_float32 = scales.min() > 1e-20 and scales.max() < 1e20
        scaled = np.subtract(array, offsets, out=np.empty(array.shape, np.float32 if fits_float32 else float))
        scaled /= scales
        scaled = np.nan_to_num(scaled.astype(np.float32, copy=False), copy=False)
        return squash(scaled) if self.flatten else scaled

    def _check_pixel_scale(self, images: np.ndarray) -> None:
        usual = self.usual_largest
        if usual > BRIGHT_BYTE and images.dtype.kind == "f" and 0 < _largest(images) <= 1:
            raise ValueError("the model learnt from pixels of 0 to 255, and these are 0 to 1: multiply them by 255")
        if usual <= 2 and images.dtype == np.uint8 and images.max() > BRIGHT_BYTE:
            raise ValueError("the model learnt from pixels of 0 to 1, and these are bytes: divide them by 255")


def is_signal(table: pd.DataFrame, stated: bool | None) -> bool:
    """Unless stated: are there many columns, of one scale, each much like the next?"""
    if stated is not None:
        return stated
    if min(table.shape) < 32 or not all(holds_numbers(c) and not holds_dates(c) for _, c in table.items()):
        return False
    samples = _as_array(table.iloc[:: len(table) // 2000 + 1], list(table.columns))[:, 0]
    spread = deviations(samples)
    if not spread.min() > spread.max() / 4:
        return False
    standard = (samples - samples.mean(axis=0)) / spread
    return bool((standard[:, 1:] * standard[:, :-1]).mean() > 0.7)


def _as_array(inputs: Inputs, columns: list[str]) -> np.ndarray:
    if isinstance(inputs, pd.DataFrame):
        if not columns:
            raise ValueError("the model takes signals or images that this table does not hold")
        require_columns(inputs, columns)
        samples = []
        for name in columns:
            refuse_dates(name, column := inputs[name])
            samples.append(as_numbers(name, column))
        return np.stack(samples, axis=1)[:, None]
    if inputs.ndim not in (3, 4):
        raise ValueError(f"inputs must be a table, signals [N, C, L] or images [N, C, H, W]; got {inputs.shape}")
    if inputs.dtype.kind == "f" and _largest(inputs) > LARGEST_NUMBER:
        raise ValueError("the inputs hold infinity or a number beyond 1e150")
    return inputs


def _largest(values: np.ndarray) -> float:
    """In size, of those that are not NaN."""
    return float(max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0)))
