"""Drawing a trained model's pictures into its folder."""

import io
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import torch
from matplotlib.figure import Figure

from neuroforest.models import GrCAN, NeuralDecisionTree
from neuroforest.reports.metrics import leaf_by_class
from neuroforest.reports.pictures import charts
from neuroforest.reports.pictures.drawing import shortened
from neuroforest.reports.pictures.leaves import leaf_picture
from neuroforest.reports.pictures.reconstructions import draw_reconstructions
from neuroforest.reports.pictures.tree import split_labels, tree_traffic
from neuroforest.training.atomic_writes import write_atomically
from neuroforest.training.columns import CategoryColumn, TableEncoder
from neuroforest.training.data import Rows
from neuroforest.training.predictor import Predictor

ROWS_IN_TREE = 4096


@torch.no_grad()
def save_pictures(folder: Path, predictor: Predictor, rows: Rows | None, metrics: dict[str, Any]) -> list[str]:
    """Draw the model on its held-out `rows`, and return the files' names."""
    # Users' names stay text: no $math$. Letters that the font lacks are drawn as boxes, without a warning.
    with matplotlib.rc_context({"text.parse_math": False, "savefig.dpi": 110}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figures = {"learning-curves": charts.learning_curves(predictor.history, _error_name(predictor, metrics))}
        if "importances" in metrics:
            figures["importance"] = _importance(predictor, metrics["importances"])
        if rows:
            figures |= _held_out_figures(predictor, rows, metrics)
        for name, figure in figures.items():
            figure.savefig(png := io.BytesIO(), format="png")
            write_atomically({folder / f"{name}.png": png.getvalue()})
    return [f"{name}.png" for name in figures]


def _held_out_figures(predictor: Predictor, rows: Rows, metrics: dict[str, Any]) -> dict[str, Figure]:
    classes = metrics.get("classes")
    figures = {"tree": _tree(predictor, rows, classes)}
    if classes:
        best = torch.cat([outputs.argmax(dim=1) for outputs in predictor.output_batches(rows.x)])
        figures["confusion"] = charts.confusion_matrix(best.numpy(), rows.y.cpu().numpy(), classes)
    elif predictor.recipe.task.regression:
        predicted, actual = (_first_target(predictor, y) for y in (predictor.outputs(rows.x), rows.y))
        figures["residuals"] = charts.residuals(predicted, actual, predictor.layout.target or "target")
    return figures | model_figures(predictor.model, rows, classes or [])


def model_figures(model: torch.nn.Module, rows: Rows, classes: list[str]) -> dict[str, Figure]:
    """The pictures that only one kind of model has, by file name without the extension."""
    if isinstance(model, NeuralDecisionTree):
        return {"leaf-by-class": leaf_picture(leaf_by_class(model, rows), classes)}
    if isinstance(model, GrCAN) and model.decoder is not None:
        return {"reconstructions": draw_reconstructions(model.reconstruct, rows, classes)}
    return {}


def _error_name(predictor: Predictor, metrics: dict[str, Any]) -> str:
    if scoring := metrics.get("scoring"):
        return scoring.removeprefix("neg_") if scoring.startswith("neg_") else f"{scoring}, negated"
    return {"quantile": "pinball loss", "poisson": "deviance"}.get(loss := predictor.encoder.loss, loss)


def _first_target(predictor: Predictor, y: torch.Tensor) -> np.ndarray:
    """Of several, the pictures show that one."""
    return predictor.encoder.decode(y.cpu()).reshape(len(y), -1)[:, 0]


def _importance(predictor: Predictor, importances: Any) -> Figure:
    encoder = predictor.encoder.inputs
    if isinstance(encoder, TableEncoder):
        return charts.column_importance(np.array([*importances.values()]), [_title(name) for name in importances])
    return charts.region_importance(np.array(importances), encoder.source_shape[1:])


def _tree(predictor: Predictor, rows: Rows, classes: list[str] | None) -> Figure:
    recipe, model, encoder = predictor.recipe, predictor.model, predictor.encoder
    sample = rows.take(slice(None, None, len(rows) // ROWS_IN_TREE + 1))
    reach = torch.cat([recipe.leaf_reach(model, batch.x) for batch in sample.batches(256)])
    targets = sample.y.cpu().numpy() if classes else _first_target(predictor, sample.y)
    weights = recipe.split_features(model)
    splits = []
    if weights is not None and isinstance(encoder.inputs, TableEncoder):
        splits = split_labels(weights.cpu().numpy(), sample.x.cpu().numpy().std(axis=0), _feature_names(encoder.inputs))
    return tree_traffic(reach.float().cpu().numpy(), targets, classes, splits)


def _feature_names(encoder: TableEncoder) -> list[str]:
    numbers, flags = [], []
    for column in encoder.columns:
        name = _title(column.name)
        numbers += [name] * column.widths[0]
        values = column.one_hot if isinstance(column, CategoryColumn) else [""] * column.widths[1]
        flags += [f"{shortened(name, 10)} = {value or 'missing'}" for value in values]
    return numbers + flags


def _title(name: str) -> str:
    return f"column {name}" if name.isdigit() else name
