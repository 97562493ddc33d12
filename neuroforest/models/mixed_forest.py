"""The default model for tables: bagged oblique forests, plus axis-aligned trees over the columns' ranks."""

from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from typing_extensions import Self

from neuroforest import ops
from neuroforest.models.table_forest import TableForest
from neuroforest.nn import AxisForest

KNOTS = 127
FEW_ROWS = 8  # for which the host's cost of a call for each member would be most of the time
ROWS_AT_ONCE = 512  # whose ramps stay in a CPU's cache


class Ranks(nn.Module):
    """Turns the first `numbers` features into ranks from 0 to 1, along straight pieces: [..., F] -> [..., F].

    A rank is the mean of two, among the rows and among the distinct values, so a common value leaves the others room.
    """

    knots: Tensor
    pieces: Tensor

    def __init__(self, numbers: int) -> None:
        super().__init__()
        self.register_buffer("knots", torch.zeros(numbers, KNOTS))
        self.register_buffer(
            "pieces", torch.zeros(3, numbers, KNOTS + 1)
        )  # where each starts, its rank there, its slope

    def initialize_from(self, x: Tensor) -> None:
        """x is on the CPU."""
        for feature in range(len(self.knots)):
            values, counts = np.unique(x[:, feature].numpy(), return_counts=True)
            ranks = (counts.cumsum() - counts / 2) / counts.sum() / 2 + np.linspace(0, 0.5, len(values))
            if len(values) > KNOTS:
                chosen = np.searchsorted(ranks, np.linspace(ranks[0], ranks[-1], KNOTS))
            else:
                chosen = np.arange(KNOTS).clip(max=len(values) - 1)
            knots, ranks = values[chosen], ranks[chosen]
            slopes = np.diff(ranks) / np.diff(knots).clip(min=1e-30)
            pieces = [np.r_[knots[0], knots], np.r_[ranks[0], ranks], np.r_[0, slopes, 0]]
            self.knots[feature], self.pieces[:, feature] = torch.from_numpy(knots), torch.from_numpy(np.stack(pieces))

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() > 2:
            return self(x.flatten(end_dim=-2)).view(x.shape)
        numbers = len(self.knots)
        values = x[:, :numbers].T.contiguous()
        piece = torch.searchsorted(self.knots, values.detach(), right=True)
        start, rank, slope = self.pieces.gather(2, piece.expand(3, -1, -1))
        return torch.cat([rank.addcmul(values - start, slope).T, x[:, numbers:]], dim=1)


class TableForests(TableForest):
    """`members` TableForests that learn side by side, each with its own warp: [B, F] -> [members, B, out_features].

    `forest` holds their trees, one member's after another's, and `start` is added to every output.
    Where each member has features of its own, x is [B, members, F].
    """

    start: Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        members: int,
        numbers: int,
        trees: int,
        depth: int,
        ramps: int,
        noise: float,
    ) -> None:
        super().__init__(
            in_features, out_features, numbers=numbers, trees=members * trees, depth=depth, ramps=ramps, noise=noise
        )
        self.members, self.trees = members, trees
        self.warp.heights = nn.Parameter(torch.zeros(numbers, members, ramps))
        self.scale = nn.Parameter(torch.ones(members, 1, in_features))
        self.register_buffer("start", torch.zeros(out_features))

    def features(self, x: Tensor) -> Tensor:
        """What the first member's splits see."""
        return self._features(x, slice(1))[0]

    def forward(self, x: Tensor, members: slice = slice(None)) -> Tensor:
        weight, bias, leaves = (each[members] for each in self._by_member())
        features, gate = self._features(x, members), self.forest.gate
        outputs = [ops.forest(*own, gate=gate) for own in zip(features, weight, bias, leaves)]
        return self.start.add(torch.stack(outputs), alpha=self.trees**0.5)

    def mean(self, x: Tensor) -> Tensor:
        """Over the members: [B, out_features]."""
        if len(x) > FEW_ROWS:
            # Added one by one, since Tensor.mean rounds a row by its place in the batch, and equal rows would differ.
            sums = [reduce(torch.add, self(rows)) for rows in x.split(ROWS_AT_ONCE if x.is_cpu else len(x))]
            return torch.cat(sums) / self.members
        forest, features = self.forest, self._features(x, slice(None))
        assert forest.bias is not None
        weight = forest.weight.view(self.members, -1, forest.in_features)
        logits = (weight @ features.mT).view(*forest.bias.shape, len(x)).permute(2, 0, 1) + forest.bias
        return self.start.add(ops.forest_from_logits(logits, forest.leaves, gate=forest.gate), alpha=self.trees**0.5)

    def _by_member(self) -> list[Tensor]:
        return [parameter.unflatten(0, (self.members, self.trees)) for parameter in self.forest.parameters()]

    def _features(self, x: Tensor, members: slice) -> Tensor:
        """[members, B, F]. The ramps are the same for all, so they are worked out once."""
        if x.dim() == 3:
            return torch.cat([self._features(x[:, own], slice(own, own + 1)) for own in range(self.members)[members]])
        warp, numbers = self.warp, x[:, : self.numbers].T.contiguous()
        ramps = (numbers[:, None] - warp.starts[..., None]).mul_(warp.slopes[..., None]).clamp_(0, 1)
        heights = warp.heights[:, members]
        added = torch.baddbmm(heights @ warp.means[..., None], heights, ramps, beta=-1)
        if self.training and self.noise:
            added = added.add(torch.randn_like(numbers)[:, None], alpha=self.noise)
        return (x + F.pad(added.permute(1, 2, 0), (0, x.shape[1] - self.numbers))) * self.scale[members]


class MixedForest(nn.Module):
    """The mean of `oblique`'s members, plus `axis` on the features' `ranks`: [B, F] -> [B, out_features].

    Each part's share of the mix is in its leaves. `axis` is empty until trees are loaded into it or take its place.
    `eval()` works out its thresholds for calls without gradients, so call that again after changing them.
    """

    _threshold: Tensor
    _sharpness: Tensor | None

    def __init__(self, oblique: TableForests) -> None:
        super().__init__()
        self.oblique, self.ranks = oblique, Ranks(oblique.numbers)
        self.axis = AxisForest.empty(oblique.forest.in_features, oblique.forest.out_features)
        self.register_load_state_dict_post_hook(_refresh)

    def train(self, mode: bool = True) -> Self:
        with torch.no_grad():
            self.register_buffer("_threshold", self.axis.threshold, persistent=False)
            self.register_buffer("_sharpness", self.axis.sharpness, persistent=False)
        return super().train(mode)

    def forward(self, x: Tensor) -> Tensor:
        out, axis = self.oblique.mean(x), self.axis
        if not axis.depth:
            return out
        if self.training or torch.is_grad_enabled():
            return out + axis(self.ranks(x))
        trees = ops.axis_forest(self.ranks(x), axis.structure, self._threshold, self._sharpness, axis.leaves)
        return out.addcmul(trees + axis.bias, axis.scale.to(out.dtype))


def _refresh(model: nn.Module, _: object) -> None:
    model.train(model.training)
