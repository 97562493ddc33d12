"""The peers' own trainers, accelerated before they have built a layer."""

import logging
import os
import pickle
import random
from unittest import mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import node_epoch, peers
from neuroforest import accelerate
from neuroforest.peers.base import Accelerated
from tests.peers.layers import FEATURES, imported

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def leave_no_trace(tmp_path, monkeypatch):
    """Lightning writes files, and sets seeds, variables and torch's modes."""
    monkeypatch.chdir(tmp_path)
    precision, state = torch.backends.cuda.matmul.fp32_precision, random.getstate()
    with mock.patch.dict(os.environ):
        yield
    random.setstate(state)
    assert torch.backends.cuda.matmul.fp32_precision == precision and not torch.are_deterministic_algorithms_enabled()
    assert not logging.root.manager.disable


def count_accelerated(network):
    return sum(isinstance(module, Accelerated) for module in network.modules())


def test_pytorch_tabular_follows_the_same_losses_and_saves(tmp_path):
    tabular, table = imported("pytorch_tabular"), node_epoch.made_up_table(320)
    theirs, ours = (node_epoch.run(table, accelerated, num_trees=6, num_layers=2, depth=3) for accelerated in (0, 1))
    assert (count_accelerated(theirs.trainer.model), count_accelerated(ours.trainer.model)) == (0, 2)
    assert len(ours.losses) == 4
    assert_close(ours.losses, theirs.losses, rtol=1e-5, atol=0)
    ours.trainer.callbacks = []  # those that watched the losses cannot be pickled
    ours.trainer.save_model(tmp_path / "saved")
    loaded = accelerate(tabular.TabularModel.load_model(tmp_path / "saved"))
    assert count_accelerated(loaded.model) == 2
    assert_close(*(trainer.predict(table).to_numpy(float) for trainer in (loaded, theirs.trainer)), rtol=0, atol=1e-5)


def test_deeptabs_estimator_predicts_the_same_and_saves(tmp_path):
    models, configs = imported("deeptab.models"), imported("deeptab.configs")
    table = node_epoch.made_up_table(160)
    x, y = table.iloc[:, :4], table["y"].to_numpy()
    config = configs.NODEConfig(num_layers=1, layer_dim=4, depth=2)
    theirs, ours = (models.NODEClassifier(model_config=config, random_state=0) for _ in range(2))
    for estimator in (theirs, accelerate(ours)):
        estimator.fit(x, y, max_epochs=1, accelerator="cpu", enable_progress_bar=False)
    assert count_accelerated(ours._task_model) == 1
    ours.save(str(tmp_path / "saved.deeptab"))
    loaded = accelerate(models.NODEClassifier.load(str(tmp_path / "saved.deeptab")))
    assert count_accelerated(loaded._task_model) == 1
    for estimator in (ours, loaded):
        np.testing.assert_allclose(estimator.predict_proba(x), theirs.predict_proba(x), atol=1e-5)


def test_pytorch_tabulars_cross_validation_takes_its_options():
    table = node_epoch.made_up_table(320)
    trainer = node_epoch.run(table, True, num_trees=2, num_layers=1, depth=2).trainer
    trainer.cross_validate(2, table, metric=lambda *columns: 0, loss=torch.nn.CrossEntropyLoss(label_smoothing=0.25))
    assert count_accelerated(trainer.model) == 1 and trainer.model.loss.label_smoothing == 0.25


def test_deeptabs_distributional_estimator_which_builds_by_another_method():
    config = imported("deeptab.configs").NDTFConfig(n_ensembles=2, min_depth=2, max_depth=4)
    estimator, table = imported("deeptab.models").NDTFLSS(model_config=config), node_epoch.made_up_table(160)
    options = {"family": "normal", "max_epochs": 1, "accelerator": "cpu", "enable_progress_bar": False}
    accelerate(estimator).fit(table.iloc[:, :4], table["y"].to_numpy(float), **options)
    assert count_accelerated(estimator._task_model) == 2


def test_torchensembles_forest_learns_the_same_and_pickles(capsys):
    theirs, ours = (imported("torchensemble").NeuralForestClassifier(n_estimators=2, depth=2) for _ in range(2))
    x = torch.randn(12, FEATURES)
    ours = pickle.loads(pickle.dumps(accelerate(accelerate(ours, quiet=True))))
    assert (
        capsys.readouterr().out == "neuroforest accelerated the layers that NeuralForestClassifier builds from now on\n"
    )
    for forest in (theirs, ours):
        torch.manual_seed(1)
        forest.set_optimizer("Adam", lr=0.01)
        forest.fit(DataLoader(TensorDataset(x, torch.arange(12) % 3), 4, shuffle=True), epochs=2, save_model=False)
    assert count_accelerated(ours) == 2
    assert_close(ours.state_dict(), theirs.state_dict())


def test_the_benchmarks_run(capsys):
    for package in ("pytorch_tabular", "deeptab", "torchensemble", "fastfeedforward"):
        imported(package)
    peers.main(["--tiny"])
    node_epoch.main(["--tiny"])
    printed = capsys.readouterr().out
    assert all(f"| {name} |" in printed for name in peers.CASES) and "epoch: " in printed
