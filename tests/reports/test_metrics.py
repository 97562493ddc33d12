import math

import numpy as np
import pytest

from neuroforest.reports.metrics import classification_metrics, leaf_metrics, regression_metrics

pytestmark = pytest.mark.filterwarnings("error")


def test_means_are_over_the_classes_that_occur_or_are_predicted():
    probabilities = np.float32([[0.5, 0.25, 0.25, 0], [0.25, 0.25, 0.5, 0], [0, 1, 0, 0], [1, 2**-40, 0, 0]])
    metrics = classification_metrics(probabilities, np.array([0, 0, 1, 1]))
    assert metrics.pop("confusion") == [[1, 0, 1, 0], [1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]
    assert metrics == pytest.approx(
        {"accuracy": 0.5, "precision": 0.5, "recall": 1 / 3, "f1": 7 / 18, "log_loss": 43 / 4 * math.log(2)}
    )


@pytest.mark.parametrize("y", [np.arange(30), np.zeros(1, int)], ids=["a row of each class", "one row"])
def test_few_rows_raise_no_warning(y):
    assert classification_metrics(np.eye(30)[y], y)["f1"] == 1


def test_regression_metrics_and_a_constant_target():
    metrics = regression_metrics(np.array([1.0, 11]), np.array([0.0, 4]))
    assert metrics == pytest.approx({"rmse": 5, "mae": 4, "r2": 1 - 25 / 4})
    assert regression_metrics(np.array([1.0]), np.array([3.0])) == {"rmse": 2, "mae": 2, "r2": None}


def test_leaf_metrics():
    metrics = leaf_metrics(np.array([[5, 0, 1], [0, 0, 0], [1, 7, 2], [0, 0, 4]]))
    assert (metrics["cohesion"], metrics["empty_leaves"], metrics["leaf_shares"]) == (0.8, 1, [0.3, 0, 0.5, 0.2])
    assert leaf_metrics(np.array([[0, 3], [0, 0], [3, 0]]))["leaf_label_information"] == pytest.approx(math.log(2))
    assert leaf_metrics(np.array([[2, 3]]))["leaf_label_information"] == 0
