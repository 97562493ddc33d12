"""Plain-PyTorch soft forests and hard-routed trees: what a user would run without neuroforest.

Forest arguments: x [B, F], weight [T, L-1, F], bias [T, L-1], leaves [T, L, C].
Nodes are in breadth-first order and sigmoid(logit) is the probability of going left.
"""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor


def _logits(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(x, weight.flatten(0, 1), bias.flatten()).unflatten(1, bias.shape)


def mix(reach: Tensor, leaves: Tensor) -> Tensor:
    return reach.flatten(1) @ leaves.flatten(0, 1) / len(leaves)


def _one_level_down(reach: Tensor, left: Tensor) -> Tensor:
    return torch.stack([reach * left, reach * (1 - left)], -1).flatten(2)


def reach_by_level(logits: Tensor) -> Tensor:
    """Double the reach probabilities one level at a time."""
    left = logits.sigmoid()
    reach = torch.ones_like(left[..., :1])
    while (width := reach.shape[-1]) <= logits.shape[-1]:
        reach = _one_level_down(reach, left[..., width - 1 : 2 * width - 1])
    return reach


def reach_by_broadcast(logits: Tensor) -> Tensor:
    """The same recurrence with no concatenation, which a compiler fuses further."""
    sign = 1 - 2 * torch.arange(2, device=logits.device, dtype=logits.dtype)
    reach = torch.ones_like(logits[..., :1])
    while (width := reach.shape[-1]) <= logits.shape[-1]:
        level = logits[..., width - 1 : 2 * width - 1, None]
        reach = (reach[..., None] * (level * sign).sigmoid()).flatten(2)
    return reach


def by_level(x: Tensor, weight: Tensor, bias: Tensor, leaves: Tensor) -> Tensor:
    return mix(reach_by_level(_logits(x, weight, bias)), leaves)


def by_broadcast(x: Tensor, weight: Tensor, bias: Tensor, leaves: Tensor) -> Tensor:
    return mix(reach_by_broadcast(_logits(x, weight, bias)), leaves)


@cache
def path_matrix(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[2L, L] ones marking each leaf's turns: row n is left at node n, row L+n is right."""
    paths = torch.zeros(2 * count, count)
    for leaf in range(count):
        node = count + leaf
        while node > 1:
            paths[node // 2 - 1 + count * (node % 2), leaf] = 1
            node //= 2
    return paths.to(device, dtype)


def reach_by_path_matrix(logits: Tensor, paths: Tensor) -> Tensor:
    """Sum log-probabilities along each path with one matrix product. The logits are padded to L."""
    return (F.logsigmoid(torch.cat([logits, -logits], -1)) @ paths).exp()


def by_path_matrix(x: Tensor, weight: Tensor, bias: Tensor, leaves: Tensor, paths: Tensor) -> Tensor:
    logits = _logits(x, F.pad(weight, (0, 0, 0, 1)), F.pad(bias, (0, 1)))
    return mix(reach_by_path_matrix(logits, paths), leaves)


def oblivious(logits: Tensor, leaves: Tensor) -> Tensor:
    """Trees with one split per level: logits [B, T, depth] give each tree's output, [B, T, C]."""
    left = logits.sigmoid()
    reach = torch.ones_like(left[..., :1])
    for level in left.unsqueeze(-1).unbind(-2):
        reach = _one_level_down(reach, level)
    return torch.einsum("btl,tlc->btc", reach, leaves)


def routed_by_loop(x: Tensor, weight: Tensor, groups: Tensor) -> Tensor:
    """Row b goes through weight[groups[b]]: sort, wait for the counts, one product per group."""
    order = groups.argsort(stable=True)
    parts = x[order].split(groups.bincount(minlength=len(weight)).tolist())
    out = torch.cat([F.linear(part, matrix) for part, matrix in zip(parts, weight.unbind())])
    return torch.empty_like(out).index_copy(0, order, out)


def routed_densely(x: Tensor, weight: Tensor, groups: Tensor) -> Tensor:
    """The same result with no wait: every row through every group, then pick."""
    out = F.linear(x, weight.flatten(0, 1)).unflatten(1, weight.shape[:2])
    return out.take_along_dim(groups[:, None, None], 1)[:, 0]
