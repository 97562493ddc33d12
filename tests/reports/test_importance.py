import numpy as np

from neuroforest.reports.importance import importance_metrics
from neuroforest.training.data import Dataset
from neuroforest.training.fit import fit
from tests.training.samples import quick


def one_telling_pixel(seed):
    images = np.random.default_rng(seed).random((300, 1, 2, 3), np.float32)
    return Dataset(images, (images[:, 0, 1, 2] > 0.5).astype(int))


def test_importance_finds_the_part_of_an_image_that_matters():
    predictor = fit(one_telling_pixel(0), quick())
    found = np.array(importance_metrics(predictor, predictor.encoder.encode(one_telling_pixel(1)))["importances"])
    assert found.shape == (2, 3)
    assert found[1, 2] > 5 * np.abs(found.ravel()[:-1]).max()
