"""Differentiable tree ops, to be called like torch.nn.functional."""

from neuroforest.ops.forests import forest, forest_from_logits, leaf_reach, oblivious_forest

__all__ = [
    "forest",
    "forest_from_logits",
    "leaf_reach",
    "oblivious_forest",
]
