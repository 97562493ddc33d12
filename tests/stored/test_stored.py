"""Each folder here was written by the release that names it, with cases.py. Add to them; never write them again."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from neuroforest import models, nn, sklearn
from neuroforest.training.predictor import Predictor
from tests.stored.cases import ESTIMATORS, MODULES, estimator_outputs, later_rows, module_outputs

OUTPUTS = {path.parent: json.loads(path.read_bytes()) for path in sorted(Path(__file__).parent.glob("*/outputs.json"))}


def each_stored(kind):
    cases = [(release, name, outputs[kind][name]) for release, outputs in OUTPUTS.items() for name in outputs[kind]]
    return pytest.mark.parametrize(
        ("release", "name", "expected"), cases, ids=[f"{release.name}-{name}" for release, name, _ in cases]
    )


def assert_same(outputs, expected):
    np.testing.assert_allclose(outputs, expected, rtol=1e-5, atol=1e-6)


@each_stored("modules")
def test_a_state_dict_gives_the_outputs_it_gave(release, name, expected):
    module = MODULES[name][0]().eval().requires_grad_(False)
    module.load_state_dict(torch.load(release / "state_dicts.pt")[name])
    assert_same(module_outputs(name, module), expected)


@each_stored("estimators")
def test_a_saved_model_gives_the_predictions_it_gave(release, name, expected):
    assert_same(Predictor.load(release / name, "cpu").predict(later_rows(name)), expected)


@each_stored("estimators")
def test_a_pickled_estimator_gives_the_predictions_it_gave_and_pickles_again(release, name, expected):
    stored = pickle.loads((release / name / "estimator.pickle").read_bytes())
    for estimator in (stored, pickle.loads(pickle.dumps(stored))):
        assert_same(estimator_outputs(name, estimator), expected)
        assert estimator.predictor_.recipe.options.epochs == estimator.get_params()["epochs"] == 2
        assert estimator.predictor_.recipe.options == Predictor.load(release / name, "cpu").recipe.options
        if labels := OUTPUTS[release]["predicted"].get(name):
            assert estimator.predict(later_rows(name)).tolist() == labels


def test_the_schemas_that_exported_programs_hold_stay():
    stored = Path(__file__).with_name("schemas.txt").read_text().splitlines()
    names = [schema.removeprefix("neuroforest::").partition("(")[0] for schema in stored]
    assert [str(getattr(torch.ops.neuroforest, name).default._schema) for name in names] == stored


def test_every_public_layer_model_and_estimator_has_a_case():
    public = [vars(package)[name] for package in (nn, models, sklearn) for name in package.__all__]
    cases = [build() for build, _ in MODULES.values()] + [estimator for estimator, _ in ESTIMATORS.values()]
    assert set(map(type, cases)) == {each for each in public if isinstance(each, type)}
    assert {name for outputs in OUTPUTS.values() for name in outputs["modules"]} == set(MODULES)
    assert {name for outputs in OUTPUTS.values() for name in outputs["estimators"]} == set(ESTIMATORS)
