"""DeepTab's balance penalty, from only the nodes that a row reaches.

Its hard gate is 1 + s - s for a sigmoid s, which in fp32 often lacks its last bit. So 6e-8 of a row leaks into subtrees
that are otherwise empty, where the penalty divides by the mass plus 1e-6. Those leaks make its gradient a million times
what exact arithmetic gives, and the model trains on that. To give the same, each step here that could round in more
than one way is the torch call that DeepTab makes: the logits, their sigmoid, and the sums over rows. The rest is many
small steps on the host, where NumPy costs least. Nodes are breadth-first, and numbered from 0.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from neuroforest.backends.tensors import wide_dtype

EPSILON = 1e-6
# On the CPU, a product or a sigmoid rounds its last few columns in another way unless they fill a whole block.
BLOCK = 64
NODES_PER_ROW = 4  # past this many nodes, few enough of a level are reached for picking them out to pay


class Visits(NamedTuple):
    """N pairs of a row and a node that some of it reaches."""

    row: np.ndarray
    node: np.ndarray
    mass: np.ndarray
    passed: np.ndarray  # [N, 2], to each child


def _going_left(logits: Tensor, temperature: float) -> np.ndarray:
    wide = wide_dtype(logits)
    if not temperature > 0:
        return (logits > 0).to("cpu", wide).numpy()
    scaled = logits.div_(temperature)
    soft = scaled.sigmoid().to(wide)
    return scaled.gt_(0).to(wide).add_(soft).sub_(soft).cpu().numpy()


def _in_whole_blocks(indices: np.ndarray) -> Tensor:
    return torch.from_numpy(np.concatenate([indices, np.zeros(-len(indices) % BLOCK, np.int64)]))


def _picked_logits(x: Tensor, weight: Tensor, row: np.ndarray, node: np.ndarray) -> Tensor:
    """The logit of each pair, and a few more after them."""
    reached, column = np.unique(node, return_inverse=True)
    logits = F.linear(x, weight.index_select(0, _in_whole_blocks(reached)))
    return logits.take(_in_whole_blocks(row * logits.shape[1] + column))


def _walk(x: Tensor, weight: Tensor, temperature: float) -> Visits:
    depth = len(weight).bit_length()
    whole_levels = max(BLOCK, NODES_PER_ROW * len(x)).bit_length() - 1 if x.is_cpu else depth
    top = _going_left(F.linear(x, weight[: 2**whole_levels]), temperature)
    row, node, mass = np.arange(len(x)), np.zeros(len(x), np.int64), np.ones(len(x), top.dtype)
    levels = []
    for level in range(depth):
        if level < whole_levels:
            left = top[row, node]
        else:
            left = _going_left(_picked_logits(x, weight, row, node), temperature)[: len(row)]
        passed = np.empty((len(row), 2), top.dtype)
        passed[:, 0], passed[:, 1] = left * mass, (1 - left) * mass
        levels.append((row, node, mass, passed))
        (reached,) = (passed.ravel() != 0).nonzero()
        parent = reached >> 1
        row, node, mass = row[parent], 2 * node[parent] + 1 + (reached & 1), passed.take(reached)
    return Visits(*map(np.concatenate, zip(*levels)))


def _masses(visits: Visits, child: np.ndarray, counts: list[int], x: Tensor) -> list[np.ndarray]:
    """The mass of each sampled child, and of its parent. `counts` tells how many of them lie in each level.

    The order of a sum decides its last bit, so each level is summed from a table [rows, count], as DeepTab's is.
    """
    rows = len(x)
    place = np.full(2 ** (len(counts) + 1) - 1, -1)
    place[child] = np.arange(len(child))
    places = place[1:].reshape(-1, 2).take(visits.node, axis=0).ravel()
    (sampled,) = (places >= 0).nonzero()
    places, visit = places[sampled], sampled >> 1
    before, width = np.repeat(np.cumsum(counts) - counts, counts)[places], np.repeat(counts, counts)[places]
    cells = torch.from_numpy(before * rows + visits.row[visit] * width + places - before).to(x.device)

    room = x.new_zeros(rows * len(child), dtype=wide_dtype(x))
    tables = [table.view(rows, count) for table, count in zip(room.split([rows * count for count in counts]), counts)]
    sums = []
    for values in (visits.passed.take(sampled), visits.mass[visit]):
        room.put_(cells, torch.from_numpy(values).to(x.device))
        sums.append(torch.cat([table.sum(0) for table in tables]).cpu().numpy())
    return sums


def _leaf_slopes(child: np.ndarray, by_child: np.ndarray, by_parent: np.ndarray, depth: int) -> np.ndarray:
    """A leaf's mass is part of every mass above it, so the derivatives add up along its path."""
    slopes = np.bincount((child - 1) >> 1, by_parent, minlength=2 ** (depth + 1) - 1)
    slopes[child] += by_child
    above = slopes[:1]
    for level in range(1, depth + 1):
        above = above.repeat(2) + slopes[2**level - 1 : 2 ** (level + 1) - 1]
    return above


@torch.library.custom_op("neuroforest::deeptab_penalty", mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,))
def sampled_penalty(
    x: Tensor, weight: Tensor, temperature: float, sampling: float, level_weights: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """The penalty on a random share of each level's children, and its derivative by the mass of each leaf [L]."""
    depth = len(weight).bit_length()
    widths = [2 << level for level in range(depth)]
    samples = [torch.randperm(width).cpu().numpy()[: max(1, int(sampling * width))] + (width - 1) for width in widths]
    child, counts = np.concatenate(samples), [len(sample) for sample in samples]

    child_mass, parent_mass = _masses(_walk(x, weight, temperature), child, counts, x)
    parent_mass += EPSILON
    exact = child_mass / parent_mass
    share = exact.clip(EPSILON, 1 - EPSILON)
    rest = 1 - share
    factor = np.repeat(-np.array(level_weights[:depth], share.dtype) / 2, counts)
    penalty = np.array((factor * np.log(share * rest)).sum())
    by_child = factor * (1 / share - 1 / rest) * (share == exact) / parent_mass
    slopes = _leaf_slopes(child, by_child, -by_child * share, depth).astype(share.dtype)
    return torch.tensor(penalty, device=x.device), torch.tensor(slopes, device=x.device)


@sampled_penalty.register_fake
def _fake(x: Tensor, weight: Tensor, *options: object) -> tuple[Tensor, Tensor]:
    dtype = wide_dtype(weight)
    return weight.new_empty((), dtype=dtype), weight.new_empty(weight.shape[0] + 1, dtype=dtype)
