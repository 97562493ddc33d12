"""Scores on held-out rows."""

import warnings
from typing import Any

import numpy as np
import torch
from sklearn import metrics
from torch import nn

from neuroforest.models import GrCAN, NeuralDecisionTree
from neuroforest.nn import BoostedForest
from neuroforest.training.data import Rows


def classification_metrics(probabilities: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """Precision, recall and F1 are means over the classes that occur or are predicted."""
    predicted = probabilities.argmax(axis=1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # few test rows: no sign of a regression
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            y, predicted, average="macro", zero_division=0
        )
        return {
            "accuracy": float(metrics.accuracy_score(y, predicted)),
            "precision": float(precision),
            "recall": float(recall),
            "f1": float(f1),
            # scikit-learn's log_loss clips at 1e-7, which hides how wrong a confident mistake is.
            "log_loss": float(-np.log(probabilities[np.arange(len(y)), y].clip(min=1e-30)).mean()),
            "confusion": metrics.confusion_matrix(y, predicted, labels=range(probabilities.shape[1])).tolist(),
        }


def regression_metrics(predicted: np.ndarray, actual: np.ndarray) -> dict[str, Any]:
    return {
        "rmse": float(metrics.root_mean_squared_error(actual, predicted)),
        "mae": float(metrics.mean_absolute_error(actual, predicted)),
        "r2": float(metrics.r2_score(actual, predicted)) if actual.var() else None,
    }


def model_metrics(model: nn.Module, rows: Rows) -> dict[str, Any]:
    """The scores that only one kind of model has."""
    if isinstance(model, NeuralDecisionTree):
        return {**leaf_metrics(leaf_by_class(model, rows)), "untrained_leaves": int((~model.visited).sum())}
    if isinstance(model, GrCAN) and isinstance(model.forest, BoostedForest):
        # Boosting leaves the base model as it would have been, so one run also scores the paper's CAN.
        base = torch.cat([model.forest.base(model.features(batch.x)) for batch in rows.batches(256)]).softmax(-1)
        scores = classification_metrics(base.cpu().numpy(), rows.y.cpu().numpy())
        return {f"unboosted_{name}": scores[name] for name in ("accuracy", "f1", "log_loss")}
    return {}


def leaf_by_class(model: NeuralDecisionTree, rows: Rows) -> np.ndarray:
    """How many rows of each class reach each leaf: [leaves, classes]."""
    classes = model.out_features
    cells = torch.cat([model.route(batch.x) * classes + batch.y for batch in rows.batches()])
    return cells.cpu().bincount(minlength=2**model.depth * classes).view(-1, classes).numpy()


def leaf_metrics(table: np.ndarray) -> dict[str, Any]:
    """What a hard tree's leaves say about the classes, from `leaf_by_class`."""
    shares = table.sum(axis=1) / table.sum()
    return {
        "leaf_label_information": float(metrics.mutual_info_score(None, None, contingency=table)),  # nats
        "cohesion": float(table.max(axis=0).sum() / table.sum()),  # rows that reach their class's main leaf
        "empty_leaves": int((shares == 0).sum()),
        "leaf_shares": shares.tolist(),
        "leaf_by_class": table.tolist(),
    }
