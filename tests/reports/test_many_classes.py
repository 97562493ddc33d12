import json

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from neuroforest.cli.run import train
from neuroforest.reports.metrics import classification_metrics
from neuroforest.training.data import Dataset
from tests.training.samples import quick

CLASSES = 5000


class LargestTensor(TorchFunctionMode):
    values = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.values = max(self.values, result.numel())
        return result


def test_a_large_confusion_matrix_lists_its_fullest_cells_and_batches_change_nothing():
    y, probabilities = np.array([7, 299, 299, 0]), np.eye(300)[[7, 3, 3, 0]]
    metrics = classification_metrics(probabilities, y)
    assert metrics["confusion_cells"] == [[299, 3, 2], [0, 0, 1], [7, 7, 1]]
    assert classification_metrics(iter([probabilities[:3], probabilities[3:]]), y) == metrics


@pytest.mark.parametrize("model", ["forest", "ndt"])
def test_thousands_of_classes_make_small_metrics_and_no_tensor_of_rows_by_classes(model, tmp_path):
    random = np.random.default_rng(0)
    dataset, test = (Dataset(random.normal(size=(CLASSES, 2)), np.arange(CLASSES)) for _ in range(2))
    dataset = Dataset(dataset.inputs, dataset.targets, test=test)
    default_growth = {"grown_trees": None} if model == "forest" else {}  # each grown leaf has a value for each class
    with LargestTensor() as largest:
        train(dataset, quick(model, epochs=1, batch_size=500, **default_growth), out=tmp_path)
    assert largest.values < CLASSES**2 / 4
    text = (tmp_path / "metrics.json").read_text()
    assert len(text) < 500_000
    assert sum(rows for _, _, rows in json.loads(text)["confusion_cells"]) == CLASSES
