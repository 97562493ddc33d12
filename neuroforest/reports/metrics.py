"""Scores on held-out rows."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn import metrics
from torch import nn

from neuroforest.models import GrCAN, NeuralDecisionTree
from neuroforest.nn import BoostedForest
from neuroforest.training.data import Dataset, Rows
from neuroforest.training.encoding import Encoder
from neuroforest.training.predictor import Predictor
from neuroforest.training.scoring import Scorer

MOST_CELLS = 200 * 200  # of a table of counts that is written out whole
MOST_LISTED_CELLS = 10_000
MOST_RANKED_CLASSES = 200  # the AUC needs every row's probabilities at once


@torch.no_grad()
def held_out_metrics(predictor: Predictor, test: Dataset, rows: Rows, scoring: str | None = None) -> dict[str, Any]:
    """Those that suit the model's targets and loss. `rows` is `test`, encoded."""
    encoder, y = predictor.encoder, rows.y.cpu().numpy()
    is_large = y.ndim == 1 and predictor.recipe.task.outputs > MOST_RANKED_CLASSES
    outputs = None if is_large and not scoring else predictor.outputs(rows.x)
    if outputs is None:
        scores = classification_metrics(map(encoder.decode, predictor.output_batches(rows.x)), y)
    elif test.targets.ndim == 1:
        scores = _one_target(encoder.decode(outputs), y if encoder.classes else test.targets, encoder)
    else:
        scores = _several_targets(encoder.decode(outputs), y if encoder.classes else test.targets, predictor)
    if scoring and outputs is not None:
        with suppress(ValueError):  # the test rows may lack a class, and the model is still wanted
            scores.setdefault(scoring, -Scorer(scoring, encoder, replace(test, weights=None)).error(outputs))
    if encoder.classes and not encoder.multilabel:
        scores["classes"] = [str(label) for label in encoder.classes]
    return scores | model_metrics(predictor.model, rows)


def _one_target(predicted: np.ndarray, actual: np.ndarray, encoder: Encoder) -> dict[str, Any]:
    if encoder.classes:
        return classification_metrics(predicted, actual) | ranking_metrics(predicted, actual)
    scores = regression_metrics(predicted, actual)
    if encoder.loss == "quantile":
        scores["pinball_loss"] = float(metrics.mean_pinball_loss(actual, predicted, alpha=encoder.quantile))
        scores["coverage"] = float((actual <= predicted).mean())
    elif encoder.loss == "poisson":
        scores["poisson_deviance"] = float(metrics.mean_poisson_deviance(actual, predicted.clip(min=1e-30)))
    return scores


def _several_targets(predicted: np.ndarray, actual: np.ndarray, predictor: Predictor) -> dict[str, Any]:
    """Each one's scores, and their means."""
    encoder, by_target = predictor.encoder, {}
    for name, own, truth in zip(predictor.target_names, predicted.T, actual.T):
        if encoder.multilabel:
            own, truth = np.stack([1 - own, own], axis=1), truth.astype(int)
        by_target[name] = _one_target(own, truth, encoder)
    table = pd.DataFrame(by_target.values()).drop(columns="confusion", errors="ignore").astype(float)
    return {**table.mean().dropna().to_dict(), "by_target": by_target}


def ranking_metrics(probabilities: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """Of the second of two classes; or else means over the classes that occur, each against the rest."""
    if len(classes := np.unique(y)) < 2:
        return {"auc": None, "average_precision": None}
    ranked = [(y == label, probabilities[:, label]) for label in (classes if probabilities.shape[1] > 2 else [1])]
    return {
        "auc": float(np.mean([metrics.roc_auc_score(*each) for each in ranked])),
        "average_precision": float(np.mean([metrics.average_precision_score(*each) for each in ranked])),
    }


def classification_metrics(probabilities: np.ndarray | Iterable[np.ndarray], y: np.ndarray) -> dict[str, Any]:
    """`probabilities` [N, classes] may come in batches.

    Precision, recall and F1 are means over the classes that occur or are predicted.
    """
    predicted, of_label, done = np.empty_like(y), np.empty(len(y)), 0
    for batch in [probabilities] if isinstance(probabilities, np.ndarray) else probabilities:
        rows = slice(done, done := done + len(batch))
        predicted[rows], of_label[rows] = batch.argmax(axis=1), batch[np.arange(len(batch)), y[rows]]
        classes = batch.shape[1]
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
            "log_loss": float(-np.log(of_label.clip(min=1e-30)).mean()),
            **_confusion(predicted, y, classes),
        }


def _confusion(predicted: np.ndarray, y: np.ndarray, classes: int) -> dict[str, Any]:
    """The whole matrix or, of a large one, the fullest cells as [true class, predicted class, rows]."""
    if classes**2 <= MOST_CELLS:
        return {"confusion": metrics.confusion_matrix(y, predicted, labels=range(classes)).tolist()}
    cells, counts = np.unique(y * classes + predicted, return_counts=True)
    fullest = np.argsort(-counts, kind="stable")[:MOST_LISTED_CELLS]
    return {"confusion_cells": np.column_stack([*np.divmod(cells, classes), counts])[fullest].tolist()}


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
        base = (model.forest.base(model.features(batch.x)).softmax(-1).cpu().numpy() for batch in rows.batches(256))
        scores = classification_metrics(base, rows.y.cpu().numpy())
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
        **({"leaf_by_class": table.tolist()} if table.size <= MOST_CELLS else {}),
    }
