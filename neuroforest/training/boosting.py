"""Growing each member's axis-aligned trees by gradient boosting, on the CPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from neuroforest.backends import cpu
from neuroforest.nn import AxisForest
from neuroforest.training.data import Rows
from neuroforest.training.global_state import CPU
from neuroforest.training.grown import Trees, joined, renumbered
from neuroforest.training.objectives import Classes, Labels, Objective
from neuroforest.training.shares import fit_mix

BINS = 256
PATIENCE = 25  # rounds
LEAST_PROGRESS = 5e-4  # of the loss, that is worth more trees
MOST_FEATURES_PER_SPLIT = 64
LEAST_SHARE = 0.15  # below which a kind of tree is not worth its time at prediction
SHARPNESS = 60.0  # in ranks, which run from 0 to 1
FLAG_SHARPNESS = 20.0
UNTUNED_SHARPNESS = 250.0


@dataclass(frozen=True)
class Growth:
    """One run of boosting. `GrowthRules` explains the fields of its names."""

    rounds: int  # at most, if there are validation rows
    most_splits: int  # of a member, after which it stops too
    depth: int
    feature_share: float
    candidates: int
    row_share: float
    rate: float
    least_rows: float  # of a leaf
    jitter: float


class _Run(NamedTuple):
    splits: Tensor  # the fields of the `Round`s, as [members, rounds, ...]
    leaves: Tensor
    sizes: Tensor
    outputs: Tensor  # for the rows that judged it


class Booster:
    """Grows trees for each of `members`, on top of `start`. Their first `numbers` features are ranks, the rest 0 or 1.

    All stop together: by the loss on the rows that each holds out or, with `given`, that of their mean on those rows.
    `start` is [C] or, where no rows judge, may be [N, C].
    """

    def __init__(
        self, objective: Objective, start: Tensor, rows: Rows, given: Rows | None, members: int, numbers: int
    ) -> None:
        if reason := cpu.why_unavailable(CPU):
            raise RuntimeError(f"growing trees needs the cpu back end, and {reason}. Or set grown_trees to 0")
        self.objective, self.start, self.numbers = objective, start, numbers
        self.y, self.weights, x = rows.y, member_weights(rows, members).contiguous(), rows.x
        self.kept_rounds = 0  # of the last run
        self.judges: Tensor | None = None  # for each judged row, its place among all the members' rows
        if given is None:
            assert rows.folds is not None
            (index,) = (rows.folds >= 0).nonzero(as_tuple=True)
            self.judged, self.judges = rows.take(index), rows.folds[index] * len(rows) + index
        else:
            x, self.y, self.judged = torch.cat([x, given.x]), torch.cat([rows.y, given.y]), given
            self.weights = F.pad(self.weights, (0, len(given)))
        bins, self.bin_counts, self.edges = _binned(x.flatten(end_dim=-2))
        self.bins = bins.view(len(bins), len(x), -1).permute(2, 0, 1).contiguous()  # x may differ by member

    def forests(self, growths: Sequence[Growth]) -> list[AxisForest]:
        """For each member, a soft forest that mixes one or two runs. None at all if a member finds no split."""
        runs = [self._run(growth) for growth in growths]
        shares = [1 / len(runs)] * len(runs)
        if len(self.judged):
            shares = fit_mix([run.outputs for run in runs], self.start, self.judged, self.objective).weights
        kept = [(run, share) for run, share in zip(runs, shares) if share >= LEAST_SHARE * sum(shares)]
        if not torch.cat([run.sizes for run, _ in kept], dim=1).any(dim=1).all():
            return []
        total = sum(share for _, share in kept)
        return [
            joined(len(self.edges), [(self._trees(run, member), share / total) for run, share in kept])
            for member in range(len(self.weights))
        ]

    def untuned_trees(self, growth: Growth) -> Trees:
        """The first member's, nearly as hard as they were grown."""
        return self._trees(self._run(growth), 0, UNTUNED_SHARPNESS)

    def _run(self, growth: Growth) -> _Run:
        from neuroforest.backends.cpu.grower import MOST_GUIDES, GrowthRules, Round, grow_round

        objective, judged, members = self.objective, self.judged, len(self.weights)
        rules = GrowthRules(
            depth=growth.depth,
            features_per_split=min(math.ceil(growth.feature_share * len(self.edges)), MOST_FEATURES_PER_SPLIT),
            candidates=growth.candidates,
            row_share=growth.row_share,
            rate=growth.rate,
            penalty=1.0,
            least_hessian=growth.least_rows * (0.15 if isinstance(objective, Classes | Labels) else 1),
            jitter=growth.jitter,
        )
        raw = self.start.expand(len(self.y), -1).repeat(members, 1, 1)
        rounds: list[Round] = []
        splits, least, kept, best = 0, math.inf, 0, raw
        while len(rounds) < min(growth.rounds, kept + PATIENCE) and splits < growth.most_splits * members:
            gradient, hessian = (each.contiguous() for each in objective.derivatives(raw, self.y))
            guides, seeds = _sketched(gradient, hessian, MOST_GUIDES), torch.randint(2**62, (members,))
            rounds.append(
                grow_round(self.bins, self.bin_counts, self.weights, guides, (gradient, hessian), seeds, raw, rules)
            )
            splits += int(rounds[-1].sizes.sum())
            if self.judges is None:
                outputs = raw[:, len(self.y) - len(judged) :].mean(dim=0)
            else:
                outputs = raw.flatten(end_dim=1).index_select(0, self.judges)
            loss = (objective.losses(outputs, judged.y) @ judged.weights).item()
            if loss < least * (1 - LEAST_PROGRESS) or not (kept and len(judged)):
                least, kept, best = loss, len(rounds), outputs
        self.kept_rounds = kept
        nodes, leaves, sizes = (torch.stack(field, dim=1) for field in zip(*rounds[:kept]))
        return _Run(nodes, leaves, sizes, best)

    def _trees(self, run: _Run, member: int, sharpness: float = SHARPNESS) -> Trees:
        splits, leaves, sizes = run.splits[member].long(), run.leaves[member], run.sizes[member]
        first_split = sizes.cumsum(dim=0) - sizes
        first_leaf = first_split + torch.arange(len(sizes))
        places = torch.arange(leaves.shape[1])
        is_split, is_leaf = places[:-1] < sizes[:, None], places <= sizes[:, None]
        feature, last_left_bin = splits[is_split][:, :2].T
        return Trees(
            feature,
            renumbered(splits[..., 2:], first_split[:, None, None], first_leaf[:, None, None])[is_split],
            torch.where(sizes > 0, first_split, ~first_leaf),
            self.edges[feature, last_left_bin],
            torch.where(feature < self.numbers, sharpness, FLAG_SHARPNESS),
            leaves[is_leaf],
        )


def member_weights(rows: Rows, members: int) -> Tensor:
    """[members, N]: each row's weight, or 0 for the member that holds it out."""
    if rows.folds is None:
        return rows.weights.expand(members, -1)
    return rows.weights * (rows.folds != torch.arange(members, device=rows.folds.device)[:, None])


def _binned(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each value's bin [F, N], each feature's number of bins, and the thresholds between them [F, BINS - 1]."""
    bins, counts, edges = np.empty(x.shape[::-1], np.uint8), [], np.zeros((x.shape[1], BINS - 1), np.float32)
    for feature, column in enumerate(x.numpy().T):
        values = np.unique(column)
        middles = (values[1:] + values[:-1]) / 2
        if len(middles) >= BINS:
            middles = middles[np.unique(np.searchsorted(middles, np.linspace(middles[0], middles[-1], BINS - 1)))]
        bins[feature], edges[feature, : len(middles)] = np.searchsorted(middles, column), middles
        counts.append(len(middles) + 1)
    return torch.from_numpy(bins), torch.tensor(counts, dtype=torch.int32), torch.from_numpy(edges)


def _sketched(gradient: Tensor, hessian: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The derivatives along at most `width` directions, drawn at random, so that many outputs cost no more."""
    if gradient.shape[-1] <= width:
        return gradient, hessian
    directions = torch.randn(gradient.shape[-1], width) * width**-0.5
    return gradient @ directions, hessian @ directions.square()
