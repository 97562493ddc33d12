"""Layers that follow torch.nn."""

from neuroforest.nn.forest import NeuralForest

__all__ = [
    "NeuralForest",
]
