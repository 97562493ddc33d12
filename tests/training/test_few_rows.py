from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from neuroforest.training.columns import TableEncoder
from neuroforest.training.few_rows import FewRowsEncoder

random = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": np.where(random.random(300) < 0.2, np.nan, random.normal(size=300)),
        "rooms": random.integers(1, 9, 300),
        "lift": random.random(300) < 0.5,
        "city": random.choice(["Oslo", " Rome", "true", None], 300),
        "street": pd.Categorical(random.integers(0, 100, 300)),
        "grade": pd.Categorical(random.choice(np.float32([0.1, 0.2, 3]), 300)),
        "sold": pd.to_datetime(random.integers(0, 900, 300), unit="D").as_unit("ns"),
        "waited": pd.to_timedelta(random.integers(0, 90, 300), unit="D").as_unit("ns"),
    }
)
ROWS = TABLE[:12]


def encoders(table=TABLE):
    encoder = TableEncoder.fit(table, np.random.default_rng(1).normal(size=(len(table), 2)))
    return encoder, FewRowsEncoder(encoder)


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        ROWS[:1],
        ROWS.iloc[:, ::-1].assign(extra=1),
        ROWS.astype(object),
        ROWS.convert_dtypes(),
        ROWS.astype({"size": np.float32, "rooms": np.uint8, "street": float, "city": "category"}),
        ROWS.assign(size="?", rooms=Decimal("2.5")),
        ROWS.assign(size=None, city=np.nan, street=pd.NA),
        ROWS.assign(city="OSLO.", street=1000),
        ROWS.assign(city=True, street="7", sold="2020-01-31"),
    ],
)
def test_it_gives_the_table_encoders_features(rows):
    for names in (list(TABLE), ["size", "rooms", "lift", "city", "street", "grade"]):
        whole, few = encoders(TABLE[names])
        np.testing.assert_array_equal(few.encode(rows), whole.encode(rows))


@pytest.mark.parametrize("name", TABLE)
def test_a_table_of_one_column_does_too(name):
    whole, few = encoders(TABLE[[name]])
    np.testing.assert_array_equal(few.encode(ROWS[[name]]), whole.encode(ROWS[[name]]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS.assign(size=np.inf), "'size' holds infinity"),
        (ROWS.assign(size="big"), "'size' must hold numbers"),
        (ROWS.assign(rooms=ROWS["sold"]), "'rooms' holds dates"),
        (ROWS.assign(sold=45000), "'sold' holds"),
        (ROWS.drop(columns="city"), "not there: city"),
        (pd.concat([ROWS, ROWS["lift"]], axis=1), "more than one column named 'lift'"),
    ],
)
def test_it_refuses_what_that_refuses(rows, message):
    with pytest.raises(ValueError, match=message):
        encoders()[1].encode(rows)
