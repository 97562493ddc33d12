import numpy as np
import pandas as pd
import pytest

from neuroforest.training.arrays import ArrayEncoder

RANDOM = np.random.default_rng(0)
SIGNALS, IMAGES = RANDOM.normal(size=(50, 2, 8)), RANDOM.random((50, 1, 4, 4))
WHOLE = ("signal", "image")


@pytest.mark.parametrize("unit", [1e-170, 1e-42, 1e40, 1e140])
@pytest.mark.parametrize("kinds", [("table",), WHOLE], ids=["flattened", "whole"])
@pytest.mark.parametrize("inputs", [SIGNALS, IMAGES], ids=["signals", "images"])
def test_arrays_encode_alike_in_any_unit(inputs, kinds, unit):
    expected, scaled = (ArrayEncoder.fit(x, kinds).encode(x) for x in (inputs, inputs * unit))
    np.testing.assert_allclose(scaled, expected, atol=1e-6, strict=True)


@pytest.mark.parametrize("value", [np.inf, -np.inf, -1e200])
def test_huge_values_are_refused_also_beside_a_gap(value):
    with pytest.raises(ValueError, match="infinity or a number beyond 1e150"):
        ArrayEncoder.fit(np.array([[[np.nan, value, 1]]]), WHOLE)


def test_a_missing_pixel_does_not_hide_the_wrong_scale():
    images = IMAGES.copy()
    images[0, 0, 0, 0] = np.nan
    with pytest.raises(ValueError, match="multiply them by 255"):
        ArrayEncoder.fit(IMAGES * 255, WHOLE).encode(images)


def test_a_signal_in_a_table_names_its_faulty_column():
    table = pd.DataFrame(SIGNALS[:, 0]).add_prefix("c")
    encoder = ArrayEncoder.fit(table, WHOLE)
    for later, message in [
        (table.drop(columns="c1"), "not there: c1"),
        (pd.concat([table, table[["c2"]]], axis=1), "more than one column named 'c2'"),
        (table.assign(c3=pd.Timestamp("2020-01-01")), "'c3' holds dates"),
    ]:
        with pytest.raises(ValueError, match=message):
            encoder.encode(later)
