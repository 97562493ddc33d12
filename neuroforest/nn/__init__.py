"""Layers that follow torch.nn."""

from neuroforest.nn.axis import AxisForest
from neuroforest.nn.boosted import BoostedForest
from neuroforest.nn.fast_feedforward import FastFeedForward
from neuroforest.nn.forest import NeuralForest
from neuroforest.nn.grouped import GroupedLinear
from neuroforest.nn.oblivious import ObliviousForest
from neuroforest.nn.whole_model import initialize_forests, one_path

__all__ = [
    "AxisForest",
    "BoostedForest",
    "FastFeedForward",
    "GroupedLinear",
    "NeuralForest",
    "ObliviousForest",
    "initialize_forests",
    "one_path",
]
