"""Where the table starts in a text file or a sheet, and whether its first row names the columns."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile

from neuroforest.reading.tables.parsing import NAMED_DATE
from neuroforest.reading.tables.source import FileFormat
from neuroforest.training.data import Layout
from neuroforest.training.spellings import is_gap, tidy

HEAD_ROWS, HEAD_COLUMNS = 200, 1000
_VALUE = re.compile(rf"\W*\d[\W\d]*([eT][\W\d]+Z?)?( ?[AP]M)?|{NAMED_DATE}", re.IGNORECASE)


def outline(head: list[list[str]], format: FileFormat, layout: Layout | None) -> tuple[int, int, bool, list[str]]:
    """From the first rows: the index of the table's first, its width, whether that row is a header, and notes."""
    filled = {at: [tidy(cell) for cell in row] for at, row in enumerate(head) if "".join(row).strip()}
    if not filled:
        raise ValueError("it holds no rows")
    places, rows = list(filled), list(filled.values())
    width, _ = usual_width(rows)
    titles = 0
    if format.skip_rows is None:  # a spreadsheet pads a title with empty cells
        full = (len(row) == width and any(row[min(2, (width + 1) // 2) :] or row) for row in rows)
        titles = next((at for at, is_full in enumerate(full) if is_full), 0)
    body = [row for row in rows[titles + 1 :] if len(row) == width]
    header = _is_header(rows[titles], body, layout) if format.header is None else format.header
    while titles and not header and len(above := rows[titles - 1]) == width:  # a title, or a row with gaps?
        if _evidence(above, body)["word above numbers"]:
            header = format.header is None and _is_header(above, body, layout) and any(above[1:])
            titles -= header
            break
        titles -= 1
    if titles and not header and len(above := rows[titles - 1]) != width and (len(above) > 1 or width == 2):
        raise ValueError(
            f"the line that starts {above[0][:60]!r} has {len(above)} cells, and the rows below have {width}. "
            "If it is the header, name every column or pass --delimiter; if it is a title, pass --skip-rows"
        )
    notes = [f"skipped a line above the table: {' '.join(row).strip()[:60]!r}" for row in rows[:titles]]
    return places[titles], width, header, notes


def usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it. In a tie, the later rows'."""
    if rows and len(rows[-1]) > 1:  # titles may outnumber the rows
        rows = list(dropwhile(lambda row: len(row) == 1, rows))
    return max(Counter(len(row) for row in reversed(rows) if row).items(), key=lambda item: item[1], default=(0, 0))


def plain_name(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()


def _is_header(first: list[str], body: list[list[str]], layout: Layout | None) -> bool:
    known = set(map(plain_name, layout.columns)) if layout and layout.header else set()
    numbered = [cell for cell in first if cell.isdigit()]
    if len(known.intersection(map(plain_name, first))) > min(len(known), len(first)) / 2 > 0:
        return True
    if len(numbered) > 3 and numbered == [str(index) for index in range(len(numbered))]:  # as pandas numbers them
        return True
    seen = _evidence(first, body)
    words, numbers = seen["word above numbers"], seen["usual number"] + seen["odd number"]
    if layout and (numbers or not layout.header):
        return bool(words) and not numbers
    if not numbers:
        return bool(words) or 2 * seen["usual word"] <= seen.total() - seen["gap"] > seen["gap"]
    are_odd = seen["odd number"] + seen["odd word"] > seen["usual number"] + seen["usual word"]
    if words < numbers and (words or are_odd or (len(body) >= 10 and seen["odd word"] > seen["usual word"])):
        raise ValueError(f"the row {', '.join(first)[:60]!r} may be the header or data; pass --header or --no-header")
    return bool(words)


def _evidence(first: list[str], body: list[list[str]]) -> Counter[str]:
    """How each cell of the first row compares with those below it."""
    seen: Counter[str] = Counter()
    for cell, *column in zip(first[:HEAD_COLUMNS], *body):
        below = [other for other in column if not is_gap(other)]
        if _VALUE.fullmatch(cell):
            seen["odd number" if _stands_out(cell, below) else "usual number"] += 1
        elif is_gap(cell):
            seen["gap"] += 1
        elif cell in below:
            seen["usual word"] += 1
        elif sum(bool(_VALUE.fullmatch(other)) for other in below) > len(below) / 2:
            seen["word above numbers"] += 1
        elif 1 not in Counter(below).values() and below:
            seen["odd word"] += 1
        else:
            seen["other word"] += 1
    return seen


def _stands_out(cell: str, below: Sequence[str]) -> bool:
    """Is it a year above other numbers, or far from all of them?"""
    try:
        first, *values = map(float, (cell, *below))
    except ValueError:
        return False
    low, high = min(values, default=first), max(values, default=first)
    if re.fullmatch(r"(19|20)\d\d", cell) and not 1800 <= low <= high <= 2100:
        return True
    return len(values) >= 5 and not 2 * low - high <= first <= 2 * high - low
