"""The members' axis-aligned trees while they are tuned by gradient."""

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from neuroforest import ops
from neuroforest.models.mixed_forest import Ranks
from neuroforest.nn import AxisForest
from neuroforest.training.optimizers import make_optimizer


class Trees(NamedTuple):
    """As `AxisForest` takes them."""

    feature: Tensor
    children: Tensor
    roots: Tensor
    threshold: Tensor
    sharpness: Tensor
    leaves: Tensor


def renumbered(nodes: Tensor, splits_before: Tensor | int, leaves_before: Tensor | int) -> Tensor:
    return torch.where(nodes >= 0, nodes + splits_before, nodes - leaves_before)


def joined(features: int, terms: Sequence[tuple[Trees, Tensor | float]], bias: Tensor | None = None) -> AxisForest:
    """One forest that gives the sum of these trees, each set times its factor."""
    pieces, splits, leaves = [], 0, 0
    for trees, factor in terms:
        children, roots = (renumbered(nodes, splits, leaves) for nodes in (trees.children, trees.roots))
        pieces.append(trees._replace(children=children, roots=roots, leaves=trees.leaves * factor))
        splits, leaves = splits + len(children), leaves + len(trees.leaves)
    feature, children, roots, threshold, sharpness, values = map(torch.cat, zip(*pieces))
    return AxisForest(features, feature, children, roots, threshold, values, sharpness=sharpness, bias=bias)


class GrownForests(nn.Module):
    """[B, F] or [B, members, F] -> [members, B, C]. Each forest also learns a gain, and a sharpness by feature.

    `rounds` is how long boosting went on gaining, which tells how much the rows have to teach.
    """

    start: Tensor

    def __init__(self, ranks: Ranks, forests: list[AxisForest], start: Tensor, rounds: int) -> None:
        super().__init__()
        self.ranks, self.forests, self.rounds = ranks, nn.ModuleList(forests), rounds
        self.log_sharpness = nn.Parameter(torch.zeros(len(forests), forests[0].in_features))
        self.log_gain = nn.Parameter(torch.zeros(len(forests)))
        self.register_buffer("start", start.clone())

    def forward(self, x: Tensor, members: slice = slice(None)) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):  # thresholds in 16 bits would be other thresholds
            ranks = self.ranks(x[:, members]).unbind(dim=1) if x.dim() == 3 else repeat(self.ranks(x))
            outputs = []
            for own, (forest, sharpness, gain) in zip(ranks, self._members(members)):
                trees = ops.axis_forest(own, forest.structure, forest.threshold, sharpness, forest.leaves)
                outputs.append((trees + forest.bias) * gain)
            return torch.stack(outputs) + self.start

    def optimizer(self, pace: float) -> Optimizer:
        rates = {"shift": 0.05, "log_sharpness": 0.04, "leaves": 0.025, "bias": 0.1}
        groups = [
            {"params": [getattr(forest, name) for forest in self.forests], "lr": pace * rate}
            for name, rate in rates.items()
        ]
        groups += [{"params": [self.log_sharpness], "lr": pace * 0.07}, {"params": [self.log_gain], "lr": pace * 0.01}]
        return make_optimizer(AdamW, groups, betas=(0.9, 0.99), weight_decay=0.0)

    @torch.no_grad()
    def merged(self, share: float, others: Sequence[tuple[Trees, float]] = ()) -> AxisForest:
        """One forest that gives `share` times the members' mean, without `start`, plus the `others` of `joined`."""
        terms, bias = [], torch.zeros_like(self.start)
        for forest, sharpness, gain in self._members(slice(None)):
            factor = gain * share / len(self.forests)
            children, roots = map(forest.get_buffer, ("child", "roots"))
            terms.append((Trees(forest.feature, children, roots, forest.threshold, sharpness, forest.leaves), factor))
            bias += forest.bias * factor
        moved = [(Trees(*(field.to(bias.device) for field in trees)), factor) for trees, factor in others]
        return joined(self.log_sharpness.shape[1], [*terms, *moved], bias)

    def _members(self, members: slice) -> list[tuple[AxisForest, Tensor, Tensor]]:
        """Each forest, with its splits' sharpness and the factor on its leaves."""
        found = []
        for member in range(len(self.forests))[members]:
            forest: AxisForest = self.forests[member]  # type: ignore[assignment]
            by_feature = _picked(self.log_sharpness[member], forest.feature)
            sharpness = (forest.log_sharpness + by_feature).exp() / forest.spread.float()
            found.append((forest, sharpness, self.log_gain[member].exp() * forest.scale.float()))
        return found


def _picked(values: Tensor, index: Tensor) -> Tensor:
    """values[index], in the way whose gradient is added up in a fixed order on that device."""
    return values[index] if values.is_cuda else values.index_select(0, index)
