"""Each column's share of a raw prediction: Shapley values, sampled along chains from reference rows.

A chain turns a reference row into the row to explain, a column at a time, and credits each column with the step that
it caused. So the shares add up exactly, across hard splits, gaps and categories too, where a gradient says nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from neuroforest.training.scaling import deviations

RawOutput = Callable[[np.ndarray], np.ndarray]  # encoded rows [N, F] to [N, outputs]

ROWS_DRAWN = 4096
SAMPLE_ROWS = 256
MOST_REFERENCES, FEWEST_REFERENCES = 32, 8
STEPS_A_ROW = 2048  # wide tables get fewer references, to stay near this
STEPS_FOR_IMPORTANCES = 2**17
OUTPUTS_A_STEP = 32  # with more, a prediction counts as several
VALUES_AT_ONCE = 2**20
DRAWS = 16  # of the references. Those whose mean output is nearest to the training rows' are kept
NEIGHBOURS = 16  # at least so many rows lend their cells to each made-up one
PREFIX = "explanations."


@dataclass(frozen=True, eq=False)
class Background:
    """Made-up encoded rows that stand for the training rows, so that a saved model need hold none of those."""

    references: np.ndarray  # where chains start; their mean raw output is the baseline
    sample: np.ndarray  # the rows that importances average over

    @classmethod
    def like(cls, x: np.ndarray, raw: RawOutput, column_of: np.ndarray) -> Background:
        """From training rows. `column_of` [F] numbers the column of each feature from 0."""
        outputs = raw(x)
        x = x[np.lexsort((outputs.max(axis=1), outputs.argmax(axis=1)))]
        count = min(max(STEPS_A_ROW // (column_of.max() + 1), FEWEST_REFERENCES), MOST_REFERENCES, len(x))
        candidates = _made_up(x, DRAWS, count, column_of)
        spreads = deviations(outputs) + np.finfo(np.float32).tiny
        misses = [np.linalg.norm((raw(rows).mean(axis=0) - outputs.mean(axis=0)) / spreads) for rows in candidates]
        return cls(candidates[np.argmin(misses)].copy(), _made_up(x, 1, min(SAMPLE_ROWS, len(x)), column_of)[0])

    @classmethod
    def taken_from(cls, state: dict[str, torch.Tensor], features: int) -> Background | None:
        """The reverse of `state`, which removes its entries."""
        if PREFIX + "references" not in state:
            return None
        parts = [state.pop(PREFIX + name).float().numpy() for name in ("references", "sample")]
        if not all(len(part) and part.shape[1:] == (features,) for part in parts):
            raise ValueError(f"its rows for explanations do not have {features} features")
        return cls(*parts)

    def state(self) -> dict[str, torch.Tensor]:
        return {PREFIX + name: torch.from_numpy(rows) for name, rows in vars(self).items()}

    def shares(self, raw: RawOutput, x: np.ndarray, column_of: np.ndarray) -> np.ndarray:
        """[N, columns, outputs]. A row's shares do not depend on the rows beside it."""
        return _shares(raw, x, self.references, column_of)

    def mean_sizes(self, raw: RawOutput, column_of: np.ndarray) -> np.ndarray:
        """Each column's mean absolute share [columns, outputs]. In wide tables, a row gets only some of the chains."""
        columns, outputs = column_of.max() + 1, raw(self.references[:1]).shape[1]
        steps = len(self.sample) * len(self.references) * columns * math.ceil(outputs / OUTPUTS_A_STEP)
        blocks = max(1, min(steps // STEPS_FOR_IMPORTANCES, len(self.references) // 2))
        sizes = np.zeros((columns, outputs))
        for block in range(blocks):
            sample, references = self.sample[block::blocks], self.references[block::blocks]
            for rows in np.array_split(sample, math.ceil(len(sample) * sizes.size / VALUES_AT_ONCE)):
                sizes += np.abs(_shares(raw, rows, references, column_of)).sum(axis=0)
        return sizes / len(self.sample)


def _made_up(x: np.ndarray, draws: int, count: int, column_of: np.ndarray) -> np.ndarray:
    """Rows [draws, count, F] whose columns hold their evenly spaced quantiles in `x`, which is sorted by prediction.

    Each cell takes its rank from another row of much the same prediction, so columns that matter stay correlated.
    """
    random = np.random.RandomState(0)
    spaced = ((np.arange(count) + 0.5) * len(x) / count).astype(int)
    window = min(max(len(x) // count, NEIGHBOURS), len(x))
    first_lender = np.clip(spaced - window // 2, 0, len(x) - window)
    rows = np.empty((draws, count, x.shape[1]), np.float32)
    for features in np.split(np.argsort(column_of, kind="stable"), np.bincount(column_of).cumsum()[:-1]):
        cells = x[:, features]
        order = np.lexsort((random.rand(len(x)), *cells.T[::-1]))
        lent_ranks = np.argsort(order)[first_lender + random.randint(window, size=(draws, count))]
        rows[:, :, features] = cells[order[spaced]][lent_ranks.argsort(kind="stable").argsort()]
    return rows


def _shares(raw: RawOutput, x: np.ndarray, references: np.ndarray, column_of: np.ndarray) -> np.ndarray:
    columns, starts = column_of.max() + 1, raw(references)
    orders = _orders(len(references), columns)
    turn_of = orders.argsort().astype(np.int32)[:, column_of]  # when each feature changes, in each chain
    shares = np.zeros((len(x), columns, starts.shape[1]))
    walks, walks_at_once = len(x) * len(references), max(1, VALUES_AT_ONCE // (columns * starts.shape[1] + x.shape[1]))
    for first in range(0, walks, walks_at_once):
        rows, chains = np.divmod(np.arange(first, min(first + walks_at_once, walks)), len(references))
        walk, turns, steps = _steps(raw, references[chains], x[rows], starts[chains], turn_of[chains], columns)
        np.add.at(shares, (rows[walk], orders[chains[walk], turns]), steps)
    return shares / len(references)


def _orders(chains: int, columns: int) -> np.ndarray:
    """Every other one is the last reversed, so that each pair of columns comes equally often in both orders."""
    random = np.random.RandomState(0)  # whose numbers no version of NumPy changes
    orders = np.repeat([random.permutation(columns) for _ in range(0, chains, 2)], 2, axis=0)
    orders[1::2] = orders[::2, ::-1]
    return orders[:chains]


def _steps(
    raw: RawOutput, origins: np.ndarray, ends: np.ndarray, starts: np.ndarray, turn_of: np.ndarray, columns: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each walk goes from an origin, whose output is its start, to an end. Gives each step's walk, turn and size."""
    changes = np.zeros((len(ends), columns), bool)  # a cell that equals the origin's needs no prediction
    differs = ends != origins
    changes[differs.nonzero()[0], turn_of[differs]] = True
    walks, turns = changes.nonzero()
    after, size = np.empty((len(walks), starts.shape[1])), max(1, VALUES_AT_ONCE // ends.shape[1])
    for part in (slice(first, first + size) for first in range(0, len(walks), size)):
        own = walks[part]
        after[part] = raw(np.where(turn_of[own] <= turns[part, None], ends[own], origins[own]))
    is_first = np.diff(walks, prepend=-1) > 0
    return walks, turns, after - np.where(is_first[:, None], starts[walks], np.roll(after, 1, axis=0))
