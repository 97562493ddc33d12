"""Each op's tensor arguments, by name. The same record holds the inputs, which need a gradient, and the gradients.

With B rows, F features, H heads, T trees, L leaves, C outputs and G groups. H is left out where a call has no heads.
"""

from typing import Generic, TypeVar

from torch import Tensor
from typing_extensions import NamedTuple  # typing's own is generic only from Python 3.11

Given = TypeVar("Given")
Optional = TypeVar("Optional")
MaybeTensor = Tensor | None


class ForestArgs(NamedTuple, Generic[Given, Optional]):
    """`forest` gives [B, H, C], or [B, H, T, C] with `per_tree`."""

    x: Given  # [B, F]
    weight: Given  # [H, T, L-1, F]
    bias: Optional  # [H, T, L-1]
    leaves: Given  # [H, T, L, C]
    tree_weights: Optional  # [B, H, T]


class LogitsArgs(NamedTuple, Generic[Given, Optional]):
    """`forest_from_logits` and `oblivious_forest` give [B, C], or [B, T, C] with `per_tree`."""

    logits: Given  # [B, T, L-1], or [B, T, depth] for oblivious trees
    leaves: Given  # [T, L, C]
    tree_weights: Optional  # [B, T]


class ReachArgs(NamedTuple, Generic[Given]):
    """`leaf_reach` gives [B, T, L]."""

    logits: Given  # [B, T, L-1]


class SplitsArgs(NamedTuple, Generic[Given, Optional]):
    """`leaf_index` gives int64 [B, T]."""

    x: Given  # [B, F]
    weight: Given  # [T, L-1, F]
    bias: Optional  # [T, L-1]


class AxisArgs(NamedTuple, Generic[Given, Optional]):
    """`axis_forest` gives [B, C], from N splits and leaves of W values. The tables are those of `AxisTrees`."""

    x: Given  # [B, F]
    threshold: Given  # [N]
    sharpness: Optional  # [N]
    leaves: Given  # [N + T, W]
    splits: Given  # [N, 6]
    spans: Given  # [T, 3]
    categories: Given  # [words]


class EntmaxArgs(NamedTuple, Generic[Given]):
    """`entmax` gives the same shape, summing to one along the middle axis."""

    scores: Given  # [B, length, columns]


class PartitionArgs(NamedTuple, Generic[Given]):
    """`partition` gives [2B + G + 1]: order, position and offsets, end to end."""

    groups: Given  # [B]


class PermuteArgs(NamedTuple, Generic[Given]):
    """`permute_rows` gives rows[order], in any dtype."""

    rows: Given  # [B, ...]
    order: Given  # [B]
    inverse: Given  # [B]


class AllocateArgs(NamedTuple, Generic[Given]):
    """`allocate_batch` gives [B, M, F]."""

    x: Given  # [B, N, F]
    links: Given  # [B, M]


class GroupedArgs(NamedTuple, Generic[Given, Optional]):
    """`grouped_linear` gives [B, out]."""

    rows: Given  # [B, in]
    weight: Given  # [G, out, in]
    bias: Optional  # [G, out]
    offsets: Given  # [G + 1]


ForestInputs = ForestArgs[Tensor, MaybeTensor]
ForestNeeds = ForestArgs[bool, bool]
ForestGrads = ForestArgs[MaybeTensor, MaybeTensor]
LogitsInputs = LogitsArgs[Tensor, MaybeTensor]
LogitsNeeds = LogitsArgs[bool, bool]
LogitsGrads = LogitsArgs[MaybeTensor, MaybeTensor]
SplitsInputs = SplitsArgs[Tensor, MaybeTensor]
AxisInputs = AxisArgs[Tensor, MaybeTensor]
AxisNeeds = AxisArgs[bool, bool]
AxisGrads = AxisArgs[MaybeTensor, MaybeTensor]
GroupedInputs = GroupedArgs[Tensor, MaybeTensor]
GroupedNeeds = GroupedArgs[bool, bool]
GroupedGrads = GroupedArgs[MaybeTensor, MaybeTensor]

# Which arguments have an entry for each row. In these ops no row affects another's output.
FOREST_BY_ROW = ForestArgs(x=True, weight=False, bias=False, leaves=False, tree_weights=True)
LOGITS_BY_ROW = LogitsArgs(logits=True, leaves=False, tree_weights=True)
REACH_BY_ROW = ReachArgs(logits=True)
SPLITS_BY_ROW = SplitsArgs(x=True, weight=False, bias=False)
AXIS_BY_ROW = AxisArgs(
    x=True, threshold=False, sharpness=False, leaves=False, splits=False, spans=False, categories=False
)
