"""`neuroforest train --model ndt`."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

from neuroforest.cli import main
from neuroforest.sklearn import NDTClassifier
from neuroforest.training.data import Task
from neuroforest.training.predictor import Predictor
from neuroforest.training.recipes.ndt import NDTOptions, NDTRecipe
from tests.reading.image_files import write_cifar, write_idx

SMALL = ["--condition-sizes", "8", "--target-sizes", "8"]


def train(data, out, *options):
    assert not main(["train", str(data), "--model", "ndt", "--out", str(out), *options])
    return json.loads((out / "metrics.json").read_text())


def bars(rows):
    """Four classes of noisy images, each with a bright bar of its own."""
    labels = np.arange(rows, dtype=np.uint8) % 4
    images = np.random.default_rng(rows).integers(60, size=(rows, 16, 16), dtype=np.uint8)
    for label in range(4):
        images[labels == label, 4 * label : 4 * label + 4] += 190
    return images, labels


def test_images_are_learnt_and_their_leaves_reported(tmp_path):
    write_idx(tmp_path, "train", *bars(640))
    write_idx(tmp_path, "t10k", *bars(80))
    metrics = train(tmp_path, tmp_path / "run", *SMALL, "--augment", "--dropout", "0.1", "--learning-rate", "0.01")
    assert metrics["accuracy"] > 0.95 and metrics["leaf_label_information"] > 1
    assert np.sum(metrics["leaf_by_class"], axis=0).tolist() == [20] * 4
    assert sum(metrics["leaf_shares"]) == pytest.approx(1)
    assert (tmp_path / "run" / "leaf-by-class.png").read_bytes().startswith(b"\x89PNG")


def test_the_paper_preset_runs_on_cifar_files(tmp_path):
    write_cifar(tmp_path / "cifar", 10, binary=False, rows=200)
    metrics = train(tmp_path / "cifar", tmp_path / "run", *SMALL, "--preset", "paper", "--epochs", "2")
    assert np.shape(metrics["leaf_by_class"]) == (16, 10) and math.isfinite(metrics["log_loss"])


@pytest.mark.parametrize(
    ("shape", "classes", "condition", "target"),
    [
        ((1, 28, 28), 10, [(2, 300, 784), (2, 1, 300)], [(4, 300, 784), (4, 100, 300), (4, 10, 100)]),
        ((3, 32, 32), 10, [(8, 3000, 3072), (8, 1, 3000)], [(16, 3000, 3072), (16, 1000, 3000), (16, 10, 1000)]),
        ((3, 32, 32), 100, [(8, 3000, 3072), (8, 1, 3000)], [(16, 3000, 3072), (16, 1000, 3000), (16, 100, 1000)]),
    ],
)
def test_the_paper_preset_has_the_papers_networks(shape, classes, condition, target):
    with torch.device("meta"):
        model = NDTRecipe(NDTOptions(preset="paper"), Task("image", shape, classes, 50_000)).build()
    assert [layer.weight.shape for layer in model.conditions[-1].layers] == condition
    assert [layer.weight.shape for layer in model.targets.layers] == target


def test_augmenting_a_table_is_refused():
    with pytest.raises(ValueError, match="not images"):
        NDTRecipe(NDTOptions(augment=True), Task("table", (4,), 2, 100))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "paper", "share": True}, "shares no weights"),
        ({"preset": "paper", "teaching": 0.5}, "need shared weights"),
        ({"share": False, "own": 1.0}, "need shared weights"),
    ],
)
def test_sharing_options_that_would_do_nothing_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        NDTRecipe(NDTOptions(**options), Task("table", (4,), 2, 100))


def test_sharing_keeps_a_deep_tree_from_starving_and_leaves_a_plain_tree():
    x, y = load_digits(return_X_y=True)
    settings = {"depth": 4, "epochs": 8, "random_state": 0, "device": "cpu"}
    shared, alone = (NDTClassifier(**settings, share=share).fit(x[:900], y[:900]) for share in (None, False))
    assert log_loss(y[900:], shared.predict_proba(x[900:])) < 0.75 * log_loss(y[900:], alone.predict_proba(x[900:]))
    shapes = [
        {name: each.shape for name, each in fitted.predictor_.model.state_dict().items()} for fitted in (shared, alone)
    ]
    assert shapes[0] == shapes[1]


def test_a_model_from_before_sharing_says_that_it_shared_nothing():
    options = Predictor.load(Path(__file__).parent / "saved" / "v1-ndt-images").recipe.options
    assert not (options.share or options.teaching or options.flip or options.weight_decay)
