import pickle
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.backends import cudnn

from neuroforest.training.fit import fit
from neuroforest.training.global_state import deterministic_cudnn
from neuroforest.training.processes import Processes
from tests.training.samples import assert_same_run, flats_dataset, quick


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
