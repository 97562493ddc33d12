import numpy as np
import pandas as pd
import pytest

from neuroforest.training.data import Dataset
from neuroforest.training.encoding import Encoder
from tests.training.samples import stripes

EVERY_KIND = ("table", "signal", "image")


def fitted(table, targets=None, kinds=("table",)):
    dataset = Dataset(table, np.arange(len(table)) % 2 if targets is None else targets)
    return Encoder.fit(dataset, kinds), dataset


def test_numbers_are_filled_standardised_and_squashed_and_categories_are_one_hot():
    table = pd.DataFrame({"c": ["b", "a", "a", None], "x": [1, 2, np.nan, 7], "same": 1, "empty": np.nan})
    encoder, _ = fitted(table)
    standard = (np.array([1, 2, 2, 7]) - 3) / np.std([1, 2, 2, 7])
    flags = [[0, 0, 1, 0], [1, 0, 0, 0], [1, 0, 0, 1], [0, 1, 0, 0]]  # c is a, missing, b; x is missing
    expected = np.column_stack([standard / np.sqrt(1 + standard**2 / 9), flags])
    np.testing.assert_allclose(encoder.encode_inputs(table), expected, rtol=1e-6)
    assert encoder.inputs.dropped == {"same": "constant", "empty": "empty"}


def test_an_unseen_category_is_none_of_the_known_ones_and_spelling_of_numbers_is_ignored():
    encoder, _ = fitted(pd.DataFrame({"c": pd.Categorical([1, 1, 2]), "flag": ["true", "true", "false"]}))
    later = pd.DataFrame({"c": [2.0, 9.0], "flag": ["TRUE", False]})
    assert encoder.encode_inputs(later).tolist() == [[0, 1, 1, 0], [0, 0, 0, 1]]


def test_dates_encode_alike_in_any_unit_and_zone():
    dates = pd.Series(pd.to_datetime(["2020-01-01", "2021-06-01", None, "2024-01-01"]))
    encoder, _ = fitted(pd.DataFrame({"day": dates}))
    expected = encoder.encode_inputs(pd.DataFrame({"day": dates}))
    for spelling in (dates.dt.as_unit("s"), dates.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), dates.dt.date):
        assert encoder.encode_inputs(pd.DataFrame({"day": spelling})).equal(expected)


@pytest.mark.parametrize(
    ("step", "cycles"),
    [("min", []), ("h", ["hour"]), ("D", ["weekday"]), ("W", ["season"]), ("100h", ["hour", "weekday", "season"])],
)
def test_dates_get_the_cycles_that_they_span(step, cycles):
    table = pd.DataFrame({"time": pd.date_range("2020-01-01", periods=100, freq=step)})
    encoder, _ = fitted(table)
    assert encoder.inputs.columns[0].cycles == cycles
    assert encoder.encode_inputs(table.astype(str)).equal(encoder.encode_inputs(table))
    with pytest.raises(ValueError, match="learnt from dates"):
        encoder.encode_inputs(pd.DataFrame({"time": [44927]}))


def test_thousands_of_categories_stay_narrow_and_never_show_a_row_its_own_target():
    random = np.random.default_rng(0)
    codes, noise = random.integers(0, 2000, (2, 8000))
    targets = codes % 2
    encoder, dataset = fitted(pd.DataFrame({"telling": codes, "noise": noise}).astype(str), targets)
    x = encoder.encode(dataset, training=True).x
    assert x.shape[1] < 40
    assert abs(np.corrcoef(x[:, 0], targets)[0, 1]) > 0.8
    assert abs(np.corrcoef(x[:, 1], targets)[0, 1]) < 0.05


def test_infinity_is_refused_by_column():
    with pytest.raises(ValueError, match="'x' holds infinity"):
        fitted(pd.DataFrame({"x": [1, np.inf]}))


def test_smooth_columns_are_a_signal_for_models_that_take_one():
    noise = np.random.default_rng(0).normal(size=(64, 60))
    waves = noise.cumsum(axis=1)[:, 20:]
    assert fitted(waves, kinds=EVERY_KIND)[0].task(64).shape == (1, 40)
    assert fitted(waves)[0].task(64).kind == "table"
    assert fitted(noise, kinds=EVERY_KIND)[0].task(64).kind == "table"


def test_images_reach_the_model_in_the_unit_range_or_flattened():
    images = stripes().inputs
    for inputs in (images, images * 4.0 - 9):
        encoder, dataset = fitted(inputs, kinds=EVERY_KIND)
        np.testing.assert_allclose(encoder.encode(dataset).batch(slice(None)).x, images / 255, atol=1e-6)
    assert fitted(images)[0].task(1).shape == (64,)


def test_numbered_classes_are_ordered_by_value():
    assert fitted(np.eye(3), np.array(["10", "9", "1"], object))[0].classes == ["1", "9", "10"]
