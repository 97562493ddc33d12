"""Scores on held-out rows."""

from typing import Any

import numpy as np


def classification_metrics(probabilities: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """Precision, recall and F1 are means over the classes that occur or are predicted."""
    classes = probabilities.shape[1]
    confusion = np.bincount(y * classes + probabilities.argmax(axis=1), minlength=classes**2)
    confusion = confusion.reshape(classes, classes)
    right, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    present = actual + predicted > 0
    return {
        "accuracy": float(right.sum() / len(y)),
        "precision": float((right / predicted.clip(min=1))[present].mean()),
        "recall": float((right / actual.clip(min=1))[present].mean()),
        "f1": float((2 * right[present] / (actual + predicted)[present]).mean()),
        "log_loss": float(-np.log(probabilities[np.arange(len(y)), y].clip(min=1e-30)).mean()),
        "confusion": confusion.tolist(),
    }


def regression_metrics(predicted: np.ndarray, actual: np.ndarray) -> dict[str, Any]:
    errors = predicted - actual
    return {
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "mae": float(np.abs(errors).mean()),
        "r2": float(1 - np.mean(errors**2) / actual.var()) if actual.var() else None,
    }
