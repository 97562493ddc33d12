"""The models in saved/ were written by earlier releases. Add to them; never write them again."""

import json
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from neuroforest.cli import main
from neuroforest.training.fit import fit
from neuroforest.training.predictor import Predictor
from neuroforest.training.recipes import RECIPES
from tests.training.samples import QUICK, flats_dataset, quick

SAVED = sorted((Path(__file__).parent / "saved").iterdir())


@pytest.mark.parametrize("folder", SAVED, ids=lambda folder: folder.name)
def test_a_released_model_gives_the_predictions_it_gave(folder):
    example = json.loads((folder / "example.json").read_bytes())
    inputs = pd.DataFrame(example["table"]) if "table" in example else np.array(example["array"])
    np.testing.assert_allclose(Predictor.load(folder, "cpu").predict(inputs), example["outputs"], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("folder", [each for each in SAVED if (each / "example.csv").exists()], ids=lambda f: f.name)
def test_a_released_model_reads_a_file_as_it_did(folder, capsys):
    """Its rows cannot tell the decimal mark or the order of their dates."""
    assert main(["predict", str(folder), str(folder / "example.csv"), "--device", "cpu"]) == 0
    expected = json.loads((folder / "example.json").read_bytes())["outputs"]
    np.testing.assert_allclose(list(map(float, capsys.readouterr().out.split()[1:])), expected, rtol=1e-4)


def test_every_kind_of_model_is_kept():
    assert {Predictor.load(folder, "cpu").recipe.name for folder in SAVED} == set(RECIPES)


@pytest.mark.parametrize("model", QUICK)
def test_saving_loses_nothing(model, tmp_path):
    dataset = flats_dataset()
    predictor = fit(dataset, quick(model, epochs=1))
    predictor.save(tmp_path)
    loaded = Predictor.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict(dataset.inputs), predictor.predict(dataset.inputs))
    assert (loaded.recipe.options, loaded.encoder) == (predictor.recipe.options, predictor.encoder)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", lambda content: content[:-8], "cut short"),
        ("model.safetensors", lambda _: (SAVED[1] / "model.safetensors").read_bytes(), "another model"),
        ("model.json", lambda content: content[:200], "cut short"),
        ("model.json", lambda _: b'{"architectures": ["Bert"]}', "not written by neuroforest"),
        ("model.json", lambda content: content.replace(b'"version": 1', b'"version": 99'), "upgrade"),
        ("model.json", lambda content: content.replace(b'"shape"', b'"form"'), "does not describe"),
    ],
)
def test_a_cut_or_foreign_file_is_named(name, damage, message, tmp_path):
    folder = shutil.copytree(SAVED[0], tmp_path / "model")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        Predictor.load(folder)


def test_a_failed_write_leaves_the_earlier_model(tmp_path, monkeypatch):
    Predictor.load(SAVED[0]).save(tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    synced = []

    def fill_the_disk_on_the_second_file(handle):
        synced.append(handle)
        if len(synced) == 2:
            raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", fill_the_disk_on_the_second_file)
    with pytest.raises(OSError, match="No space"):
        Predictor.load(SAVED[1]).save(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def edited(name, folder, *changes):
    shutil.copytree(SAVED[0].with_name(name), folder, dirs_exist_ok=True)
    saved = json.loads((folder / "model.json").read_bytes())
    for path, value in changes:
        *parents, key = (int(step) if step.isdigit() else step for step in path.split("."))
        reduce(getitem, parents, saved)[key] = value
    (folder / "model.json").write_text(json.dumps(saved))
    return folder


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("v1-forest-classes", {"options.trees": 10**6}),
        ("v1-forest-classes", {"options.depth": 16, "options.trees": 500}),
        ("v1-forest-classes", {"options.ramps": 10**9}),
        ("v3-forest-classes", {"options.folds": 100, "options.trees": 10**4, "options.validation": 0}),
        ("v1-ndt-images", {"options.target_sizes": [10**5, 10**5]}),
        ("v1-ndt-images", {"options.condition_sizes": [1] * 10_000}),
        ("v1-grcan-table", {"options.dense_layers": 2 * 10**9}),
        ("v1-grcan-table", {"options.boost_modules": 10**9}),
        ("v1-grcan-images", {"options.repeats": 10**9}),
        ("v1-grcan-images", {"options.channels": 10**6}),
        ("v1-grcan-images", {"options.kernel_size": 99_999}),
        ("v1-grcan-signals", {"task.shape.1": 10**9, "encoder.inputs.source_shape.1": 10**9}),
    ],
)
def test_an_edit_that_asks_for_a_huge_model_is_refused_before_it_is_built(name, changes, tmp_path):
    with pytest.raises(ValueError, match=r"model\.json.*far larger"):
        Predictor.load(edited(name, tmp_path, *changes.items()))


@pytest.mark.parametrize(
    "change",
    [
        ("task.outputs", 10**9),
        ("task.shape", []),
        ("encoder.classes", ["one"]),
        ("encoder.inputs.columns", []),
        ("encoder.inputs.columns.0.deviation", 0),
        ("encoder.inputs.columns.0.mean", "high"),
        ("encoder.inputs", None),
        ("options", []),
    ],
    ids=str,
)
def test_an_edit_that_contradicts_the_rest_is_refused(change, tmp_path):
    with pytest.raises(ValueError, match=r"model\.json does not describe"):
        Predictor.load(edited("v1-forest-classes", tmp_path, change))
