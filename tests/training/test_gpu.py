"""What training does on a GPU alone. Each test runs on a real one or, where there is none, on a pretend one."""

import gc
import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from signal import SIGINT
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.backends import cudnn

from neuroforest.backends.gpu.fused import FusedTier
from neuroforest.cli import main
from neuroforest.cli.run import train
from neuroforest.reading.sources import read_dataset
from neuroforest.training.data import Rows
from neuroforest.training.fit import fit, fit_encoder
from neuroforest.training.predictor import Predictor
from neuroforest.training.processes import Processes
from neuroforest.training.recipes.grcan import GrCANRecipe
from neuroforest.training.recipes.oblique import ObliqueOptions
from neuroforest.training.step import GraphedStep
from tests.pretend_gpu import pretend_gpus
from tests.stored.cases import ESTIMATORS, estimator_outputs, fitted
from tests.training.samples import QUICK, assert_same_run, flats_dataset, quick, quick_flags, signalled, stripes

without_real_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")


@pytest.fixture(params=[pytest.param("real", marks=pytest.mark.gpu), pytest.param("pretend", marks=without_real_gpu)])
def gpus(request):
    """A context in which torch has GPUs. Another thread that uses them enters the `attached()` of what it gives."""
    return (
        pretend_gpus if request.param == "pretend" else lambda **_: nullcontext(SimpleNamespace(attached=nullcontext))
    )


@pytest.fixture
def host(gpus):
    with gpus() as host:
        yield host


@contextmanager
def counted(kind, method):
    calls, original = [], getattr(kind, method)

    def counting(*arguments):
        calls.append(method)
        return original(*arguments)

    with patch.object(kind, method, counting):
        yield calls


def fit_on_gpu(dataset, options, **settings):
    return fit(dataset, options, processes=Processes.alone("cuda"), **settings)


def in_threads(host, *jobs):
    def attached(job):
        with host.attached():
            return job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(attached, jobs))


@pytest.mark.parametrize("model", QUICK)
@pytest.mark.parametrize("dataset", [flats_dataset(), stripes()], ids=["table", "images"])
def test_steps_replay_as_a_graph_and_the_model_loads_on_the_cpu(host, model, dataset, tmp_path):
    with counted(torch.cuda.CUDAGraph, "replay") as replays:
        predictor, metrics = train(dataset, quick(model), processes=Processes.alone("cuda"))
    assert replays
    assert metrics["accuracy"] > 0.9
    predictor.save(tmp_path)
    on_cpu = Predictor.load(tmp_path, "cpu")
    np.testing.assert_allclose(on_cpu.predict(dataset.inputs), predictor.predict(dataset.inputs), atol=5e-3)


@pytest.mark.parametrize("model", QUICK)
def test_the_commands_take_the_gpu_by_default(host, model, tmp_path, capsys):
    dataset, data, out = stripes(), str(tmp_path / "images.npz"), tmp_path / "run"
    np.savez(data, x=dataset.inputs[:, 0], y=dataset.targets)
    assert main(["train", data, "--out", str(out), *quick_flags(model)]) == 0
    assert json.loads((out / "metrics.json").read_bytes())["device"] == "cuda:0"
    assert Predictor.load(out).device.type == "cuda"
    capsys.readouterr()
    assert main(["predict", str(out), data]) == 0
    assert (np.array(capsys.readouterr().out.split()[1:], int) == dataset.targets).mean() > 0.9


def test_digits_trains_the_oblique_model_on_the_fused_kernels(gpus, monkeypatch):
    monkeypatch.setattr(GraphedStep, "WARM_UP_STEPS", 1)  # an emulated step takes seconds
    digits, options = read_dataset("digits"), ObliqueOptions(epochs=2, batch_size=48)
    run = partial(train, digits.take(np.arange(48)), options, test_size=0)
    with (
        gpus(emulated=True),
        counted(torch.cuda.CUDAGraph, "replay") as replays,
        counted(FusedTier, "forward") as forward,
        counted(FusedTier, "backward") as backward,
    ):
        predictor, metrics = run()
    assert predictor.model.forest.weight.shape[:2] == (128, 63)
    assert metrics["device"] == "cuda:0"
    assert metrics["backend"] in ("cuda", "triton")
    assert len(replays) == 1
    assert min(len(forward), len(backward)) >= 2
    with gpus():  # a pretend one then runs the CPU kernels, with the same random numbers
        expected, _ = run()
    first, second = (entry["loss"] for entry in predictor.history)
    assert first > second == pytest.approx(expected.history[1]["loss"], rel=1e-5)


@pytest.mark.parametrize(
    "options",
    [quick(noise=0.0, epochs=2), quick("ndt", epochs=2), quick("grcan", update="sequential", dropout=0.0, epochs=1)],
    ids=lambda options: type(options).__name__,
)
def test_replayed_steps_equal_those_with_graphs_off(host, options, monkeypatch):
    replayed = fit_on_gpu(flats_dataset(), options)
    monkeypatch.setenv("NEUROFOREST_CUDA_GRAPHS", "0")
    with counted(torch.cuda.CUDAGraph, "replay") as replays:
        eager = fit_on_gpu(flats_dataset(), options)
    assert not replays
    torch.testing.assert_close(replayed.model.state_dict(), eager.model.state_dict())


def test_a_bad_setting_for_graphs_is_named(host, monkeypatch):
    monkeypatch.setenv("NEUROFOREST_CUDA_GRAPHS", "never")
    with pytest.raises(ValueError, match="NEUROFOREST_CUDA_GRAPHS must be 0 or 1"):
        fit_on_gpu(flats_dataset(), quick())


def test_rows_and_rates_live_on_the_gpu_and_the_optimiser_is_fused(host):
    dataset = flats_dataset()
    assert fit_encoder(dataset, quick()).encode(dataset).placed(torch.device("cuda", 0)).x.is_cuda
    predictor = fit_on_gpu(dataset, quick(epochs=1))
    (optimizer,) = predictor.recipe.optimizers(predictor.model)
    assert all(group["fused"] and group["lr"].is_cuda for group in optimizer.param_groups)


@pytest.mark.parametrize("model", QUICK)
def test_rows_that_do_not_fit_stay_on_the_host_and_give_the_same_model(host, model):
    options = quick(model, epochs=1, validation=0.2)
    with patch.object(torch.cuda, "mem_get_info", lambda device: (0, 0)):
        from_host = fit_on_gpu(flats_dataset(), options)
    assert_same_run(from_host, fit_on_gpu(flats_dataset(), options))


@pytest.mark.parametrize(
    "options",
    [
        quick(epochs=4),
        quick("ndt", epochs=4, dropout=0.1, preset="paper", batch_size=20),
        quick("grcan", epochs=4, flip=True, dropout=0.1),
    ],
    ids=lambda options: type(options).__name__,
)
def test_a_resumed_run_equals_an_unbroken_one(host, options, tmp_path):
    with signalled(options, SIGINT, after_epochs=2.5) as reached:
        with pytest.raises(KeyboardInterrupt):
            fit_on_gpu(stripes(), options, checkpoint=tmp_path / "state")
        reached.clear()
        resumed = fit_on_gpu(stripes(), options, checkpoint=tmp_path / "state")
    assert reached[0] > 2
    assert_same_run(resumed, fit_on_gpu(stripes(), options))


@pytest.mark.parametrize(("device", "graphs"), [("cuda", "0"), ("cpu", "1")])
def test_a_run_resumes_with_graphs_off_or_on_the_cpu(host, device, graphs, tmp_path, monkeypatch):
    options, path = quick(epochs=3, noise=0.0), tmp_path / "state"
    unbroken = fit_on_gpu(flats_dataset(), options)
    with signalled(options, SIGINT, after_epochs=1.5), pytest.raises(KeyboardInterrupt):
        fit_on_gpu(flats_dataset(), options, checkpoint=path)
    monkeypatch.setenv("NEUROFOREST_CUDA_GRAPHS", graphs)
    resumed = fit(flats_dataset(), options, processes=Processes.alone(device), checkpoint=path)
    assert resumed.history[0] == unbroken.history[0]
    assert resumed.history[-1] == pytest.approx(unbroken.history[-1], rel=1e-2)


def test_grcan_trains_with_deterministic_convolutions_and_repeats(host, monkeypatch):
    settings, loss = set(), GrCANRecipe.loss

    def noting_settings(*arguments):
        settings.add((cudnn.deterministic, cudnn.benchmark))
        return loss(*arguments)

    monkeypatch.setattr(GrCANRecipe, "loss", noting_settings)
    monkeypatch.setattr(cudnn, "benchmark", True)
    assert_same_run(*(fit_on_gpu(stripes(), quick("grcan", epochs=1)) for _ in range(2)))
    assert settings == {(True, False)}
    assert (cudnn.deterministic, cudnn.benchmark) == (False, True)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickled_estimator_predicts_with_and_without_the_gpu(gpus, name):
    with gpus():
        estimator = fitted(name, device="cuda")
        expected, pickled = estimator_outputs(name, estimator), pickle.dumps(estimator)
        assert pickle.loads(pickled).predictor_.device.type == "cuda"
        np.testing.assert_array_equal(estimator_outputs(name, pickle.loads(pickled)), expected)
    assert b"torch" not in pickled
    with patch.multiple(torch.cuda, is_available=lambda: False, device_count=lambda: 0):
        on_cpu = pickle.loads(pickled)
    assert on_cpu.predictor_.device.type == "cpu"
    np.testing.assert_allclose(estimator_outputs(name, on_cpu), expected, atol=5e-3)


def test_fits_in_threads_give_what_they_give_alone(host):
    devices = [Processes.alone(f"cuda:{index % torch.cuda.device_count()}") for index in range(3)]
    jobs = [partial(fit, flats_dataset(), quick(epochs=2), seed=seed, processes=on) for seed, on in enumerate(devices)]
    for together, job in zip(in_threads(host, *jobs), jobs):
        assert_same_run(together, job())


def counted_steps(device, during_capture):
    with torch.cuda.device(device):
        total, one = torch.zeros((), device=device), torch.ones((), device=device)

        def step(batch):
            if torch.cuda.is_current_stream_capturing():
                during_capture()
            return total.add_(batch.x)

        graphed = GraphedStep(step)
        for _ in range(6):
            graphed(Rows(one, one, one, one.device))
    return total.item()


def test_a_capture_outlasts_another_threads_wait(host):
    copied = []
    assert counted_steps("cuda:0", lambda: copied.extend(in_threads(host, lambda: torch.ones(1).cuda().item()))) == 6
    assert copied == [1]


def test_no_garbage_is_collected_during_a_capture(host):
    """It could hold an earlier graph, and destroying one then is an error."""
    collections = []

    def make_garbage():
        before = gc.get_stats()
        [[] for _ in range(10 * gc.get_threshold()[0])]
        collections.append(gc.get_stats() != before)

    assert counted_steps("cuda:0", make_garbage) == 6
    make_garbage()
    assert collections == [False, True]


def test_captures_on_two_gpus_take_turns(host):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    jobs = [partial(counted_steps, device, lambda: time.sleep(0.2)) for device in ("cuda:0", "cuda:1")]
    assert in_threads(host, *jobs) == [6, 6]


@without_real_gpu
@pytest.mark.parametrize("model", QUICK)
def test_no_step_waits_for_the_gpu(model):
    def waits(batch_size):
        with pretend_gpus() as host:
            fit_on_gpu(stripes(), quick(model, epochs=1, batch_size=batch_size))
        return host.waits

    assert waits(batch_size=10) == waits(batch_size=60)
