"""What a table's cells mean, as DuckDB macros. Every file is first read as text."""

from collections.abc import Sequence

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
    database.execute("SET VARIABLE empty_text = ?", [[*EMPTY_TEXT, *missing]])
    database.execute("SET VARIABLE empty_number = ?", [list(EMPTY_NUMBER)])
    database.execute(_MACROS)


def trimmed(cell: str) -> str:
    """SQL for a cell without the space around it, or NULL if it is empty."""
    trim = f"trim({cell}, ' \t\xa0')"
    return f"CASE WHEN list_contains(getvariable('empty_text'), {trim}) THEN NULL ELSE {trim} END"


def as_number(cell: str, decimal: str, date_format: str | None) -> str:
    """SQL for a cell's number, or its date in days from 1970, or NULL."""
    reading = f"with_{'comma' if decimal == ',' else 'point'}(bare({cell}))"
    readings = [f"CASE WHEN NOT regexp_matches({cell}, '^[A-Za-z]') THEN coalesce({reading}, as_days({cell})) END"]
    if decimal == ".":  # the common case, and the quickest
        readings.insert(0, f"try_cast({cell} AS DOUBLE)")
    if date_format:
        readings.append(f"epoch(try_strptime({cell}, {duckdb.ConstantExpression(date_format)})) / 86400")
    return f"coalesce({', '.join(readings)})"
