"""What a table's cells mean, as DuckDB macros. Every file is first read as text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb

EMPTY_TEXT = ("", "?")
# Only a column of numbers takes these for gaps: "NA" and "None" can be real categories.
EMPTY_NUMBER = ("na", "n/a", "nan", "null", "none", "-", ".", "#n/a", "#div/0!", "#value!", "#ref!", "#num!")

_MACROS = r"""
CREATE MACRO as_text(cell) AS nfc_normalize(replace(cell, chr(160), ' '));
CREATE MACRO is_gap(cell) AS cell IS NULL OR list_contains(getvariable('empty_number'), lower(cell));

-- Without currency and percent signs, and with (1) and 1- as -1.
CREATE MACRO bare(cell) AS regexp_replace(
    regexp_replace(replace(cell, chr(8722), '-'), '\s*[\p{Sc}%][\s\p{Zs}]*|\p{Zs}[\p{Sc}%]', '', 'g'),
    '^\((.*)\)$|^(.*)-$', '-\1\2');
CREATE MACRO with_point(cell) AS try_cast(
    CASE WHEN regexp_full_match(cell, '[+-]?[1-9]\d{0,2}([,''\p{Zs}]\d{3})+(\.\d*)?')
    THEN regexp_replace(cell, '[,''\p{Zs}]', '', 'g') ELSE cell END AS DOUBLE);
CREATE MACRO with_comma(cell) AS with_point(translate(cell, ',.', '.,'));

CREATE MACRO as_days(cell) AS epoch(CASE
    WHEN regexp_matches(cell, '^\d{4}[-/]\d\d?[-/]\d') THEN try_cast(cell AS TIMESTAMPTZ) END) / 86400;
CREATE MACRO looks_like_date(cell) AS
    regexp_matches(cell, '^\d\d?([-/.]\d\d?[-/.]|[- ][A-Za-z]{3,9}[- ])\d{4}\b|^\d\d?/\d\d?/\d\d\b');
"""


def define_cell_macros(database: duckdb.DuckDBPyConnection, missing: Sequence[str]) -> None:
    database.execute("SET TimeZone = 'UTC'")
    database.execute(
        "SET VARIABLE empty_text = ?", [[*EMPTY_TEXT, *(form for text in missing for form in _spellings(text))]]
    )
    database.execute("SET VARIABLE empty_number = ?", [list(EMPTY_NUMBER)])
    database.execute(_MACROS)


def _spellings(text: str) -> list[str]:
    """A column with decimals spells -999 as -999.0."""
    whole = re.fullmatch(r"([+-]?\d+)([.,]0+)?", text)
    return [whole[1], *(whole[1] + mark + "0" * zeros for mark in ".," for zeros in range(1, 9))] if whole else [text]


def trimmed(cell: str) -> str:
    """SQL for a cell without the space around it, or NULL if it is empty."""
    trim = f"trim({cell}, ' \t\xa0')"
    return f"CASE WHEN list_contains(getvariable('empty_text'), {trim}) THEN NULL ELSE {trim} END"


def as_number(cell: str, decimal: str | None, date_format: str | None, *, truth: bool) -> str:
    """SQL for a cell's number, or its date in days from 1970, or NULL. With `truth`, true is 1 and false 0."""
    reading = f"with_{'comma' if decimal == ',' else 'point'}(bare({cell}))"
    readings = [f"CASE WHEN NOT regexp_matches({cell}, '^[A-Za-z]') THEN coalesce({reading}, as_days({cell})) END"]
    if decimal != ",":  # the common case, and the quickest
        readings.insert(0, f"try_cast({cell} AS DOUBLE)")
    if date_format:
        from duckdb import ConstantExpression

        readings.insert(0, f"epoch(try_strptime({cell}, {ConstantExpression(date_format)})) / 86400")
    if truth:
        readings.append(f"CASE lower({cell}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END")
    return f"coalesce({', '.join(readings)})"
