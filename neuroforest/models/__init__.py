"""Whole models, built from the layers and ops."""

from neuroforest.models.ndt import NeuralDecisionTree
from neuroforest.models.table_forest import TableForest

__all__ = [
    "NeuralDecisionTree",
    "TableForest",
]
