"""What the loop does on a GPU alone."""

import numpy as np
import pytest
import torch

from neuroforest.cli.run import train
from neuroforest.training import step
from neuroforest.training.fit import fit, fit_encoder
from neuroforest.training.predictor import Predictor
from neuroforest.training.processes import Processes
from tests.training.samples import QUICK, flats_dataset, quick, stripes

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("model", QUICK)
@pytest.mark.parametrize("dataset", [flats_dataset(), stripes()], ids=["table", "images"])
def test_steps_replay_as_a_graph_and_the_model_loads_on_the_cpu(model, dataset, tmp_path, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    predictor, metrics = train(dataset, quick(model), processes=Processes.alone("cuda"))
    assert replays
    assert metrics["accuracy"] > 0.9
    predictor.save(tmp_path)
    on_cpu = Predictor.load(tmp_path, "cpu")
    np.testing.assert_allclose(on_cpu.predict(dataset.inputs), predictor.predict(dataset.inputs), atol=5e-3)


def test_replayed_steps_equal_eager_ones(monkeypatch):
    options, gpu = quick(noise=0.0, epochs=3), Processes.alone("cuda")
    replayed = fit(flats_dataset(), options, processes=gpu)
    monkeypatch.setattr(step, "GraphedStep", lambda eager: eager)
    eager = fit(flats_dataset(), options, processes=gpu)
    torch.testing.assert_close(replayed.model.state_dict(), eager.model.state_dict())


def test_rows_and_rates_live_on_the_gpu_and_the_optimiser_is_fused():
    dataset, gpu = flats_dataset(), Processes.alone("cuda")
    assert fit_encoder(dataset, quick()).encode(dataset).placed(gpu.device).x.is_cuda
    predictor = fit(dataset, quick(epochs=1), processes=gpu)
    (optimizer,) = predictor.recipe.optimizers(predictor.model)
    assert all(group["fused"] and group["lr"].is_cuda for group in optimizer.param_groups)
