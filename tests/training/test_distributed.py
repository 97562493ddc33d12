"""Two CPU processes on gloo, started by torchrun."""

import json
import os
import subprocess
import sys

import pytest
import torch

from neuroforest.training.predictor import Predictor
from neuroforest.training.run import train
from tests.training.samples import QUICK, flats, flats_dataset, quick, quick_flags


def launch(*argv):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    subprocess.run([*torchrun, "--nproc-per-node", "2", "-m", *argv], env=environment, check=True, timeout=600)


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    launch("tests.training.replica", folder)
    return folder


@pytest.mark.parametrize("model", QUICK)
def test_replicas_stay_equal_and_learn_as_one_process_does(replicas, model):
    together = Predictor.load(replicas / model, "cpu")
    for rank in (0, 1):
        replica = torch.load(replicas / f"{model}-{rank}.pt")
        torch.testing.assert_close(replica, together.model.state_dict(), rtol=0, atol=0)

    alone, _ = train(flats_dataset(600), quick(model))
    test = flats_dataset(1000, seed=1)
    is_dear = test.targets == "dear"
    two, one = ((each.predict(test.inputs).argmax(axis=1) == is_dear).mean() for each in (together, alone))
    assert two > max(0.93, one - 0.02)


def test_the_same_command_runs_under_torchrun(tmp_path):
    flats().to_csv(tmp_path / "flats.csv", index=False)
    launch("neuroforest", "train", tmp_path / "flats.csv", "--out", tmp_path / "run", "--device", "cpu", *quick_flags())
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["processes"] == 2
    assert metrics["accuracy"] > 0.9
    assert Predictor.load(tmp_path / "run").encoder.classes == ["cheap", "dear"]
