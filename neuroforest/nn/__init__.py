"""Layers that follow torch.nn."""

from neuroforest.nn.forest import NeuralForest
from neuroforest.nn.oblivious import ObliviousForest
from neuroforest.nn.whole_model import initialize_forests, one_path

__all__ = [
    "NeuralForest",
    "ObliviousForest",
    "initialize_forests",
    "one_path",
]
