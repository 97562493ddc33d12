"""How much each part of a mixed model counts, from their outputs for rows that they have not learnt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from neuroforest.training.data import Rows
from neuroforest.training.objectives import Objective

MOST_VALUES = 2**15  # of one part's outputs, in the search for two numbers
SHARES = (0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98)  # with none, all of a part's epochs would tie
GAINS = (0.84, 0.89, 0.93, 0.96, 0.98, 0.99, 1.0, 1.01, 1.02, 1.04, 1.08, 1.13, 1.2, 1.3)
# The deviations of normal priors around an even mix, which is what few rows should leave it at.
SHARE_DEVIATION, LOG_GAIN_DEVIATION = 0.3, 0.15


@dataclass(frozen=True)
class Mix:
    """offset + the sum over the parts of weight * (output - start)."""

    weights: list[float]
    offset: Tensor

    @classmethod
    def even(cls, parts: int, start: Tensor) -> "Mix":
        return cls([1 / parts] * parts, start)

    def of(self, outputs: Sequence[Tensor], start: Tensor) -> Tensor:
        return sum((weight * (own - start) for weight, own in zip(self.weights, outputs)), self.offset)


def fit_mix(outputs: Sequence[Tensor], start: Tensor, rows: Rows, objective: Objective) -> Mix:
    """For one or two parts' raw `outputs` [N, C] for `rows`, all on the CPU: their shares, and then a gain on both."""
    sample = slice(None, None, math.ceil(min(outputs[0].numel() / MOST_VALUES, len(rows) / 256)))
    steps, sampled = torch.stack([own[sample] for own in outputs]) - start, rows.take(sample)
    at_once = max(1, 16 * MOST_VALUES // steps[0].numel())

    def best(weights: Tensor, surprise: Tensor) -> Tensor:
        mixes = (torch.tensordot(some, steps, 1) + start for some in weights.split(at_once))
        losses = torch.cat([objective.losses(raw, sampled.y) @ sampled.weights for raw in mixes])
        return weights[(len(sampled) * losses.clamp(min=1e-20).log() + surprise.square()).argmin()]

    weights, shares, gains = torch.ones(1), torch.tensor(SHARES), torch.tensor(GAINS)
    if len(outputs) == 2:
        weights = best(torch.stack([shares, 1 - shares], dim=1), (shares - 0.5) / SHARE_DEVIATION)
    mix = Mix(best(gains[:, None] * weights, gains.log() / LOG_GAIN_DEVIATION).tolist(), start)
    return Mix(mix.weights, start + objective.correction(mix.of(outputs, start), rows.y, rows.weights, rows.folds))
