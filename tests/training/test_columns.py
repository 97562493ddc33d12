"""A frame's numbers and dates are learnt from, whatever type holds them."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from neuroforest.training.column_kinds import FEW_ROWS, as_numbers
from neuroforest.training.columns import ALL_DIFFERENT, TableEncoder

ROWS = 200
DAYS = pd.Series(pd.date_range("2021-03-01", periods=ROWS, freq="3D")).mask(np.arange(ROWS) == 2)
AMOUNTS = pd.Series(np.random.default_rng(0).normal(50, 20, ROWS).round(3)).mask(np.arange(ROWS) == 2)
OUTCOMES = np.random.default_rng(1).normal(size=(ROWS, 1))


def fitted(column):
    table = pd.DataFrame({"v": column, "k": np.arange(ROWS) % 3})
    return TableEncoder.fit(table, OUTCOMES), table


HOLDERS = {
    "decimals as text": (AMOUNTS, AMOUNTS.map(str, na_action="ignore")),
    "whole numbers as text": (np.arange(ROWS) * 37, (np.arange(ROWS) * 37).astype(str)),
    "numbers as text that repeat a little": (np.arange(ROWS) % 150, (np.arange(ROWS) % 150).astype(str)),
    "dates as text": (DAYS, DAYS.dt.strftime("%Y-%m-%d")),
    "dates as text with marked gaps": (DAYS, DAYS.dt.strftime("%Y/%m/%d %H:%M").fillna("?")),
    "periods": (DAYS, DAYS.dt.to_period("D")),
    "periods as objects": (DAYS, DAYS.dt.to_period("D").astype(object)),
    "periods as categories": (DAYS, DAYS.dt.to_period("D").astype("category")),
    "dates as categories": (DAYS, DAYS.astype("category")),
    "date objects as categories": (DAYS, DAYS.dt.date.astype("category")),
    "Arrow's dates": (DAYS, DAYS.astype("date32[pyarrow]")),
    "Arrow's time stamps": (DAYS, DAYS.astype("timestamp[s][pyarrow]")),
}


@pytest.mark.parametrize(("plain", "held"), HOLDERS.values(), ids=HOLDERS)
def test_values_are_learnt_from_in_any_type(plain, held):
    (expected, plain_table), (encoder, table) = fitted(plain), fitted(held)
    assert encoder == expected
    np.testing.assert_array_equal(encoder.encode(table), expected.encode(plain_table))
    np.testing.assert_array_equal(encoder.encode(table[2:3]), expected.encode(plain_table)[2:3])


def test_date_objects_may_lie_far_off():
    days = [date(1600, 1, 2), date(9999, 12, 31)]
    assert as_numbers("v", pd.Series(days)).tolist() == [(day - date(1970, 1, 1)).days for day in days]


def test_codes_are_no_numbers():
    assert fitted([f"{row:05}" for row in range(ROWS)])[0].dropped == {"v": ALL_DIFFERENT}
    assert fitted([str(10115 + row % 20) for row in range(ROWS)])[0].columns[0].widths == (0, 20)


def test_names_that_start_with_a_date_are_no_dates():
    assert fitted((DAYS.dt.strftime("%Y-%m-%d") + " report.pdf").fillna("notes"))[0].dropped == {"v": ALL_DIFFERENT}


def test_a_word_among_dates_held_as_text_is_refused():
    with pytest.raises(ValueError, match=r"'v' .* 'soon'"):
        fitted(DAYS.dt.strftime("%Y-%m-%d").fillna("soon"))


@pytest.mark.parametrize(
    ("trained", "later"),
    [(["True", "False"], [1, 0]), (["1", "0"], [True, False]), (["Ann's", "a-b"], ["Ann\u2019s", "a\u2013b"])],
)
def test_truth_and_punctuation_match_in_other_spellings(trained, later):
    encoder, table = fitted(trained * (ROWS // 2))
    np.testing.assert_array_equal(encoder.encode(table[:2].assign(v=later)), encoder.encode(table[:2]))
    assert not encoder.columns[0].unseen(pd.Series(later)).any()


@pytest.mark.parametrize("dtype", [object, "string", "category", "float32"])
def test_a_row_alone_is_encoded_as_among_many(dtype):
    column = pd.Series(np.arange(ROWS) % 70 / 10).mask(np.arange(ROWS) == 2)
    encoder, table = fitted(column.astype(dtype).astype("category"))
    table = table.assign(v=column.replace(0.5, 99).astype(dtype))
    alone = [encoder.encode(table[row : row + 1])[0] for row in range(FEW_ROWS + 1)]
    np.testing.assert_array_equal(alone, encoder.encode(table)[: FEW_ROWS + 1])
