"""DeepTab's balance penalty, from only the nodes that a row reaches.

Its hard gate is 1 + s - s for a sigmoid s, which in fp32 often lacks its last bit. So 6e-8 of a row leaks into subtrees
that are otherwise empty, where the penalty divides by the mass plus 1e-6. Those leaks make its gradient a million times
what exact arithmetic gives, and the model trains on that. To give the same, each step here that can change a last bit
is the torch call that DeepTab makes: the logits, their sigmoid, and the sums over rows. Nodes are numbered from 0.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from neuroforest.backends.tensors import wide_dtype

EPSILON = 1e-6
# On the CPU, a product or a sigmoid rounds its last few columns in another way unless they fill a whole block.
BLOCK = 64
NODES_PER_ROW = 4  # in a level wider than this, few enough nodes are reached for picking them out to pay


class Visits(NamedTuple):
    """N pairs of a row and a node that some of it reaches."""

    row: Tensor
    node: Tensor
    mass: Tensor
    passed: Tensor  # [N, 2], to each child


def _going_left(logits: Tensor, temperature: float) -> Tensor:
    if not temperature > 0:
        return (logits > 0).to(wide_dtype(logits))
    logits = logits / temperature
    soft = logits.sigmoid().to(wide_dtype(logits))
    return (logits > 0).to(soft.dtype).add_(soft).sub_(soft)


def _in_whole_blocks(indices: Tensor) -> Tensor:
    return F.pad(indices, (0, -len(indices) % BLOCK))


def _picked_logits(x: Tensor, weight: Tensor, row: Tensor, node: Tensor) -> Tensor:
    """The logit of each pair, and a few more after them."""
    reached, column = node.unique(return_inverse=True)
    logits = F.linear(x, weight.index_select(0, _in_whole_blocks(reached)))
    return logits.take(_in_whole_blocks(column.add(row, alpha=logits.shape[1])))


def _walk(x: Tensor, weight: Tensor, temperature: float) -> Visits:
    depth = len(weight).bit_length()
    whole_levels = max(BLOCK, NODES_PER_ROW * len(x)).bit_length() - 1 if x.is_cpu else depth
    top = _going_left(F.linear(x, weight[: 2**whole_levels]), temperature)
    row = torch.arange(len(x), device=x.device)
    node, mass = torch.zeros_like(row), top.new_ones(len(x))
    levels = []
    for level in range(depth):
        if level < whole_levels:
            left = top.take(node.add(row, alpha=top.shape[1]))
        else:
            left = _going_left(_picked_logits(x, weight, row, node), temperature)[: len(row)]
        passed = torch.stack([left * mass, torch.rsub(left, 1).mul_(mass)], 1)
        levels.append((row, node, mass, passed))
        if level + 1 < depth:
            parent, side = passed.nonzero(as_tuple=True)
            mass = passed.take(side.add(parent, alpha=2))
            row, node = row.take(parent), side.add(node.take(parent), alpha=2).add_(1)
    return Visits(*map(torch.cat, zip(*levels)))


def _masses(visits: Visits, child: Tensor, counts: list[int], rows: int) -> list[Tensor]:
    """The mass of each sampled child, and of its parent. `counts` tells how many of them lie in each level.

    The order of a sum decides its last bit, so each level is summed from a table [rows, count], as DeepTab's is.
    """
    sizes = child.new_tensor(counts)
    before = (sizes.cumsum(0) - sizes).repeat_interleave(sizes)
    spare = rows * len(child)  # the cell for the children that were not sampled
    starts = child.new_full((2 ** (len(counts) + 1) - 1,), spare)
    starts.put_(child, torch.arange(len(child), device=child.device).add_(before, alpha=rows - 1))
    steps = torch.zeros_like(starts).put_(child, sizes.repeat_interleave(sizes))
    start, step = (table[1:].view(-1, 2).index_select(0, visits.node) for table in (starts, steps))
    cells = start.addcmul_(step, visits.row[:, None])

    room = visits.mass.new_zeros(spare + 1)
    tables = [table.view(rows, count) for table, count in zip(room.split([rows * n for n in counts] + [1]), counts)]
    sums = []
    for values in (visits.passed, visits.mass[:, None].expand(-1, 2)):
        room.put_(cells, values)
        sums.append(torch.cat([table.sum(0) for table in tables]))
    return sums


def _leaf_slopes(child: Tensor, by_child: Tensor, by_parent: Tensor, depth: int) -> Tensor:
    """A leaf's mass is part of every mass above it, so the derivatives add up along its path."""
    slopes = by_child.new_zeros(2 ** (depth + 1) - 1).index_add_(0, child, by_child)
    above, *below = slopes.index_add_(0, (child - 1) >> 1, by_parent).split([2**level for level in range(depth + 1)])
    for level in below:
        above = level.add_(torch.stack([above, above], 1).view(-1))
    return above.clone()


@torch.library.custom_op("neuroforest::deeptab_penalty", mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,))
def sampled_penalty(
    x: Tensor, weight: Tensor, temperature: float, sampling: float, level_weights: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """The penalty on a random share of each level's children, and its derivative by the mass of each leaf [L]."""
    depth = len(weight).bit_length()
    widths = [2 << level for level in range(depth)]
    samples = [torch.randperm(width)[: max(1, int(sampling * width))] for width in widths]
    counts = [sample.shape[0] for sample in samples]
    level = torch.repeat_interleave(torch.tensor(counts))
    child, level = (torch.cat(samples) + (2 << level) - 1).to(x.device), level.to(x.device)

    child_mass, parent_mass = _masses(_walk(x, weight, temperature), child, counts, len(x))
    parent_mass += EPSILON
    exact = child_mass / parent_mass
    share = exact.clamp(EPSILON, 1 - EPSILON)
    rest = 1 - share
    factor = share.new_tensor([-weight / 2 for weight in level_weights[:depth]]).take(level)
    by_child = factor * (share.reciprocal() - rest.reciprocal()) * (share == exact) / parent_mass
    return (factor * (share.log() + rest.log())).sum(), _leaf_slopes(child, by_child, -by_child * share, depth)


@sampled_penalty.register_fake
def _fake(x: Tensor, weight: Tensor, *options: object) -> tuple[Tensor, Tensor]:
    dtype = wide_dtype(weight)
    return weight.new_empty((), dtype=dtype), weight.new_empty(weight.shape[0] + 1, dtype=dtype)
