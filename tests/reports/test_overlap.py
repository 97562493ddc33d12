import json

import numpy as np
import pandas as pd
import pytest

from neuroforest.cli import main
from neuroforest.reports.overlap import overlap_metrics
from neuroforest.training.data import Dataset
from tests.training.samples import quick_flags

ROWS = 1000


def patients(count=100):
    random = np.random.default_rng(0)
    patient = random.integers(0, count, ROWS)
    return patient, random.normal(size=ROWS), random.integers(0, 2, count)[patient]


def shared(columns, targets):
    dataset = Dataset(pd.DataFrame(columns), targets, regression=targets.dtype.kind == "f")
    return overlap_metrics(dataset.take(np.arange(800)), dataset.take(np.arange(800, ROWS)))["shared_identifiers"]


@pytest.fixture
def train(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def train(table, *flags):
        table.to_csv("data.csv", index=False)
        assert main(["train", "data.csv", "--out", "run", "--overwrite", *quick_flags(), *flags]) == 0
        return json.loads((tmp_path / "run/metrics.json").read_text()), capsys.readouterr().out

    return train


def test_every_row_three_times_with_random_labels_scores_as_chance(train):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(300, 30))).add_prefix("x").assign(y=random.choice(["a", "b"], 300))
    table = pd.concat([table] * 3)
    table.insert(0, "id", random.permutation(900))
    metrics, printed = train(table, "--validation", "0", "--noise", "0", "--weight-decay", "0", "--trees", "32")
    assert metrics["accuracy"] < 0.65
    assert metrics["copied_test_rows"] == 0
    assert "caution" not in printed


def test_a_shared_identifier_and_copies_are_reported_beside_the_score(train):
    patient, x, y = patients(50)
    table = pd.DataFrame({"patient_id": patient, "x": x, "y": y})
    metrics, printed = train(table)
    assert metrics["shared_identifiers"] == {"patient_id": 200}
    assert "--group patient_id" in printed.split("accuracy")[-1]
    assert "caution" not in train(table, "--group", "patient_id")[1]

    table[790:].to_csv("test.csv", index=False)
    metrics, printed = train(table[:800], "--test", "test.csv")
    assert (metrics["shared_identifiers"], metrics["copied_test_rows"]) == ({"patient_id": 210}, 10)
    assert "--group patient_id" in printed
    assert "10 of 210 test rows have the same inputs" in printed


@pytest.mark.parametrize("name", ["subject", "CUSTOMERID", "visitId", "Patient No"])
def test_a_name_marks_an_identifier(name):
    patient, x, _ = patients()
    assert list(shared({name: patient, "x": x}, x > 0)) == [name]


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("dtype", [int, float, str, "category"])
def test_a_column_that_gives_the_target_away_is_one_by_any_name(dtype, regression):
    patient, x, y = patients()
    assert list(shared({"who": pd.Series(patient).astype(dtype), "x": x}, y + x / 20 if regression else y)) == ["who"]


def test_ordinary_categories_and_measurements_raise_no_alarm():
    age, x, _ = patients(60)
    job = np.random.default_rng(1).integers(0, 30, ROWS)
    country = np.where(x > 1, age, 0).astype(str)
    columns = {"age": age, "x": x, "job": job.astype(str), "country": country, "region_id": job % 5, "paid": job}
    for targets in (age > 30, age // 10, age * 1.5, x > 1, x + job % 2 > 0.5, age == 7):
        assert shared(columns, targets) == {}


def test_a_test_file_that_shares_groups_with_training(train):
    patient, x, y = patients()
    table = pd.DataFrame({"who": patient, "x": x, "y": y})
    table[:200].assign(who=np.arange(200) + 70, x=x[:200] + 1).to_csv("test.csv", index=False)
    metrics, printed = train(table, "--group", "who", "--test", "test.csv")
    assert metrics["shared_identifiers"] == {"who": 30}
    assert "30 of 200 test rows share their 'who'" in printed
    assert train(table, "--group", "who")[0]["shared_identifiers"] == {}
