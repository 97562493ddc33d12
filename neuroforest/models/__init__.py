"""Whole models, built from the layers and ops."""

from neuroforest.models.grcan import GrCAN
from neuroforest.models.ndt import NeuralDecisionTree
from neuroforest.models.ndt_shared import SharedDecisionTree
from neuroforest.models.table_forest import TableForest

__all__ = [
    "GrCAN",
    "NeuralDecisionTree",
    "SharedDecisionTree",
    "TableForest",
]
