"""Growing axis-aligned trees in C++, from any loss's gradients and hessians. It has no gradient, and no GPU twin."""

from typing import NamedTuple

import torch
from torch import Tensor

from neuroforest.backends.cpu.runtime import native

MOST_GUIDES: int = native.MOST_GUIDES


class GrowthRules(NamedTuple):
    depth: int
    features_per_split: int  # drawn at random
    candidates: int  # thresholds that a split tries in each of them
    row_share: float  # of the rows, drawn for each tree
    rate: float  # a leaf's share of a Newton step
    penalty: float  # added to each sum of hessians; above 0
    least_hessian: float  # of a leaf, over its rows and guides; above 0
    jitter: float  # the most that is added at random to a feature's gain, in units of what a random split gains


class Round(NamedTuple):
    """One tree for each of K forests, padded to a full tree. Splits run depth first, and leaves from the left."""

    splits: Tensor  # int32 [K, 2**depth - 1, 4]: feature, last bin that goes left, two children as splits or ~leaves
    leaves: Tensor  # [K, 2**depth, C]
    sizes: Tensor  # int64 [K]: the number of splits


def grow_round(
    bins: Tensor,
    bin_counts: Tensor,
    weights: Tensor,
    guides: tuple[Tensor, Tensor],
    derivatives: tuple[Tensor, Tensor],
    seeds: Tensor,
    raw: Tensor,
    rules: GrowthRules,
) -> Round:
    """Grow a tree for each of K forests, and add its values to `raw` [K, N, C]. Threads do not change the result.

    `bins` is uint8 [K or 1, F, N], below `bin_counts`, int32 [F]. `weights` is [K, N], and `seeds` int64 [K].
    The gradient and hessian in `derivatives`, each like `raw`, give the leaves' values. Those in `guides`, each
    [K, N, at most MOST_GUIDES], choose the splits.
    """
    (forests, rows, outputs), features, width = raw.shape, len(bin_counts), guides[0].shape[-1]
    shares_bins = len(bins) == 1
    expected = [
        (bins, torch.uint8, (1 if shares_bins else forests, features, rows)),
        (bin_counts, torch.int32, (features,)),
        (weights, torch.float32, (forests, rows)),
        *((tensor, torch.float32, (forests, rows, min(width, MOST_GUIDES))) for tensor in guides),
        *((tensor, torch.float32, raw.shape) for tensor in derivatives),
        (seeds, torch.int64, (forests,)),
        (raw, torch.float32, raw.shape),
    ]
    for tensor, dtype, shape in expected:
        if (tensor.dtype, tensor.shape, tensor.is_cpu) != (dtype, shape, True):
            raise ValueError(f"expected {dtype} {list(shape)} on the CPU, got {tensor.dtype} {list(tensor.shape)}")
    if not 0 < rules.features_per_split <= features:
        raise ValueError(f"features_per_split must be from 1 to {features}, got {rules.features_per_split}")
    grown = Round(
        torch.zeros(forests, 2**rules.depth - 1, 4, dtype=torch.int32),
        torch.zeros(forests, 2**rules.depth, outputs),
        torch.zeros(forests, dtype=torch.int64),
    )
    sizes = forests, rows, features, width, outputs, shares_bins
    native.grow_trees(*(each[0] for each in expected), *grown, *sizes, tuple(rules), torch.get_num_threads())
    return grown
