"""Which inputs a model relies on."""

from typing import Any

import numpy as np
import torch

from neuroforest.training.arrays import ArrayEncoder
from neuroforest.training.columns import TableEncoder
from neuroforest.training.data import Rows
from neuroforest.training.predictor import Predictor

ROWS_PREDICTED = {"table": 100_000, "signal": 8_000, "image": 8_000}  # in all, over every shuffle
USUAL_CLASSES = 100  # a row costs more with more, so fewer are predicted
SEGMENTS, PATCHES_ACROSS = 16, 7


def importance_metrics(predictor: Predictor, rows: Rows | None) -> dict[str, Any]:
    """A table's columns get their part of the explanations, by name. Signals and images have too many values."""
    encoder = predictor.encoder
    if isinstance(encoder.inputs, TableEncoder):
        used = dict(zip(encoder.column_names, predictor.importances.tolist()))
        return {"importances": used | dict.fromkeys(encoder.inputs.dropped, 0.0)}
    return {"importances": _rise_when_shuffled(predictor, encoder.inputs, rows).tolist()} if rows else {}


def _rise_when_shuffled(predictor: Predictor, encoder: ArrayEncoder, rows: Rows) -> np.ndarray:
    """The rise in error when a signal's segment or an image's patch (of a grid) is shuffled among rows."""
    parts, shape = _array_parts(encoder)
    count = int(np.prod(shape))
    random = np.random.default_rng(0)
    task = predictor.recipe.task
    share = min(1, USUAL_CLASSES / task.outputs)
    sample_size = int(max(share * min(ROWS_PREDICTED[task.kind] // count, 2000), 50))
    sample = rows.take(torch.from_numpy(random.permutation(len(rows))[:sample_size]))
    x, y = sample.x.cpu(), sample.y.cpu()
    shuffled = x.roll(1, dims=0)

    def error(part: int) -> float:
        inside = torch.from_numpy(parts == part).view(x.shape[1:])
        return predictor.recipe.objective.errors(predictor.outputs(torch.where(inside, shuffled, x)), y).mean().item()

    return np.array([error(part) for part in range(count)]).reshape(shape) - error(-1)


def _array_parts(encoder: ArrayEncoder) -> tuple[np.ndarray, tuple[int, ...]]:
    """The part that each feature belongs to, and how the parts are arranged."""
    sizes = encoder.source_shape[1:]
    most = SEGMENTS if len(sizes) == 1 else PATCHES_ACROSS
    shape = tuple(size if size <= most + 1 else most for size in sizes)
    cells = np.meshgrid(*(np.arange(size) * count // size for size, count in zip(sizes, shape)), indexing="ij")
    return np.broadcast_to(np.ravel_multi_index(cells, shape), encoder.source_shape).ravel(), shape
