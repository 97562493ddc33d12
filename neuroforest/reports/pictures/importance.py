"""Which inputs a model relies on: the rise in its error when one is shuffled among the rows."""

import numpy as np
import torch

from neuroforest.training.columns import TableEncoder
from neuroforest.training.data import Rows
from neuroforest.training.encoding import ArrayEncoder
from neuroforest.training.predictor import Predictor

ROWS_PREDICTED = {"table": 100_000, "signal": 8_000, "image": 8_000}  # in all, over every shuffle
USUAL_CLASSES = 100  # a row costs more with more, so fewer are predicted
SEGMENTS, PATCHES_ACROSS = 16, 7


def permutation_importance(predictor: Predictor, rows: Rows) -> np.ndarray:
    """One value for each of a table's columns, a signal's segments, or an image's patches (as a grid)."""
    encoder = predictor.encoder.inputs
    parts, shape = _table_parts(encoder) if isinstance(encoder, TableEncoder) else _array_parts(encoder)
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


def _table_parts(encoder: TableEncoder) -> tuple[np.ndarray, tuple[int, ...]]:
    """The part that each feature belongs to, and how the parts are arranged."""
    columns = np.empty(encoder.shape, int)
    for index, (numbers, flags) in enumerate(encoder.spans()):
        columns[numbers] = columns[flags] = index
    return columns, (len(encoder.columns),)


def _array_parts(encoder: ArrayEncoder) -> tuple[np.ndarray, tuple[int, ...]]:
    sizes = encoder.source_shape[1:]
    most = SEGMENTS if len(sizes) == 1 else PATCHES_ACROSS
    shape = tuple(size if size <= most + 1 else most for size in sizes)
    cells = np.meshgrid(*(np.arange(size) * count // size for size, count in zip(sizes, shape)), indexing="ij")
    return np.broadcast_to(np.ravel_multi_index(cells, shape), encoder.source_shape).ravel(), shape
