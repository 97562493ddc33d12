import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
from torch.backends import cudnn

from neuroforest.sklearn import NeuralForestClassifier
from neuroforest.training.fit import fit
from neuroforest.training.global_state import deterministic_cudnn
from neuroforest.training.processes import Processes
from tests.training.samples import QUICK, assert_same_run, flats_dataset, quick, stripes


def test_fits_and_loads_in_threads_give_what_they_give_alone():
    def fit_and_reload(seed):
        options = quick("ndt", dropout=0.2, epochs=3) if seed % 2 else quick("forest", epochs=3)
        return pickle.loads(pickle.dumps(fit(flats_dataset(), options, seed=seed, processes=Processes.alone("cpu"))))

    before = torch.get_rng_state()
    alone = [fit_and_reload(seed) for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        for together, expected in zip(pool.map(fit_and_reload, range(6)), alone):
            assert_same_run(together, expected)
    assert torch.get_rng_state().equal(before)


def test_cudnn_stays_deterministic_until_the_last_fit_has_ended(monkeypatch):
    monkeypatch.setattr(cudnn, "benchmark", True)
    with deterministic_cudnn:
        with deterministic_cudnn:
            pass
        assert (cudnn.deterministic, cudnn.benchmark) == (True, False)
    assert (cudnn.deterministic, cudnn.benchmark) == (False, True)


def test_estimators_with_one_random_state_give_the_lone_fit_in_threads():
    dataset = flats_dataset()

    def probabilities(_):
        estimator = NeuralForestClassifier(**QUICK["forest"], random_state=0, device="cpu")
        return estimator.fit(dataset.inputs, dataset.targets).predict_proba(dataset.inputs).tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(probabilities, range(2))) == [probabilities(0)] * 2


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("model", QUICK)
@pytest.mark.parametrize("dataset", [flats_dataset(60), stripes(40)], ids=["table", "images"])
def test_the_callers_modes_change_no_fit_load_or_prediction(model, dataset):
    def fitted():
        return fit(dataset, quick(model, epochs=2), processes=Processes.alone("cpu"))

    plain = fitted()
    expected = plain.predict(dataset.inputs)
    for mode in (float64_by_default, torch.inference_mode, torch.no_grad, partial(torch.autocast, "cpu")):
        with mode():
            predictor = fitted()
            loaded = pickle.loads(pickle.dumps(predictor))
            np.testing.assert_array_equal(loaded.predict(dataset.inputs), expected, strict=True)
        assert_same_run(predictor, plain)
        assert not any(parameter.is_inference() for parameter in loaded.model.parameters())
