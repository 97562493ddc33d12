"""A forest for tables, with a learned warp of each numeric column."""

import torch
from torch import Tensor, nn

from neuroforest.nn import NeuralForest
from neuroforest.nn.base import check_features, checked_count


class LearnedWarp(nn.Module):
    """Adds a learned piecewise-linear function of each feature to that feature: [..., F] -> [..., F].

    An oblique split is linear in its inputs; the warp lets it see thresholds and bumps in single columns.
    It starts as the identity. Call `initialize_from` to place the ramps.
    """

    starts: Tensor
    slopes: Tensor
    means: Tensor

    def __init__(self, features: int, ramps: int) -> None:
        super().__init__()
        self.heights = nn.Parameter(torch.zeros(features, ramps))
        for name in ("starts", "slopes", "means"):
            self.register_buffer(name, torch.zeros(features, ramps))

    @torch.no_grad()
    def initialize_from(self, x: Tensor) -> None:
        """Run each feature's ramps between quantiles of its distinct values in x [N, F], and centre them."""
        self.slopes.zero_()
        for feature, column in enumerate(x.T):
            values = column.unique()
            count = min(self.starts.shape[1], len(values) - 1)
            knots = values[torch.linspace(0, len(values) - 1, count + 1).round().long()]
            starts, slopes = knots[:-1], 1 / knots.diff().clamp(min=1e-6)
            self.starts[feature, :count], self.slopes[feature, :count] = starts, slopes
            self.means[feature] = _ramps(column, self.starts[feature], self.slopes[feature]).mean(dim=0)

    def forward(self, x: Tensor) -> Tensor:
        return x + ((_ramps(x, self.starts, self.slopes) - self.means) * self.heights).sum(dim=-1)


class TableForest(nn.Module):
    """Warp, noise and a learned scale, then a forest with logit leaves: [..., in_features] -> [..., out_features].

    Inputs should be standardised. The first `numbers` features are continuous, and only they are warped
    and, in training, given noise of deviation `noise`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        numbers: int,
        trees: int = 128,
        depth: int = 6,
        ramps: int = 48,
        noise: float = 0.15,
    ) -> None:
        super().__init__()
        if checked_count("numbers", numbers, least=0) > checked_count("in_features", in_features):
            raise ValueError(f"numbers must be at most in_features, {in_features}, got {numbers}")
        self.numbers, self.noise = numbers, noise
        self.warp = LearnedWarp(numbers, checked_count("ramps", ramps, least=0))
        self.scale = nn.Parameter(torch.ones(in_features))
        self.forest = NeuralForest(in_features, out_features, trees=trees, depth=depth, leaves="logit")
        nn.init.normal_(self.forest.weight, std=3 * in_features**-0.5)

    def initialize_from(self, x: Tensor) -> None:
        """Place the ramps and the splits among the rows of x."""
        check_features(x, self.forest.in_features)
        self.warp.initialize_from(x.reshape(-1, x.shape[-1])[:, : self.numbers])
        self.forest.initialize_from(x, rescale=False)

    def features(self, x: Tensor) -> Tensor:
        """What the splits see."""
        check_features(x, self.forest.in_features)
        numbers = self.warp(x[..., : self.numbers])
        if self.training and self.noise:
            numbers = numbers + self.noise * torch.randn_like(numbers)
        return torch.cat([numbers, x[..., self.numbers :]], dim=-1) * self.scale

    def forward(self, x: Tensor) -> Tensor:
        return self.forest(self.features(x))


def _ramps(x: Tensor, starts: Tensor, slopes: Tensor) -> Tensor:
    return ((x[..., None] - starts) * slopes).clamp(0, 1)
