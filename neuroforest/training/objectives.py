"""What a table model's raw output means, and how wrong it is: one class for each kind of target and loss.

`raw` is [..., B, width], so several models may be stacked in front. `y` and `weights` are those of `Rows`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from neuroforest.training.data import Task

SIMD_LANES = 16
LEAST_SHARE = 1e-6  # keeps a starting value finite where a class or a count never occurs
LEAST_TAIL_ROWS = 50  # beyond a sample's quantile, for it to have next to no bias
MOST_LOG_RATE = 30.0  # of a Poisson mean over the targets' mean
POISSON_DAMPING = 0.7  # Newton's step overshoots where a count is far above its mean


@dataclass(frozen=True)
class Objective(ABC):
    outputs: int

    @property
    def width(self) -> int:
        """Columns of the raw output."""
        return self.outputs

    @abstractmethod
    def losses(self, raw: Tensor, y: Tensor) -> Tensor:
        """Each row's loss [..., B]. It waits for no device, so a CUDA graph can hold it."""

    def link(self, raw: Tensor) -> Tensor:
        """Probabilities, or values in the units of `y`: [..., B, outputs]."""
        return raw

    @abstractmethod
    def start(self, y: Tensor, weights: Tensor) -> Tensor:
        """The best constant raw output [width]."""

    @abstractmethod
    def derivatives(self, raw: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Unweighted gradients and curvatures, shaped as `raw`. A leaf's step is -sum(gradient) / sum(curvature)."""

    def correction(self, raw: Tensor, y: Tensor, weights: Tensor, folds: Tensor | None = None) -> Tensor:
        """What to add to a finished model's raw output [width], given that output [B, width] on held-out rows.

        With `folds` [B], the model is a mean of members, and each row's output is that of one.
        """
        return raw.new_zeros(raw.shape[-1])

    def errors(self, predictions: Tensor, y: Tensor) -> Tensor:
        """Each row's error [..., B], from what `link` gives: by default squared, which for classes is Brier's."""
        return (predictions - self.expected(y)).square().sum(dim=-1)

    def expected(self, y: Tensor) -> Tensor:
        """A faultless model's predictions [B, outputs]."""
        return y


class Classes(Objective):
    """Log-loss. Two classes take one column, the second's log-odds, or else a logit each."""

    @property
    def width(self) -> int:
        return 1 if self.outputs == 2 else self.outputs

    def losses(self, raw: Tensor, y: Tensor) -> Tensor:
        if raw.shape[-1] == 1:
            return F.softplus(raw[..., 0] * (1 - 2 * y))
        return -_over_classes(torch.log_softmax, raw).gather(-1, y.expand(raw.shape[:-1])[..., None])[..., 0]

    def link(self, raw: Tensor) -> Tensor:
        return torch.cat([-raw, raw], dim=-1).sigmoid() if raw.shape[-1] == 1 else raw.softmax(dim=-1)

    def start(self, y: Tensor, weights: Tensor) -> Tensor:
        logits = (y.bincount(weights, self.outputs) / weights.sum()).clamp(min=LEAST_SHARE).log()
        return logits[1:] - logits[0] if self.width == 1 else logits - logits.mean()

    def derivatives(self, raw: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if raw.shape[-1] == 1:
            return _logistic_derivatives(raw.sigmoid(), y[..., None])
        return _logistic_derivatives(_over_classes(torch.softmax, raw), self.expected(y))

    def expected(self, y: Tensor) -> Tensor:
        return F.one_hot(y, self.outputs).float()


class Labels(Objective):
    """Several labels, each present or not: the sum of their log-losses."""

    def losses(self, raw: Tensor, y: Tensor) -> Tensor:
        return F.softplus(raw * (1 - 2 * y)).sum(dim=-1)

    def link(self, raw: Tensor) -> Tensor:
        return raw.sigmoid()

    def start(self, y: Tensor, weights: Tensor) -> Tensor:
        return _mean(y, weights).logit(LEAST_SHARE)

    def derivatives(self, raw: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return _logistic_derivatives(raw.sigmoid(), y)


class SquaredError(Objective):
    def losses(self, raw: Tensor, y: Tensor) -> Tensor:
        return self.errors(raw, y)

    def start(self, y: Tensor, weights: Tensor) -> Tensor:
        return _mean(y, weights)

    def derivatives(self, raw: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return raw - y, torch.ones_like(raw)


@dataclass(frozen=True)
class Quantile(Objective):
    """Twice the pinball loss, which at a level of 0.5 is the absolute error."""

    level: float

    def losses(self, raw: Tensor, y: Tensor) -> Tensor:
        return 2 * torch.maximum(self.level * (y - raw), (1 - self.level) * (raw - y)).sum(dim=-1)

    def start(self, y: Tensor, weights: Tensor) -> Tensor:
        values, order = y.sort(dim=0)
        weight_so_far = weights.double()[order].cumsum(dim=0)
        below = (weight_so_far < self.level * weight_so_far[-1]).sum(dim=0, keepdim=True)
        return values.gather(0, below)[0]

    def derivatives(self, raw: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The loss has no curvature, but its mean has: the residuals' density, which their spread stands for."""
        residuals = raw - y
        sizes = residuals[..., :: residuals.shape[-2] // 4096 + 1, :].abs()
        cap = sizes.kthvalue(max(1, round(0.9 * sizes.shape[-2])), dim=-2, keepdim=True).values  # against outliers
        spread = torch.where(cap > 0, sizes.minimum(cap), sizes).mean(dim=-2, keepdim=True)
        slopes = (residuals > 0) * (1 - self.level) - (residuals < 0) * self.level
        return slopes * spread * (1.5 / (self.level * (1 - self.level)) ** 0.5), torch.ones_like(raw)

    def correction(self, raw: Tensor, y: Tensor, weights: Tensor, folds: Tensor | None = None) -> Tensor:
        """A model covers its level on the rows that it has learnt, and too few or too many of the others.

        The members' own offsets cancel in their mean, so with enough rows each is measured alone.
        """
        residuals, members = y - raw, [] if folds is None else [folds == fold for fold in folds.unique()]
        counts = [int(weights[own].count_nonzero()) for own in members]
        if min(counts, default=0) * min(self.level, 1 - self.level) < LEAST_TAIL_ROWS:
            return self.start(residuals, weights)
        return torch.stack([self.start(residuals[own], weights[own]) for own in members]).mean(dim=0)

    def errors(self, predictions: Tensor, y: Tensor) -> Tensor:
        return self.losses(predictions, y)


class Poisson(Objective):
    """Half the Poisson deviance. The raw output is the logarithm of the mean."""

    def losses(self, raw: Tensor, y: Tensor) -> Tensor:
        return (self.link(raw) - y * raw.clamp(max=MOST_LOG_RATE) + torch.xlogy(y, y) - y).sum(dim=-1)

    def link(self, raw: Tensor) -> Tensor:
        return raw.clamp(max=MOST_LOG_RATE).exp()

    def start(self, y: Tensor, weights: Tensor) -> Tensor:
        return _mean(y, weights).clamp(min=LEAST_SHARE).log()

    def derivatives(self, raw: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Some of the count stands in the curvature, so that no step is above 1 / (1 - POISSON_DAMPING)."""
        mean = self.link(raw)
        return mean - y, torch.lerp(y.expand_as(mean), mean, POISSON_DAMPING)

    def errors(self, predictions: Tensor, y: Tensor) -> Tensor:
        return self.losses(predictions.clamp(min=torch.finfo(predictions.dtype).tiny).log(), y)


def objective_for(task: Task) -> Objective:
    if not task.regression:
        return Labels(task.outputs) if task.multilabel else Classes(task.outputs)
    if task.loss in ("absolute_error", "quantile"):
        return Quantile(task.outputs, task.quantile if task.loss == "quantile" else 0.5)
    return {"squared_error": SquaredError, "poisson": Poisson}[task.loss](task.outputs)


def _over_classes(softmax: Callable[..., Tensor], raw: Tensor) -> Tensor:
    """Along a last axis that fills no SIMD vector, torch's CPU kernel takes ten times as long as along another."""
    dtype = torch.promote_types(raw.dtype, torch.float32)
    return softmax(raw.mT, -2, dtype).mT if raw.shape[-1] < SIMD_LANES else softmax(raw, -1, dtype)


def _mean(y: Tensor, weights: Tensor) -> Tensor:
    return (y * weights[:, None]).sum(dim=0) / weights.sum()


def _logistic_derivatives(probabilities: Tensor, expected: Tensor) -> tuple[Tensor, Tensor]:
    return probabilities - expected, probabilities * (1 - probabilities)
