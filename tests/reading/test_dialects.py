"""Random typed tables, saved in random dialects, come back with the same values or are refused."""

import csv
import io
import random
from datetime import datetime, timedelta

import pandas as pd

from neuroforest.reading.sources import ReadOptions, read_dataset

WORDS = ["Oslo", "Zürich", "Paris, TX", "a;b", 'the "Pit"', "x|y", "New York", "5more", "two\nlines", "None", "Total"]
DATE_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y", "%B %d, %Y"]
TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p"]
TITLES = [["Sales report"], ["Exported on", "2024-01-31"], ["Flats, by city"], []]


def numbers(draw, rows, mark):
    """The values and their spellings."""
    digits, size = draw.choice([0, 1, 2, 3, 3, 5]), 10 ** draw.randint(0, 7)
    values = [round(draw.uniform(draw.choice([-1, 0, 0]), 1) * size, digits) + 0.0 for _ in range(rows)]
    thousands = draw.choice(["", "", "\xa0", "'", ".,".replace(mark, "")])
    # 1.234 for 1234 with nothing to tell by is the one spelling that is documented to need --decimal.
    thousands = thousands.replace(".", "") if not digits else thousands
    unit, negative = draw.choice(["{}", "{}", "${}", "{} €"]), draw.choice(["-{}", "-{}", "({})", "{}-"])
    trims = draw.random() < 0.3 and digits and thousands != "."

    def spell(value):
        text = f"{abs(value):,.{digits}f}"
        text = text.rstrip("0").rstrip(".") if trims else text
        text = unit.format(text.translate({ord(","): thousands, ord("."): mark}))
        return negative.format(text) if value < 0 else text

    return values, list(map(spell, values))


def dates(draw, rows, mark):
    time_format, days = draw.choice(TIME_FORMATS), draw.choice([10, 400, 9000])
    format = draw.choice(DATE_FORMATS) + time_format
    offsets = (timedelta(draw.randrange(days), minutes=draw.randrange(1440) * bool(time_format)) for _ in range(rows))
    values = [datetime(2001, 1, 1) + offset for offset in offsets]
    return values, [value.strftime(format) for value in values]


def words(draw, rows, mark):
    values = [*draw.choices([*draw.sample(WORDS, 3), "Rome"], k=rows - 1), "Rome"]
    return values, values


def random_file(draw):
    """Its bytes, and the columns that it holds."""
    rows, mark, delimiter = draw.choice([3, 8, 30]), draw.choice(".,"), draw.choice(",,;\t|")
    kinds = [numbers, *draw.choices([numbers, numbers, dates, words], k=draw.randint(0, 4))]
    draw.shuffle(kinds)
    columns, cells = [], []
    for kind in kinds:
        values, texts = map(list, kind(draw, rows, mark))
        gap = draw.choice(["", "?"] if kind is words else ["", "?", "NA", "#N/A"])
        for row in draw.sample(range(rows - 1), draw.choice([0, 0, rows // 3])):
            values[row], texts[row] = None, gap
        columns.append(values)
        cells.append(texts)
    table = [[*row, "ab"[index % 2]] for index, row in enumerate(zip(*cells))]
    if draw.random() < 0.8:
        titles = draw.sample(TITLES, draw.choice([0, 0, 1, 2]))
        width = draw.choice([0, len(kinds) + 1])
        padded = [title + [""] * (width - len(title)) for title in titles]
        table = [*padded, [*(f"field {letter}" for letter in "abcde"[: len(kinds)]), "label"], *table]
    text = io.StringIO()
    quoting, line_end = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), draw.choice(["\n", "\r\n", "\r"])
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\r\n").writerows(table)
    content = text.getvalue().replace("\r\n", line_end).removesuffix(draw.choice(["", line_end]))
    return content.encode(draw.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])), columns


def comes_back(seed, path):
    """False if it is refused."""
    content, columns = random_file(random.Random(seed))
    path.write_bytes(content)
    try:
        dataset = read_dataset(path, ReadOptions())
    except ValueError as error:
        assert "--" in str(error), f"seed {seed}: the message names no option"
        return False
    assert len(dataset.layout.columns) == len(columns) + 1, f"seed {seed}"
    for name, expected in zip(dataset.layout.columns, columns):
        if name not in dataset.inputs:
            assert any(f"dropped {name!r}: an identifier" in note for note in dataset.notes), f"seed {seed}"
            continue
        assert [None if pd.isna(value) else value for value in dataset.inputs[name]] == expected, f"seed {seed}, {name}"
    return True


def test_random_tables_in_random_dialects(tmp_path):
    assert sum(comes_back(seed, tmp_path / "table.csv") for seed in range(120)) > 85
