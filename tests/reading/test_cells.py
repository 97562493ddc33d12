"""A column of a text file is typed from all of its own cells, and from no other column."""

import numpy as np
import pandas as pd
import pytest

from tests.reading.table_files import lines


@pytest.fixture
def column(read):
    def column(cells, delimiter="\t", **options):
        rows = [f'"{cell}"{delimiter}{"ab"[row % 2]}' for row, cell in enumerate(cells.split("|"))]
        return read(lines(f"x{delimiter}y", *rows), **options).inputs["x"]

    return column


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("2.125|3.500", [2.125, 3.5]),
        ("2,125|0,500", [2.125, 0.5]),
        ("2,125|1,000,000", [2125, 1e6]),
        ("2.125|1.234,5", [2125, 1234.5]),
        ("1 234,5|1\u202f000", [1234.5, 1000]),
        ("1'234.5|12,34,567", [1234.5, 1234567]),
        ("$12|($3.50)|4-|\u22125|+6", [12, -3.5, -4, -5, 6]),
        ("12%|0|1.5 %", [12, 0, 1.5]),
        ("12 kg|3.5 kg|0", [12, 3.5, 0]),
        ("1,5E+03|2,5e-1", [1500, 0.25]),
        ("5| 7 |#DIV/0!|n/a|-|nan", [5, 7, *[np.nan] * 4]),
        ("|".join(["1,250"] * 3000 + ["0,5"]), [1.25] * 3000 + [0.5]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_numbers(column, cells, values):
    np.testing.assert_array_equal(column(cells), values)


@pytest.mark.parametrize(
    ("cells", "dates"),
    [
        ("25/01/2022|01/02/2022", ["2022-01-25", "2022-02-01"]),
        ("1/2/2022|1/25/2022 3:04 PM", ["2022-01-02", "2022-01-25 15:04"]),
        ("1/25/22 7:05|12/1/98", ["2022-01-25 07:05", "1998-12-01"]),
        ("01.02.2022 10:00:30|31.01.2022", ["2022-02-01 10:00:30", "2022-01-31"]),
        ("10 Oct 2023|1-May-23|3rd March 2021", ["2023-10-10", "2023-05-01", "2021-03-03"]),
        ("January 16, 2022|Mon, 10 Oct 2022 10:00:00 GMT", ["2022-01-16", "2022-10-10 10:00"]),
        ("2022/1/2|2022-01-31T23:00:00-02:00|NA|1500-01-01", ["2022-01-02", "2022-02-01 01:00", "NaT", "1500-01-01"]),
        ("2022-Jan-10|10JAN2021|May 3, 2020 at 4:05 PM", ["2022-01-10", "2021-01-10", "2020-05-03 16:05"]),
        (
            "01-Feb-75|Mar 3, 69 10:15|4Jan39|Jan 25 2055",
            ["1975-02-01", "1969-03-03 10:15", "2039-01-04", "2055-01-25"],
        ),
        ("Tue Oct 10 2023 10:00:00 GMT+0200|2022-01-01 10:00 UTC-5", ["2023-10-10 08:00", "2022-01-01 15:00"]),
        ("2022-01-01 10:00:00 EST|25/07/2022 10:00 CEST", ["2022-01-01 15:00", "2022-07-25 08:00"]),
        ("1.2.10|25.3.11", ["2010-02-01", "2011-03-25"]),
        ("31/12/9999 23:59|29/02/1600", ["9999-12-31 23:59", "1600-02-29"]),
        ("01/01/2022|05/05/2022", ["2022-01-01", "2022-05-05"]),
    ],
)
def test_dates(column, cells, dates):
    np.testing.assert_array_equal(column(cells), np.array(dates, "datetime64[us]"))


@pytest.mark.parametrize(
    ("cells", "options", "dates"),
    [
        ("1/25/55 7:05|2/29/00|3/1/24", {"first_year": 1925}, ["1955-01-25 07:05", "2000-02-29", "2024-03-01"]),
        ("01-Feb-75|4Jan68|Jan 25 1822|", {"first_year": 1969}, ["1975-02-01", "2068-01-04", "1822-01-25", "NaT"]),
        ("1.2.55|1850-01-01", {"first_year": 1900, "date_format": "%d.%m.%y"}, ["1955-02-01", "1850-01-01"]),
    ],
)
def test_an_open_century_is_asked_for(column, cells, options, dates):
    with pytest.raises(ValueError, match=r"column 'x' .*(55|68).*--first-year"):
        column(cells, date_format=options.get("date_format"))
    np.testing.assert_array_equal(column(cells, **options), np.array(dates, "datetime64[us]"))


@pytest.mark.parametrize("cells", ["1.2.10|1.3.11", "1.2.10|1.13.10", "1.2.10|" * 9 + "2.0.1"])
def test_versions_are_no_dates(column, cells):
    assert column(cells).tolist() == cells.split("|")


@pytest.mark.parametrize(
    ("cells", "delimiter", "message", "cure", "first"),
    [
        ("1,234|5,678", ";", "'1,234'.*--decimal", {"decimal": ","}, 1.234),
        ("1,234|5,678", ",", "'1,234'.*--decimal", {"decimal": "."}, 1234),
        ("1.234|5.678", ";", "'1.234'.*--decimal", {"decimal": ","}, 1234),
        ("1.200|950|7", "\t", "'1.200'.*--decimal", {"decimal": ","}, 1200),
        ("1/2/2022|3/4/2022", ",", "'1/2/2022'.*--date-format", {"date_format": "%d/%m/%Y"}, pd.Timestamp(2022, 2, 1)),
        ("25/01/22|26/01/22", ",", "'25/01/22'.*--date-format", {"date_format": "%d/%m/%y"}, pd.Timestamp(2022, 1, 25)),
        ("25/01/2022|01/25/2022", ",", "'01/25/2022'", {"categorical": ["x"]}, "25/01/2022"),
        ("$12|12%", ",", r"'\$12' and '12%'.*--categorical", {"categorical": ["x"]}, "$12"),
        ("0.12|12%", ",", "'0.12' and '12%'", {"categorical": ["x"]}, "0.12"),
        ("1.5|2,5", ";", "'2,5'", {"categorical": ["x"]}, "1.5"),
        ("5|2|3|4|inf", ",", "--missing 'inf'", {"missing": ["inf"]}, 5),
        ("5|2|3|4|9 kg|7", ",", "--missing '9 kg'", {"missing": ["9 kg"]}, 5),
    ],
)
def test_doubt_names_the_column_a_cell_and_an_option(column, cells, delimiter, message, cure, first):
    with pytest.raises(ValueError, match=f"column 'x' .*{message}"):
        column(cells, delimiter)
    assert column(cells, delimiter, **cure)[0] == first


@pytest.mark.parametrize(
    "cells", ["1 year|2 years|1 year", "1.2.10|1.3.0", "2|4|5 more", "9th|11th", "true|false", "May|June"]
)
def test_words_stay_words(column, cells):
    assert column(cells).tolist() == cells.split("|")


def test_serial_dates_are_pointed_out(read):
    assert "serial dates" in read(lines("sold,y", "44927,a", "44930,b", "44927,b")).notes[0]


@pytest.mark.parametrize("options", [{}, {"drop": ["opts"]}])
@pytest.mark.parametrize("delimiter", "\t,")
def test_no_column_sways_another(read, delimiter, options):
    rows = [f'{weight}{delimiter}"1,2"{delimiter}a' for weight in ("2.125", "1.250", "3.500")]
    assert read(lines(delimiter.join(["w", "opts", "y"]), *rows), **options).inputs["w"].tolist() == [2.125, 1.25, 3.5]
