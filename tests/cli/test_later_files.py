"""Files for testing or prediction mean what the training file meant, or are refused."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from neuroforest.cli import main
from neuroforest.reading.sources import ReadOptions, read_dataset
from neuroforest.reading.tables import delimited
from neuroforest.sklearn import NeuralForestClassifier
from neuroforest.training.predictor import Predictor

QUICK = ["--epochs", "2", "--trees", "4", "--depth", "2", "--test-size", "0", "--out", "model"]
ROWS = range(1, 41)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text, name="data.csv"):
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)
    return name


@pytest.fixture
def predict(capsys):
    def predict(text, *flags):
        capsys.readouterr()
        status = main(["predict", "model", written(text, "new.csv"), *flags])
        printed = capsys.readouterr()
        return pd.read_csv(io.StringIO(printed.out)) if status == 0 else printed.err

    return predict


def train(text, *flags):
    assert main(["train", written(text), *QUICK, *flags]) == 0


def test_the_decimal_mark_is_remembered(predict):
    train("km;l;y\n" + "".join(f"{row}.500;2,{row};{row * 100.5:.0f}\n" for row in ROWS), "--decimal", ",")
    assert predict("km;l\n8.500;2,125\n").equals(predict("km;l\n8500;2,1250\n"))
    assert "--decimal" in predict("km,l\n8.500,2.125\n")


def weights(spell="{}".format, delimiter=","):
    train(
        f"w{delimiter}k{delimiter}y\n"
        + "".join(f"{spell(row / 8)}{delimiter}{row % 3}{delimiter}{row * 1.5}\n" for row in ROWS)
    )


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_comma_is_not_taken_for_thousands_that_training_never_had(predict, delimiter):
    weights(delimiter=delimiter)
    expected = predict("w,k\n2.125,1\n")
    for later in ("w;k\n2,125;1\n", "w\tk\n2,125\t1\n", 'w,k\n"2,125",1\n'):
        assert all(part in predict(later) for part in ("'w'", "'2,125'", "--decimal"))
        assert predict(later, "--decimal", ",").equals(expected)
    assert predict("w;k\n2.125;1\n").equals(expected)
    assert predict("w;k\n2,125;1\n0,5;1\n")[:1].round(4).equals(expected.round(4))


def test_decimals_are_remembered_where_they_look_like_thousands(predict):
    weights()
    assert predict("w,k\n2.500,1\n3,1\n").equals(predict("w,k\n2.5,1\n3,1\n"))
    assert "--decimal" in predict("w;k\n2.500;1\n3;1\n")


def test_thousands_are_remembered(predict):
    weights(lambda value: f'"{value * 1000:,.1f}"')
    assert predict('w,k\n"2,125",1\n').equals(predict("w,k\n2125,1\n"))


@pytest.mark.parametrize(("trained", "later"), [("{}", "12%"), ("{}%", "0.12"), ("${}", "€12"), ("{} kg", "12 lb")])
def test_another_unit_is_refused(predict, trained, later):
    weights(trained.format)
    assert f"column 'w' has {later!r}" in predict(f"w,k\n{later},1\n")
    assert len(predict(f"w,k\n{trained.format(2)},1\n")) == 1


def test_dates_are_read_as_in_training_or_refused(predict):
    train("sold,k,y\n" + "".join(f"{row % 28 + 1}/{row % 12 + 1}/2022,{row % 3},{row * 1.5}\n" for row in ROWS))
    expected = predict("sold,k\n2022-02-01,1\n")
    assert predict("sold,k\n01/02/2022,1\n").equals(expected)
    assert not predict("sold,k\n2022-01-02,1\n").equals(expected)
    assert "learnt from dates" in predict("sold,k\n44927,1\n")
    assert "takes numbers" in predict("sold,k\n2022-02-01,2022-02-01\n")
    assert len(predict("sold,k\n,1\n")) == 1


def test_the_first_year_is_remembered(predict):
    train("born,y\n" + "".join(f"3/{row % 28 + 1}/{row + 45},{row * 1.5}\n" for row in ROWS), "--first-year", "1925")
    assert predict("born\n3/14/30\n3/14/55\n").equals(predict("born\n1930-03-14\n1955-03-14\n"))


def test_one_and_zero_match_true_and_false(predict):
    train("member,k,y\n" + "".join(f"{row % 2 == 1},{row % 3},{row * 1.5}\n" for row in ROWS))
    assert predict("member,k\n1,1\n0,1\n").equals(predict("member,k\nTrue,1\nFalse,1\n"))


def test_one_column_keeps_its_gaps(predict):
    train("x,y\n" + "".join(f"{row % 9},{row * 1.5}\n" for row in ROWS))
    assert predict("x\n1\n\n2\n\n", "--keep", "x")["x"].fillna(0).tolist() == [1, 0, 2]
    assert len(predict('x\n1\n""\n')) == 2
    assert "--delimiter" in predict("x\n1,5\n2,5\n")


def test_categories_match_in_other_spellings_and_new_ones_are_counted(predict, capsys):
    rows = (f"00{row % 2 + 1},{['Oslo', 'Rome', 'Bern'][row % 3]},{row * 1.5}\n" for row in ROWS)
    train("code,city,y\n" + "".join(rows), "--categorical", "code")
    assert predict("code,city\n1,OSLO\n2,rome\n").equals(predict("code,city\n001,Oslo\n002,Rome\n"))
    assert main(["predict", "model", written("code,city\n1,OSLO\n3,Lima\n2,Lima\n1,\n")]) == 0
    assert "2 of 4 rows have a category that training never saw, such as '3' in 'code'" in capsys.readouterr().err


def test_kept_cells_are_as_they_were():
    weights()
    cells = ["-Nx3_a", "?", " 7", "007 ", "NA", "1.50", "a\r\nb", "e\u0301"]
    pd.DataFrame({"id": cells, "w": 1.5, "k": 1}).to_csv("new.csv", index=False)
    assert main(["predict", "model", "new.csv", "--keep", "id", "--out", "out.parquet"]) == 0
    assert pd.read_parquet("out.parquet")["id"].tolist() == cells


def test_the_encoding_is_remembered_and_utf8_still_reads(predict):
    text = "city,y\n" + "".join(f"{['Москва', 'Омск'][row % 2]},{row * 1.5}\n" for row in ROWS)
    Path("legacy.csv").write_bytes(text.encode("cp1251"))
    assert main(["train", "legacy.csv", "--encoding", "cp1251", *QUICK]) == 0
    assert main(["predict", "model", "legacy.csv", "--keep", "city", "--out", "out.csv"]) == 0
    assert pd.read_csv("out.csv").equals(predict(text, "--keep", "city"))
    assert predict(text)["prediction"].nunique() == 2


def test_a_late_cell_settles_early_batches_and_a_late_fault_comes_before_any_output(predict, monkeypatch, capsys):
    weights()
    monkeypatch.setattr(delimited, "LONGEST_LINE", 64)
    monkeypatch.setattr(delimited, "CHARACTERS_FOR_A_COLUMN", 0)
    found = predict("w;k\n" + "2,125;1\n" * 50 + "0,5;1\n" + ";\n" * 50 + "1;1\nTotal;52\n;\n", "--keep", "k")
    assert found["k"].fillna(0).tolist() == [1] * 51 + [0] * 50 + [1]
    assert found["prediction"][0] == pytest.approx(predict("w,k\n2.125,1\n")["prediction"][0])
    assert main(["predict", "model", written("w,k\n" + "1,1\n" * 99 + "x,1\n1,1\n")]) == 1
    assert capsys.readouterr().out == ""


def test_each_row_gets_a_line_and_kept_text_stays_whole(predict):
    train("a,b,y\n" + "".join(f"{row},{row % 3},{row % 2}\n" for row in ROWS))
    found = predict('Report,,\n,,\na,b,note\n2,0,"one\n\ntwo"\n,,\n\n-2,0,5" nail\n,,\n', "--keep", "note")
    assert found["note"].fillna("").tolist() == ["one\n\ntwo", "", '5" nail']
    assert "name every column" in predict("a,b\n1,-2.5,3\n2,1.5,4\n3,0.5,1\n4,2.5,2\n")


def test_titles_may_outnumber_the_rows(predict):
    weights()
    assert predict("Report\nDraft\nBy Ann\nw,k\n1,2\n").equals(predict("w,k\n1,2\n"))


def test_numbered_columns_are_a_header(predict):
    train("".join(f"{row},{row % 3},{row % 5},{row % 7},{row % 2}\n" for row in ROWS))
    assert predict("0,1,2,3\n5,1,0,2\n").equals(predict("5,1,0,2\n"))


def test_an_estimator_and_the_command_agree_on_categories_and_truth(predict):
    text = "job,code,member\n" + "".join(f" {'ab?'[row % 3]},{row % 4}.0,{row % 5 > 1}\n" for row in ROWS)
    table = pd.read_csv(io.StringIO(text), dtype={"code": str})
    model = NeuralForestClassifier(trees=4, epochs=3, random_state=0).fit(table, np.arange(40) % 3)
    model.predictor_.save("model")
    found = predict(text.replace(".0", ""), "--probabilities")
    np.testing.assert_allclose(found.iloc[:, 1:], model.predict_proba(table), atol=1e-5)


def test_stated_gaps_and_dates_win_over_guesses():
    text = "day,v,y\n2020/03/04,-999.0,a\n2020/13/04,1.5,b\n2020/14/04,2.5,a\n"
    inputs = read_dataset(written(text), ReadOptions(missing=["-999"], date_format="%Y/%d/%m")).inputs
    assert inputs["day"].diff().dt.days.tolist()[1:] == [10, 1]
    assert inputs["v"].isna().tolist() == [True, False, False]


def test_an_npz_never_trains_on_its_test_rows():
    x, y = np.random.default_rng(0).normal(size=(50, 3)), np.linspace(-900, 900, 50, dtype=np.float16)
    np.savez("data.npz", x=x, y=y, x_train=x[:30], y_train=y[:30], x_test=x[30:], y_test=y[30:])
    dataset = read_dataset("data.npz")
    assert (len(dataset), len(dataset.test), dataset.targets.dtype) == (30, 20, np.float64)


def test_arrays_of_another_width_or_scale_are_refused():
    images = np.random.default_rng(0).integers(0, 256, (20, 1, 4, 4), dtype=np.uint8)
    for inputs, other, message in [
        (images, images / 255, "multiply them by 255"),
        (images / 255, images, "divide them by 255"),
        (images[:, 0, 0], images[:, 0].reshape(20, 16), "has 16 columns"),
    ]:
        NeuralForestClassifier(trees=2, epochs=1).fit(inputs, np.arange(20) % 2).predictor_.save("model")
        with pytest.raises(ValueError, match=message):
            Predictor.load("model").predict(other)


def test_every_category_of_a_categorical_table_is_trained_on():
    cities = pd.DataFrame({"city": [f"city {row % 40}" for row in range(320)]})
    labels = np.random.default_rng(0).integers(0, 2, 40)[np.arange(320) % 40]
    assert (
        NeuralForestClassifier(trees=16, depth=4, epochs=20, random_state=0).fit(cities, labels).score(cities, labels)
        == 1
    )


def test_category_rates_do_not_leak_across_groups():
    labels = np.random.default_rng(0).integers(0, 2, 150)
    rows = "".join(f"g{row % 150},c{row % 150},{row % 7},{labels[row % 150]}\n" for row in range(1200))
    train("group,code,v,y\n" + rows, "--group", "group", "--epochs", "8")
    assert max(epoch["validation_accuracy"] for epoch in Predictor.load("model").history) < 0.8


def test_patience_brings_validation_rows():
    train("a,y\n" + "".join(f"{row % 9},{row % 2}\n" for row in ROWS), "--patience", "1")
    assert "validation_error" in Predictor.load("model").history[0]


def test_training_goes_on_when_nobody_reads_its_output():
    read_end, write_end = os.pipe()
    os.close(read_end)
    data = written("a,y\n" + "".join(f"{row % 9},{row % 2}\n" for row in ROWS))
    subprocess.run([sys.executable, "-m", "neuroforest", "train", data, *QUICK], stdout=write_end, check=True)
    os.close(write_end)
    assert Predictor.load("model").encoder.classes == ["0", "1"]


def test_tables_may_come_from_pipes(predict):
    text = "a,y\n" + "".join(f"{row % 9},{row * 1.5}\n" for row in ROWS)
    for command, flags in [(["train"], QUICK), (["predict", "model"], ["--out", "piped.csv"])]:
        read_end, write_end = os.pipe()
        os.write(write_end, text.encode())
        os.close(write_end)
        assert main([*command, f"/dev/fd/{read_end}", *flags]) == 0
        os.close(read_end)
    train(text, "--overwrite")
    assert pd.read_csv("piped.csv").equals(predict(text))


def test_a_point_after_whole_numbers_may_mark_thousands(predict):
    train("n,k,y\n" + "".join(f"{row % 9 * 500},{row % 3},{row * 1.5}\n" for row in ROWS))
    assert "--decimal" in predict("n\tk\n1.500\t1\n")
    assert predict("n,k\n1.500,1\n").equals(predict("n,k\n1.5,1\n"))


def test_a_needed_column_that_occurs_twice_is_refused(predict):
    weights()
    assert "more than one column named 'w'" in predict("w,k,w\n1,1,2\n")
    assert predict("w,k,w.1,id,id\n1,1,2,3,3\n").equals(predict("w,k\n1,1\n"))
    with pytest.raises(ValueError, match="more than one column named 'w'"):
        Predictor.load("model").predict(pd.DataFrame([[1, 1, 2]], columns=["w", "k", "w"]))


@pytest.mark.parametrize("values", [ROWS, pd.date_range("2022", periods=40)])
def test_an_estimator_drops_no_column_for_one_word(values):
    table = pd.DataFrame({"v": ["unknown", *values[1:]], "k": np.arange(40) % 3})
    with pytest.raises(ValueError, match=r"'v' .* 'unknown'"):
        NeuralForestClassifier(trees=2, epochs=1).fit(table, np.arange(40) % 2)


def as_version_1():
    saved = json.loads(Path("model/model.json").read_text())
    layout = {key: saved["layout"][key] for key in ("columns", "target", "header", "missing", "date_format")}
    Path("model/model.json").write_text(json.dumps({**saved, "version": 1, "layout": {**layout, "decimal": "."}}))


def test_a_version_1_model_takes_parquet_durations_as_ticks(predict):
    weights()
    as_version_1()
    pd.DataFrame({"w": np.array([2], "timedelta64[us]"), "k": 1}).to_parquet("new.parquet")
    assert main(["predict", "model", "new.parquet", "--out", "out.csv"]) == 0
    assert pd.read_csv("out.csv").equals(predict("w,k\n2,1\n"))


def test_a_version_1_model_knows_its_thousands_between_tabs(predict):
    weights(lambda value: f'"{value * 1000:,.1f}"')
    as_version_1()
    assert predict("w\tk\n2,125\t1\n").equals(predict("w,k\n2125,1\n"))
    assert "--decimal" in predict("w;k\n2,125;1\n")


def test_an_estimators_model_takes_three_decimals_between_tabs(predict):
    table = pd.DataFrame({"w": np.arange(40) / 8, "k": np.arange(40) % 3})
    NeuralForestClassifier(trees=2, epochs=1).fit(table, np.arange(40) % 2).predictor_.save("model")
    assert predict("w\tk\n2.125\t1\n", "--probabilities").equals(predict("w,k\n2.1250,1\n", "--probabilities"))


def test_an_estimator_warns_of_the_text_that_it_leaves_out():
    table = pd.DataFrame({"price": [f"${row},000" for row in ROWS], "k": np.arange(40) % 3})
    with pytest.warns(UserWarning, match="leaves out .*'price'"):
        NeuralForestClassifier(trees=2, epochs=1).fit(table, np.arange(40) % 2)


def test_a_predictor_takes_dictionaries_by_name():
    weights()
    predictor, rows = Predictor.load("model"), pd.DataFrame({"k": [1, 2], "w": [0.5, 3.0]})
    expected = predictor.predict(rows)
    for inputs in (rows.to_dict("list"), rows.to_dict("records"), rows.to_dict()):
        np.testing.assert_array_equal(predictor.predict(inputs), expected)
    np.testing.assert_array_equal(predictor.predict({"k": 1, "w": 0.5}), predictor.predict(rows[:1]))
    for inputs, message in [({"k": 1}, "not there: w"), ("new.csv", "not 'new.csv'"), (None, "not None")]:
        with pytest.raises(ValueError, match=message):
            predictor.predict(inputs)
