"""Two CPU processes on gloo, started by torchrun."""

import json
import os
import subprocess
import sys

import pytest
import torch

from neuroforest.training.fit import fit
from neuroforest.training.predictor import Predictor
from tests.training.replica import RUNS
from tests.training.samples import flats, quick_flags


def launch(*argv):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    subprocess.run([*torchrun, "--nproc-per-node", "2", "-m", *argv], env=environment, check=True, timeout=600)


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    launch("tests.training.replica", folder)
    return folder


@pytest.mark.parametrize("name", RUNS)
def test_replicas_stay_equal_and_learn_as_one_process_does(replicas, name):
    together = Predictor.load(replicas / name, "cpu")
    for rank in (0, 1):
        replica = torch.load(replicas / f"{name}-{rank}.pt")
        torch.testing.assert_close(replica, together.model.state_dict(), rtol=0, atol=0)

    options, make_dataset = RUNS[name]
    alone, test = fit(make_dataset(600), options), make_dataset(1000, seed=1)
    y = alone.encoder.encode(test).y.numpy()
    two, one = ((each.predict(test.inputs).argmax(axis=1) == y).mean() for each in (together, alone))
    assert two > max(0.93, one - 0.02)


@pytest.mark.parametrize("rank", [0, 1])
def test_no_thread_of_the_group_is_left_to_abort_the_exit(replicas, rank):
    assert torch.load(replicas / f"threads-{rank}.pt") == 0


@pytest.mark.parametrize("rank", [0, 1])
def test_a_signal_to_one_process_stops_all_after_the_same_epoch(replicas, rank):
    stopped, resumed, unbroken = torch.load(replicas / f"stop-{rank}.pt")
    assert stopped == {"status": 143, "epochs": 3, "resumed_from": 3}
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_the_same_command_runs_under_torchrun(tmp_path):
    flats().to_csv(tmp_path / "flats.csv", index=False)
    launch("neuroforest", "train", tmp_path / "flats.csv", "--out", tmp_path / "run", "--device", "cpu", *quick_flags())
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["processes"] == 2
    assert metrics["accuracy"] > 0.9
    assert Predictor.load(tmp_path / "run").encoder.classes == ["cheap", "dear"]
