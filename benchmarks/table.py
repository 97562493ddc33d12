"""The ratio table. `python -m benchmarks.table FILE...` prints it again from --benchmark-json files."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

KINDS = ("ours", "eager", "compiled")
HEADER = ("", "ours ms", "eager ms", "compiled ms", "x eager", "x compiled", "ours MB", "baseline MB", "of limit")


@dataclass
class Row:
    """The fastest run of each kind of contender: its extra_info, and its median as "seconds"."""

    runs: dict[str, dict[str, Any]] = field(default_factory=dict)

    def get(self, kind: str, name: str) -> float | None:
        return self.runs.get(kind, {}).get(name)

    def speedup(self, kind: str) -> float | None:
        return _ratio(self.get(kind, "seconds"), self.get("ours", "seconds"))

    def cells(self) -> list[str]:
        baseline = "compiled" if "compiled" in self.runs else "eager"
        return [
            *(_show(self.get(kind, "seconds"), ".3f", 1e3) for kind in KINDS),
            *(_show(self.speedup(kind), ".2f") for kind in KINDS[1:]),
            *(_show(self.get(kind, "peak_bytes"), ".1f", 1e-6) for kind in ("ours", baseline)),
            _show(_ratio(self.get("ours", "limit_seconds"), self.get("ours", "seconds")), ".0%"),
        ]


Sections = dict[str, dict[str, Row]]


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def _show(value: float | None, style: str, scale: float = 1) -> str:
    return "" if value is None else format(value * scale, style)


def collect(results: Iterable[tuple[dict[str, Any], float]]) -> Sections:
    """Group (extra_info, median seconds) pairs by section and row."""
    sections: Sections = defaultdict(lambda: defaultdict(Row))
    for info, seconds in results:
        row = sections[info["section"]][info["row"]]
        kind = next(kind for kind in KINDS if info["contender"].startswith(kind))
        if seconds < (row.get(kind, "seconds") or float("inf")):
            row.runs[kind] = {**info, "seconds": seconds}
    return sections


def read(paths: Iterable[str]) -> Sections:
    runs = [run for path in paths for run in json.loads(Path(path).read_text())["benchmarks"]]
    return collect((run["extra_info"], run["stats"]["median"]) for run in runs)


def _summary(rows: Iterable[Row]) -> list[list[str]]:
    speedups = [[found for row in rows if (found := row.speedup(kind))] for kind in KINDS[1:]]
    if max(map(len, speedups)) < 2:
        return []
    return [
        [name, "", "", "", *(f"{reduce(values):.2f}" if values else "" for values in speedups), "", "", ""]
        for name, reduce in (("geometric mean", geometric_mean), ("lowest", min))
    ]


def render(sections: Sections) -> str:
    lines = []
    for title, rows in sections.items():
        table = [list(HEADER), *([name, *row.cells()] for name, row in rows.items()), *_summary(list(rows.values()))]
        widths = [max(map(len, column)) for column in zip(*table)]
        lines += ["", title]
        for name, *cells in table:
            lines.append("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip())
    return "\n".join(lines)


if __name__ == "__main__":
    print(render(read(sys.argv[1:])))
