"""Encoding a few rows at once, where pandas' cost for each column would be most of a prediction's time."""

from typing import Any

import numpy as np
import pandas as pd

from neuroforest.training.column_kinds import LARGEST_NUMBER
from neuroforest.training.columns import CategoryColumn, NumberColumn, TableEncoder
from neuroforest.training.scaling import standardised
from neuroforest.training.spellings import category_text

_PLAIN_NUMBERS = {float, int, bool}


class FewRowsEncoder:
    """Gives just what `TableEncoder.encode` does. It takes plain numbers together, and looks known categories up.

    Any other column is left to its own encoder.
    """

    def __init__(self, encoder: TableEncoder) -> None:
        self.encoder, self.width = encoder, encoder.shape[0]
        self.names = [column.name for column in encoder.columns]
        self.spans = encoder.spans
        numbers = {index: column for index, column in enumerate(encoder.columns) if type(column) is NumberColumn}
        self.numeric = list(numbers)
        self.scales = np.array([(c.median, c.mean, c.deviation) for c in numbers.values()]).reshape(-1, 3).T
        self.number_features = np.array([self.spans[index][0].start for index in numbers], int)
        self.is_flagged = np.array([column.flags_missing for column in numbers.values()], bool)
        self.flag_features = np.array([self.spans[index][1].start for index in numbers], int)[self.is_flagged]
        self.known = {
            index: _known_features(column) if isinstance(column, CategoryColumn) else {}
            for index, column in enumerate(encoder.columns)
            if index not in numbers
        }

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        places = {name: place for place, name in enumerate(table.columns.tolist())}
        if len(places) < table.shape[1] or not all(name in places for name in self.names):
            return self.encoder.encode(table)
        cells = table.to_numpy(dtype=object)[:, [places[name] for name in self.names]]
        features = np.empty((len(cells), self.width), np.float32)
        left = [] if self._encode_numbers(cells[:, self.numeric], features) else list(self.numeric)
        left += [index for index in self.known if not self._look_up(index, cells[:, index], features)]
        for index in sorted(left):
            numbers, flags = self.spans[index]
            self.encoder.columns[index].encode(table[self.names[index]], features[:, numbers], features[:, flags])
        return features

    def _encode_numbers(self, cells: np.ndarray, features: np.ndarray) -> bool:
        plain = [np.nan if cell is None or cell is pd.NA else cell for cell in cells.flat]
        if any(type(cell) not in _PLAIN_NUMBERS or abs(cell) > LARGEST_NUMBER for cell in plain):
            return False
        values = np.array(plain, float).reshape(cells.shape)
        features[:, self.number_features] = standardised(values, *self.scales)
        features[:, self.flag_features] = np.isnan(values[:, self.is_flagged])
        return True

    def _look_up(self, index: int, cells: np.ndarray, features: np.ndarray) -> bool:
        numbers, flags = self.spans[index]
        for row, cell in enumerate(cells):
            found = self.known[index].get(category_text(cell)) if _is_spelt_one_way(cell) else None
            if found is None:
                return False
            features[row, numbers], features[row, flags] = found
        return True


def _known_features(column: CategoryColumn) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    texts = list(dict.fromkeys(["", *(column.rates or column.one_hot)]))
    numbers, flags = (np.empty((len(texts), width), np.float32) for width in column.widths)
    column.encode(pd.Series(texts, dtype=object), numbers, flags)
    return dict(zip(texts, zip(numbers, flags)))


def _is_spelt_one_way(cell: Any) -> bool:
    """A fraction's digits depend on its column's dtype, which the cell has lost."""
    is_float = type(cell) is float and (cell.is_integer() or cell != cell)
    return is_float or type(cell) in (str, int, bool) or cell is None or cell is pd.NA
