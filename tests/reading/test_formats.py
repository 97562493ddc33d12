"""Each kind of file gives the same rows, with the types that it holds."""

import bz2
import gzip
import lzma
import zipfile
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from neuroforest.cli import main
from neuroforest.reading.sources import ReadOptions, read_dataset
from tests.reading.table_files import lines
from tests.training.samples import flats, quick_flags

TABLE = flats(40)
TABLE.insert(0, "sold", pd.date_range("2022-01-01", periods=40, freq="30h", unit="us"))


def write_sheet(table, path, **options):
    pytest.importorskip("python_calamine")
    pytest.importorskip("xlsxwriter")
    table.to_excel(path, index=False, **options)


def write_parts(table, path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    for part in range(20):
        table[2 * part : 2 * part + 2].to_parquet(path / f"part-{part}.parquet")


def write_zip(name, content):
    def write(table, path):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"folder/{name}", content(table))
            archive.writestr(f"__MACOSX/folder/._{name}", "")

    return write


def write_arff(table, path):
    kinds = {"sold": "date 'yyyy-MM-dd HH:mm:ss'", "city": "string", "label": "{cheap, dear}"}
    attributes = [f"@ATTRIBUTE '{name}'\t{kinds.get(name, 'numeric')}".replace("\t{", "{") for name in table]
    rows = table.to_csv(index=False, header=False, na_rep="?", quotechar="'")
    path.write_text(lines("% Ann's flats", "@relation flats", *attributes, "@data", "% first", rows), encoding="utf-8")


def write_with(package, writer):
    def write(table, path):
        pytest.importorskip("python_calamine")
        pytest.importorskip(package)
        writer(table, path)

    return write


def write_xls(table, path):
    import xlwt

    book, stamp = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")
    sheet = book.add_sheet("Flats")
    for index, (name, column) in enumerate(table.items()):
        sheet.write(0, index, name)
        for row, value in column.dropna().items():
            sheet.write(row + 1, index, value, *[stamp] * (name == "sold"))
    book.save(path)


def as_json_lines(table):
    return table.to_json(orient="records", lines=True, date_format="iso")


WRITERS = {
    "t.parquet": pd.DataFrame.to_parquet,
    "t.feather": pd.DataFrame.to_feather,
    "t.xlsx": write_sheet,
    "lower.xlsx": lambda table, path: write_sheet(table, path, startrow=3, startcol=2),
    "t.jsonl": lambda table, path: path.write_text(as_json_lines(table)),
    "t.jsonl.gz": lambda table, path: path.write_bytes(gzip.compress(as_json_lines(table).encode())),
    "t.xls": write_with("xlwt", write_xls),
    "t.ods": write_with("odf", lambda table, path: table.to_excel(path, index=False)),
    "t.csv.bz2": lambda table, path: path.write_bytes(bz2.compress(table.to_csv(index=False).encode())),
    "t.jsonl.xz": lambda table, path: path.write_bytes(lzma.compress(as_json_lines(table).encode())),
    "t.parquet.gzip": lambda table, path: table.to_parquet(path, compression="gzip"),
    "t.parquet.gz": lambda table, path: path.write_bytes(gzip.compress(table.to_parquet())),
    "t.arff": write_arff,
    "parts": write_parts,
    "csv.zip": write_zip("t.csv", lambda table: table.to_csv(index=False)),
    "parquet.zip": write_zip("t.parquet", pd.DataFrame.to_parquet),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its folder, which also holds its predictions for the table."""
    folder = tmp_path_factory.mktemp("formats")
    data = str(folder / "t.csv")
    TABLE.to_csv(data, index=False)
    assert main(["train", data, "--test-size", "0", "--out", str(folder / "model"), *quick_flags(epochs=1)]) == 0
    assert main(["predict", str(folder / "model"), data, "--probabilities", "--out", str(folder / "out.csv")]) == 0
    return folder


@pytest.mark.parametrize("name", WRITERS)
def test_gives_the_same_rows_and_predictions(name, model, tmp_path, capsys):
    WRITERS[name](TABLE, tmp_path / name)
    dataset = read_dataset(tmp_path / name)
    pd.testing.assert_frame_equal(dataset.inputs, TABLE.drop(columns="label").astype({"city": object}))
    assert dataset.targets.tolist() == TABLE["label"].tolist()
    capsys.readouterr()
    assert main(["predict", str(model / "model"), str(tmp_path / name), "--probabilities"]) == 0
    assert capsys.readouterr().out == (model / "out.csv").read_text()


@pytest.mark.parametrize("name", ["t.parquet", "t.feather", "t.xlsx", "t.jsonl"])
def test_digits_held_as_text_stay_text(name, tmp_path):
    codes = ["01234", "1234"] * 3
    WRITERS[name](pd.DataFrame({"code": codes, "y": ["1.5", "2.5", "3.5"] * 2}), tmp_path / name)
    dataset = read_dataset(tmp_path / name)
    assert (dataset.inputs["code"].tolist(), dataset.regression) == (codes, False)
    assert dataset.notes[0] == "numbers held as text stay text (--numeric makes them numbers): 'code'"
    assert dataset.notes[1].endswith("--task regression")
    assert read_dataset(tmp_path / name, ReadOptions(numeric=["code"])).inputs["code"].tolist() == [1234] * 6


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.jsonl"])
def test_measurements_held_as_text_are_numbers(name, tmp_path):
    rows = np.arange(60)
    numbers = pd.DataFrame({"length": rows % 12 / 4, "income": rows * 7919 % 9973, "y": rows * 1.25})
    codes = {"zip": (10115 + rows % 12).astype(str), "version": [f"3.{row % 12}" for row in rows]}
    WRITERS[name](numbers.astype(str).assign(**codes, OrderNo=(500 + 3 * rows).astype(str)), tmp_path / name)
    dataset = read_dataset(tmp_path / name, ReadOptions(target="y"))
    assert dataset.inputs.to_dict("list") == numbers.drop(columns="y").assign(**codes).to_dict("list")
    assert dataset.targets.tolist() == numbers["y"].tolist()


@pytest.mark.parametrize("index_name", [None, "flat"])
@pytest.mark.parametrize("name", ["t.parquet", "t.feather"])
def test_the_pandas_index_is_no_column(name, index_name, tmp_path):
    WRITERS[name](TABLE[TABLE["size"] > 50].rename_axis(index_name), tmp_path / name)
    dataset = read_dataset(tmp_path / name)
    assert [*dataset.inputs, dataset.layout.target] == list(TABLE)


def test_arrows_other_types(read):
    table = pd.DataFrame(
        {
            "flag": [True, None],
            "amount": [Decimal("1.50"), None],
            "day": [date(1600, 1, 2), None],
            "zoned": pd.to_datetime(["2020-01-01 09:00", None]).tz_localize("Asia/Tokyo"),
            "wait": [timedelta(hours=36), None],
            "kind": pd.Categorical([7, None]),
            "tags": [[1, 2], None],
            "nothing": None,
            "y": [2**62 + 1, 2**62],
        }
    )
    dataset = read(table.to_parquet(), "t.parquet")
    expected = [1, 1.5, pd.Timestamp(1600, 1, 2), pd.Timestamp(2020, 1, 1), 1.5, "7", "[1, 2]"]
    assert dataset.inputs.iloc[0].tolist()[:-1] == expected
    assert dataset.inputs.iloc[1].isna().all()
    assert dataset.targets.tolist() == [str(2**62 + 1), str(2**62)]


def test_a_partitioned_folder_keeps_its_columns(tmp_path):
    TABLE.to_parquet(tmp_path, partition_cols=["city"])
    dataset = read_dataset(tmp_path)
    assert sorted(zip(dataset.inputs["price"], dataset.inputs["city"], dataset.targets)) == sorted(
        zip(TABLE["price"], TABLE["city"], TABLE["label"])
    )


def test_several_tables_are_not_mixed(tmp_path):
    TABLE.to_parquet(tmp_path / "a.parquet")
    TABLE[["size", "age"]].to_parquet(tmp_path / "b.parquet")
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        archive.writestr("a.csv", ""), archive.writestr("b.csv", "")
    for path, message in [(tmp_path, "different columns"), (tmp_path / "both.zip", "holds 2 files")]:
        with pytest.raises(ValueError, match=message):
            read_dataset(path)


def test_a_sheet_with_a_title_gaps_and_totals(tmp_path):
    rows = [
        ["Sales", None, None],
        [None] * 3,
        ["item", "count", "price"],
        *[["a", 2.125, 10], ["b", "n/a", 20.5]] * 3,
        ["Total", None, 91.5],
    ]
    write_sheet(pd.DataFrame(rows), tmp_path / "t.xlsx", header=False, sheet_name="2024")
    dataset = read_dataset(tmp_path / "t.xlsx", ReadOptions(sheet="2024"))
    np.testing.assert_array_equal(dataset.inputs["count"], [2.125, np.nan] * 3)
    with pytest.raises(ValueError, match="no sheet '2025', only 2024"):
        read_dataset(tmp_path / "t.xlsx", ReadOptions(sheet="2025"))


def test_a_number_among_a_sheets_dates_is_no_date(tmp_path):
    write_sheet(
        pd.DataFrame({"day": [*pd.date_range("2022", periods=5), 44927], "y": [*"ababab"]}), tmp_path / "t.xlsx"
    )
    with pytest.raises(ValueError, match="'day' holds '44927'"):
        read_dataset(tmp_path / "t.xlsx")


def test_text_among_typed_numbers_does_not_change_them(read):
    text = lines('{"x": 1.125, "y": "a"}', '{"x": "2,5", "y": "b"}')
    with pytest.raises(ValueError, match=r"'x' has the text '2,5'.*--decimal"):
        read(text, "t.jsonl")
    assert read(text, "t.jsonl", decimal=",").inputs["x"].tolist() == [1.125, 2.5]


@pytest.mark.parametrize("orient", ["columns", "split", "index"])
def test_a_table_in_one_json_object_is_not_one_row(read, orient):
    with pytest.raises(ValueError, match="JSON Lines"):
        read(pd.DataFrame({"x": [1, 2], "y": ["a", "b"]}).to_json(orient=orient), "t.json")


def test_times_of_day_are_spelt_as_in_a_text_file(tmp_path):
    times = pd.date_range("2022", periods=4, freq="6h").time
    pd.DataFrame({"at": times, "y": [*"abab"]}).to_parquet(tmp_path / "t.parquet")
    assert read_dataset(tmp_path / "t.parquet").inputs["at"].tolist() == [
        "00:00:00",
        "06:00:00",
        "12:00:00",
        "18:00:00",
    ]


def test_a_cover_sheet_is_passed_over(tmp_path):
    pytest.importorskip("xlsxwriter")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        write_sheet(pd.DataFrame({"Read me": ["Flats for sale"]}), book, sheet_name="Cover")
        write_sheet(TABLE, book, sheet_name="Flats")
    dataset = read_dataset(tmp_path / "t.xlsx")
    assert (len(dataset), dataset.notes) == (40, ("read the sheet 'Flats'; --sheet names another",))


def test_json_keys_may_be_absent_or_late(read):
    dataset = read(lines('{"x": 1, "y": "a"}', "", '{"y": "b", "z": 2, "x": "?"}'), "t.jsonl", target="y")
    np.testing.assert_array_equal(dataset.inputs, [[1, np.nan], [np.nan, 2]])
