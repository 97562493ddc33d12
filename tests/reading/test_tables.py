"""Files as people save them give the clean file's rows, or a message that names the cause and the cure."""

import gzip
import lzma
import unicodedata

import numpy as np
import pandas as pd
import pytest

from neuroforest.reading.sources import ReadOptions, read_dataset
from neuroforest.reading.tables import delimited
from neuroforest.training.encoding import Encoder
from tests.reading.table_files import lines
from tests.training.samples import flats

TABLE = flats(40)
CLEAN = TABLE.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines()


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
    "cp1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.encode("utf-16"),
    "spaces divide": TABLE.to_csv(index=False, sep=" "),
    "aligned": TABLE.replace("Paris, TX", '"Paris, TX"').to_string(index=False),
    "space before quotes": CLEAN.replace(",", ", ").replace("Paris,  TX", "Paris, TX"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 7),
    "wide title": "a,b,c,d,e,f,g\n" + CLEAN,
    "export details": lines("Exported,2024-01-31,,,", "By,Ann,,,", "", HEADER, *LINES),
    "sep line": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "units": with_prices("{} kr".format),
    "currency and thousands": with_prices("${:,.2f}".format),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_gives_the_clean_files_rows(read, content):
    assert_is_the_table(read(content))


@pytest.mark.parametrize("dialect", [{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}, {"na_rep": "?"}])
def test_without_a_header_the_first_row_is_data(read, dialect):
    assert_is_the_table(read(TABLE.to_csv(index=False, header=False, **dialect)), header=False)


def test_gzip_parquet_and_wildcards_in_the_name(read):
    assert_is_the_table(read(gzip.compress(CLEAN.encode()), "flats [2].csv.GZ"))
    assert_is_the_table(read(TABLE.to_parquet(), "*.parquet"))


def test_headers_that_types_cannot_tell(read):
    assert len(read(lines(*["x,round,edible", "y,flat,poisonous"] * 5))) == 10
    assert len(read(lines("cap,shape,class", *["x,round,edible", "y,flat,poisonous"] * 5))) == 10
    assert len(read(pd.DataFrame(np.eye(5) / 2).to_csv(index=False))) == 5


RAGGED = lines(HEADER, *LINES, "1,2,Oslo,3,cheap,extra")
REFUSED = {
    "other encoding": (CLEAN.encode("cp850"), "--encoding", {"encoding": "cp850"}),
    "utf-16 with no BOM": (CLEAN.encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}),
    "unknown gap": (TABLE.to_csv(index=False, na_rep="unk"), "--missing 'unk'", {"missing": ["unk"]}),
    "signs divide": (TABLE.to_csv(index=False, sep="§"), "--delimiter", {"delimiter": "§"}),
    "colons divide": (TABLE.to_csv(index=False, sep=":"), "--delimiter", {"delimiter": ":"}),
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
        (RAGGED, "t.csv", "line 42 .*1,2,Oslo,3,cheap,extra"),
        (lines(HEADER, *LINES[:9], "1,2", *LINES[9:]), "t.csv", "line 11 .* 2 cells, not 5"),
        (lines("Title", "", HEADER, '1,2,"two\nlines",3,x', *LINES[:2], "1,2"), "t.csv", "line 8 "),
        (lines("a,b", "1,2", *["3,4"] * 9, "5,6,7", "8,9"), "t.csv", "line 12 "),
        ("", "t.csv", "no rows"),
        (HEADER, "t.csv", "no rows"),
        (gzip.compress(CLEAN.encode())[:-30], "t.csv.gz", "cut short"),
        (lzma.compress(CLEAN.encode())[:99] + bytes(999), "t.csv.xz", "damaged"),
        (CLEAN, "t.parquet", "cannot read"),
        (b"PK", "t.xlsx", "cannot read"),
        ("@attribute a real\n@attribute b{x,y}\n@data\n{0 1,1 y}\n", "t.arff", "sparse"),
        (b"PK", "t.zip", "cut short"),
        ('{"a": 1}\n[2]\n', "t.jsonl", "line 2 "),
    ],
)
def test_broken_files_are_refused(read, content, name, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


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
    assert "left out 8 rows with no target" in dataset.notes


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


@pytest.mark.parametrize("header", ["2019,2020,y", "2019,2020,2021", "400000,400002,class", "y,2019,2020"])
def test_a_header_of_numbers_is_never_a_row(read, header):
    words = [not name.isdigit() for name in header.split(",")]
    text = lines(header, *(",".join("ab"[row % 2] if word else str(row * 137) for word in words) for row in range(30)))
    with pytest.raises(ValueError, match="--header or --no-header"):
        read(text)
    assert len(read(text, header=True)) == 30


ITEMS = ["Nails,2,50000", "Bolts,3,10000", "Nuts,1,15000", "Nails,2,5000", "Bolts,4,70000"]


@pytest.mark.parametrize("last", ["Total:,12,150000", "Summe,12,150000", ",12,150000", "TOTAL,2.4,150000"])
def test_a_last_row_of_sums_is_left_out(read, last):
    dataset = read(lines("item,count,price", *ITEMS, last))
    assert len(dataset) == 5
    assert "skipped the row of totals at the end" in dataset.notes


@pytest.mark.parametrize("last", ["Total,3,20000", "Nails,12,20000"])
def test_a_last_ordinary_row_is_kept(read, last):
    assert read(lines("item,count,price", *ITEMS, last)).targets[-1] == 20000


@pytest.mark.parametrize("footer", ["Source: ours,,", "Average,2.4,30000"])
def test_totals_above_a_footer_are_not_trained_on(read, footer):
    with pytest.raises(ValueError, match="row of totals has 1 more"):
        read(lines("item,count,price", *ITEMS, "Total,12,150000", "", footer))


def test_a_first_row_with_gaps_is_no_title(read):
    dataset = read(lines("A7,,", *(f"B{row % 3},{row},{row / 2}" for row in range(9))), target="0")
    assert dataset.targets[:2].tolist() == ["A7", "B0"]


@pytest.mark.parametrize(
    "rows",
    [
        ['1,"nail,a', *["2,bolt,b"] * 300],
        ['1,"nail,a', "2,bolt,b", '3,"nut,a'],
        ['1,"nail,a', "2,bolt,b", '3,nut",a'],
        ['1,nail,"a', "2,bolt,b", "3,nut,a"],
        ['1,"nail,a', "2,bolt,b", '3,nut,a"'],
    ],
)
def test_stray_quotes_take_no_rows(read, rows):
    with pytest.raises(ValueError, match=r"line 2 .* quote"):
        read(lines("n,item,y", *rows, "4,screw,b"))


def test_a_cell_may_span_lines(read):
    text = lines("note,y", '"one, two\nthree",a', "four,b")
    with pytest.raises(ValueError, match="--multiline"):
        read(text)
    assert read(text, multiline=True).inputs["note"].tolist() == ["one, two\nthree", "four"]
    assert len(read(text.replace(", two", ""))) == 2


def test_rows_are_the_same_wherever_the_blocks_end(read, monkeypatch):
    text = lines("n,note,y", *(f'{row / 2},"a\r\nb",x' if row % 3 else f"{row / 2},c,z\r" for row in range(60)))
    expected = read(text).inputs
    for size in range(40, 60):
        monkeypatch.setattr(delimited, "LONGEST_LINE", size)
        monkeypatch.setattr(delimited, "CHARACTERS_FOR_A_COLUMN", 0)
        pd.testing.assert_frame_equal(read(text, header=True).inputs, expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines(",".join(["1"] * 100_000)) * 2, "100,000 columns; the limit is 65,536"),
        ("x" * 9_000_000, "line of over 4,000,000 characters"),
        (lines("a,b", '1,"x', *["2," + "y" * 998] * 5000), "line 2 opens a cell of over 4,000,000"),
    ],
    ids=["columns", "line", "cell"],
)
def test_limits_are_stated(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_long_cell_is_read(read):
    assert len(read(lines("note,y", "x" * 1_000_000 + ",a", "", "z,b")).inputs["note"][0]) == 1_000_000


def test_a_numeric_target_with_many_gaps_is_regressed_on(read):
    dataset = read(lines("x,y", *(f"{row % 7},{row * 1.5 if row % 5 < 2 else 'NA'}" for row in range(250))))
    assert (dataset.regression, len(dataset)) == (True, 100)


def test_a_word_among_a_targets_quantities_is_refused(read):
    with pytest.raises(ValueError, match="--missing 'unk'"):
        read(lines("x,y", "1,unk", *(f"{row % 7},{row * 1.5}" for row in range(50))))


def test_a_targets_commas_are_not_guessed(read):
    text = lines("x;y", *(f"0,5;{row % 3 + 1},125" for row in range(12)))
    with pytest.raises(ValueError, match="--decimal"):
        read(text)
    assert read(text, decimal=",").regression


@pytest.mark.parametrize("gap", ["7", "NA"])
def test_a_target_with_decimal_commas_is_regressed_on(read, gap):
    dataset = read(lines("x;y", *(f"{row % 7};{row},5" for row in range(30)), f"1;{gap}"))
    assert dataset.regression
    assert dataset.targets[:2].tolist() == [0.5, 1.5]


def test_counts_are_quantities_and_balanced_codes_are_classes(read):
    random = np.random.default_rng(0)
    rings = np.r_[1:30, random.normal(10, 3, 900).round().clip(1, 29)]
    for targets, regression, other in [(rings, True, "classification"), (np.arange(929) % 29, False, "regression")]:
        dataset = read(lines("x,y", *(f"0.5,{target:.0f}" for target in targets)))
        assert dataset.regression == regression
        assert dataset.notes[-1].endswith(f"--task {other}")


@pytest.mark.parametrize("name", ["CUSTOMERID", "customerid", "OrderNo", "customer"])
def test_serial_numbers_are_dropped_and_amounts_are_not(read, name):
    rows = (f"{1001 + row},{row * 7919 % 9973},{row // 50}" for row in range(100))
    assert list(read(lines(f"{name},PAID,y", *rows)).inputs) == ["PAID"]


def test_long_numbered_labels_stay_apart(read):
    labels = [str(10**19 + row % 2) for row in range(10)]
    assert read(lines("x,y", *(f"0.5,{label}" for label in labels))).targets.tolist() == labels


@pytest.mark.parametrize(("targets", "message"), [(["a", "b"], "are text"), ([1.0, np.nan], "hold NaN")])
def test_an_npz_needs_finite_numbers_to_regress_on(tmp_path, targets, message):
    np.savez(tmp_path / "data.npz", x=np.eye(2), y=targets)
    with pytest.raises(ValueError, match=message):
        read_dataset(tmp_path / "data.npz", ReadOptions(regression=True))


@pytest.mark.parametrize(
    "rows",
    [
        ["0,0,p", "3,4,q", "0,0,p", "0,0,p", "3,4,q"],
        ["0,u,p", "2,u,q", "0,v,p", "0,v,p", "1,u,q", "3,,q"],
        ["-4,5,p", "5,-2,q", "3,-4,p", "-2,4,p", "1,1,q", "3,4,q"],
    ],
)
def test_a_last_row_that_holds_the_sums_by_chance_is_kept(read, rows):
    assert len(read(lines("a,b,y", *rows))) == len(rows)


def test_a_delimiter_may_end_every_line_but_the_header(read):
    dataset = read(lines(HEADER, *(line + "," for line in LINES)))
    assert dataset.targets.tolist() == TABLE["label"].tolist()
    assert dataset.inputs["price"].tolist() == TABLE["price"].tolist()


def test_two_delimiters_that_fit_are_asked_about(read):
    text = lines(*(f"Action|Drama,{row % 3},{'ab'[row % 2]}" for row in range(12)))
    with pytest.raises(ValueError, match="--delimiter"):
        read(text)
    assert read(text, delimiter=",").targets.tolist() == ["a", "b"] * 6


def test_a_header_of_words_and_small_numbers_is_no_row(read):
    with pytest.raises(ValueError, match="--header"):
        read(lines("kind,1,2,y", *(f"u,{row % 4},{row % 3},{'ab'[row % 2]}" for row in range(12))))


@pytest.mark.parametrize(
    "rows",
    [
        ["a,900,80000", "b,7,150", "a,12,3000", ",919,83150"],
        ["a,-20.5,8.25", "b,30.25,-1.5", "a,2.5,0", "All,12.25,6.75"],
    ],
)
def test_totals_need_no_label_where_one_value_dominates(read, rows):
    assert len(read(lines("item,count,price", *rows))) == 3


@pytest.mark.parametrize("name", ["position", "guid"])
def test_a_row_counter_is_dropped_wherever_it_stands(read, name):
    rows = (f"{row % 7},{row + 1},{1950 + row},{row // 20}" for row in range(40))
    dataset = read(lines(f"x,{name},year,y", *rows))
    assert list(dataset.inputs) == ["x", "year"]
    assert dataset.notes[0].startswith(f"dropped {name!r}: an identifier")


@pytest.mark.parametrize("cells", [["1", "2", "NA"], ["2022-01-01", "2022-02-01"], [f"{n}.5" for n in range(12)]])
def test_stated_categories_stay_categories(read, cells):
    dataset = read(lines("x,y", *(f"{cell},{y}" for cell in cells for y in "ab")), categorical=["x"])
    assert sorted(Encoder.fit(dataset, ("table",)).inputs.columns[0].one_hot) == sorted(cells)


def test_several_targets(read):
    text = lines("p,x,q,r", "1,5,0,2.5", "0,3,0,1", "1,4,NA,7", "0,9,1,3")
    labels, values = (read(text, test=text, target=names, drop=[other]) for *names, other in ("qpr", "prq"))
    assert labels.targets.tolist() == labels.test.targets.tolist() == [[0, 1], [0, 0], [1, 0]]
    assert values.targets.tolist() == values.test.targets.tolist() == [[1, 2.5], [0, 1], [1, 7], [0, 3]]
    assert (labels.regression, values.regression, labels.layout.targets) == (False, True, ["q", "p"])
    with pytest.raises(ValueError, match="only 0 and 1"):
        read(text, target=["p", "r"], regression=False)
