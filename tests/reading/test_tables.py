"""Files as people save them give the clean file's rows, or a message that names the cause and the cure."""

import gzip
import unicodedata

import numpy as np
import pandas as pd
import pytest

from neuroforest.reading.sources import ReadOptions, read_dataset
from tests.training.samples import flats

TABLE = flats(40)
CLEAN = TABLE.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines()


def lines(*parts):
    return "\n".join(parts) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", test=None, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        if test is not None:
            (tmp_path / "test.csv").write_text(test, encoding="utf-8")
        return read_dataset(tmp_path / name, ReadOptions(**options), test and tmp_path / "test.csv")

    return read


def assert_is_the_table(dataset, *, header=True):
    expected = TABLE.drop(columns="label")
    expected = expected if header else expected.set_axis(list("0123"), axis=1)
    pd.testing.assert_frame_equal(dataset.inputs, expected, check_dtype=False, check_column_type=False)
    assert dataset.targets.tolist() == TABLE["label"].tolist()
    assert not dataset.regression


def with_prices(spell):
    return TABLE.assign(price=TABLE["price"].map(spell)).to_csv(index=False)


SAME = {
    "clean": CLEAN,
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "bars": TABLE.to_csv(index=False, sep="|"),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "all quoted": TABLE.to_csv(index=False, quoting=1),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "question marks": TABLE.to_csv(index=False, na_rep="?"),
    "NA": TABLE.to_csv(index=False, na_rep="NA"),
    "spaces": TABLE.to_csv(index=False, sep=";").replace(";", " ; "),
    "blank lines": lines("", HEADER, *LINES[:3], "", "  ", *LINES[3:], ",,,,", ""),
    "title": lines("Flats for sale", "", HEADER, *LINES),
    "padded title": lines("Flats for sale,,,,", ",,,,", HEADER, *LINES),
    "totals": lines(HEADER, *LINES, "Total,,,99999,"),
    "pandas index": TABLE.to_csv(),
    "named identifier": TABLE.assign(flatId=np.arange(40) * 7)[["flatId", *TABLE]].to_csv(index=False),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "currency and thousands": with_prices("${:,.2f}".format),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_gives_the_clean_files_rows(read, content):
    assert_is_the_table(read(content))


@pytest.mark.parametrize("dialect", [{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}, {"na_rep": "?"}])
def test_without_a_header_the_first_row_is_data(read, dialect):
    assert_is_the_table(read(TABLE.to_csv(index=False, header=False, **dialect)), header=False)


def test_gzip_parquet_and_wildcards_in_the_name(read, tmp_path):
    assert_is_the_table(read(gzip.compress(CLEAN.encode()), "flats [2].csv.GZ"))
    pytest.importorskip("duckdb").from_df(TABLE).write_parquet(str(tmp_path / "plain.parquet"))
    assert_is_the_table(read((tmp_path / "plain.parquet").read_bytes(), "*.parquet"))


def test_headers_that_types_cannot_tell(read):
    assert len(read(lines(*["x,round,edible", "y,flat,poisonous"] * 5))) == 10
    assert len(read(lines("cap,shape,class", *["x,round,edible", "y,flat,poisonous"] * 5))) == 10
    assert len(read(pd.DataFrame(np.eye(5) / 2).to_csv(index=False))) == 5


RAGGED = lines(HEADER, *LINES, "1,2,Oslo,3,cheap,extra")
DAY_FIRST = lines("sold,label", "31/01/1970,a", "01/02/1970,b")
REFUSED = {
    "other encoding": (CLEAN.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
    "unknown gap": (TABLE.to_csv(index=False, na_rep="unk"), "--missing 'unk'", {"missing": ["unk"]}),
    "spaces divide": (TABLE.to_csv(index=False, sep=" "), "--delimiter", {"delimiter": " "}),
    "wide title": ("a,b,c,d,e,f,g\n" + CLEAN, "--skip-rows", {"skip_rows": 1}),
    "two headers": ("flat,,place,money,\n" + CLEAN, "--skip-rows", {"skip_rows": 1}),
}


@pytest.mark.parametrize(("content", "message", "cure"), REFUSED.values(), ids=REFUSED)
def test_the_message_names_an_option_that_works(read, content, message, cure):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert_is_the_table(read(content, **cure))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (RAGGED, "t.csv", "1,2,Oslo,3,cheap,extra"),
        (lines(HEADER, *LINES[:9], "1,2", *LINES[9:]), "t.csv", "Line: 1,2;"),
        ("", "t.csv", "no rows"),
        (HEADER, "t.csv", "no rows"),
        (gzip.compress(CLEAN.encode())[:-30], "t.csv.gz", "cut short"),
        (CLEAN, "t.parquet", "cannot read"),
        (b"PK", "t.xlsx", "save the table as CSV"),
    ],
)
def test_broken_files_are_refused(read, content, name, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


def test_ambiguous_commas_and_dates_are_not_guessed(read):
    commas = lines("x;label", "1,234;a", "5,678;b")
    with pytest.raises(ValueError, match="--decimal"):
        read(commas)
    assert read(commas, decimal=",").inputs["x"].tolist() == [1.234, 5.678]
    assert read(commas, decimal=".").inputs["x"].tolist() == [1234, 5678]
    with pytest.raises(ValueError, match="--date-format"):
        read(DAY_FIRST)
    assert read(DAY_FIRST, date_format="%d/%m/%Y").inputs["sold"].tolist() == [30, 31]
    assert read(lines("sold,label", "1970-01-31,a", "1970-02-01 12:00,b")).inputs["sold"].tolist() == [30, 31.5]


def test_text_stays_text(read):
    dataset = read(lines("region,doors,code", *["NA,2,007", "EU,5more,010", "None,4,007"] * 4))
    assert dataset.inputs["region"][:3].tolist() == ["NA", "EU", "None"]
    assert dataset.inputs["doors"][:3].tolist() == ["2", "5more", "4"]
    assert dataset.targets[:2].tolist() == ["007", "010"]


def test_columns_take_their_roles(read):
    dataset = read(CLEAN, target="3", drop=["Label"], group="city", weight="size", categorical=["age"])
    assert dataset.regression
    assert dataset.targets.tolist() == TABLE["price"].tolist()
    assert dataset.weights.tolist() == TABLE["size"].tolist()
    assert len(set(zip(dataset.groups, TABLE["city"]))) == 3
    assert list(dataset.inputs) == ["age"]
    assert isinstance(dataset.inputs["age"][0], str)


def test_rows_with_no_target_are_left_out_and_reported(read):
    dataset = read(lines("x,y", *(f"{i / 2},{['1', '2.0', '2', 'NA', ''][i % 5]}" for i in range(20))))
    assert dataset.targets.tolist() == ["1", "2.0", "2.0"] * 4
    assert dataset.notes == ("left out 8 rows with no target",)


def test_a_leading_code_is_an_identifier_only_without_a_header(read):
    rows = [f"{1000025 + 37 * i},{i % 7},{i % 2}" for i in range(30)]
    assert list(read(lines(*rows)).inputs) == ["1"]
    assert list(read(lines(*rows), numeric=["0"]).inputs) == ["0", "1"]
    assert list(read(lines("income,x,y", *rows)).inputs) == ["income", "x"]


@pytest.mark.parametrize(
    "test",
    [
        TABLE[["label", "city", "price", "age", "size"]].rename(columns=str.upper).to_csv(index=False, sep=";"),
        lines("|1x3 Cross validator", *LINES),
    ],
    ids=["by name", "by order"],
)
def test_the_test_file_is_matched_to_the_training_file(read, test):
    assert_is_the_table(read(CLEAN, test=test).test)


def test_long_numbered_labels_stay_apart(read):
    labels = [str(10**19 + row % 2) for row in range(10)]
    assert read(lines("x,y", *(f"0.5,{label}" for label in labels))).targets.tolist() == labels


@pytest.mark.parametrize(("targets", "message"), [(["a", "b"], "are text"), ([1.0, np.nan], "hold NaN")])
def test_an_npz_needs_finite_numbers_to_regress_on(tmp_path, targets, message):
    np.savez(tmp_path / "data.npz", x=np.eye(2), y=targets)
    with pytest.raises(ValueError, match=message):
        read_dataset(tmp_path / "data.npz", ReadOptions(regression=True))
