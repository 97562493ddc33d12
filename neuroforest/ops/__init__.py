"""Differentiable tree ops, to be called like torch.nn.functional."""

from neuroforest.backends.axis_trees import AxisTrees, axis_trees
from neuroforest.ops.axis import axis_forest, axis_leaf_index
from neuroforest.ops.entmax import entmax15, sparsemax
from neuroforest.ops.forests import forest, forest_from_logits, leaf_index, leaf_reach, oblivious_forest
from neuroforest.ops.hard_splits import dirac, information_gain
from neuroforest.ops.mass import forest_and_mass, leaf_mass
from neuroforest.ops.routing import Partition, allocate_batch, grouped_linear, join_batch, partition, sub_batch

__all__ = [
    "AxisTrees",
    "Partition",
    "allocate_batch",
    "axis_forest",
    "axis_leaf_index",
    "axis_trees",
    "dirac",
    "entmax15",
    "forest",
    "forest_and_mass",
    "forest_from_logits",
    "grouped_linear",
    "information_gain",
    "join_batch",
    "leaf_index",
    "leaf_mass",
    "leaf_reach",
    "oblivious_forest",
    "partition",
    "sparsemax",
    "sub_batch",
]
