"""The ratio table. `python -m benchmarks.table FILE...` prints it again from saved results."""

import json
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

# A benchmark's extra_info, and its median seconds.
Result = tuple[dict[str, Any], float]

HEADLINE_SHAPES = ("tabular", "many", "shallow")
# "jax" is a whole forest under jax.jit, and "looped" one that loops over blocks there.
RIVALS = ("eager", "compiled", "jax", "looped")
KINDS = ("ours", *RIVALS)


@dataclass
class Row:
    """The fastest run of each kind of contender: its extra_info, and its median as "seconds"."""

    runs: dict[str, dict[str, Any]] = field(default_factory=dict)
    contenders: set[str] = field(default_factory=set)

    def add(self, info: dict[str, Any], seconds: float) -> None:
        self.contenders.add(info["contender"])
        kind = next(kind for kind in KINDS if info["contender"].startswith(kind))
        if seconds < (self.get(kind, "seconds") or float("inf")):
            self.runs[kind] = {**info, "seconds": seconds}

    def get(self, kind: str, name: str) -> float | None:
        return self.runs.get(kind, {}).get(name)

    def speedup(self, kind: str) -> float | None:
        return _ratio(self.get(kind, "seconds"), self.get("ours", "seconds"))

    def cells(self) -> dict[str, str]:
        return {
            **{f"{kind} ms": _show(self.get(kind, "seconds"), ".3f", 1e3) for kind in KINDS},
            **{f"x {kind}": _show(self.speedup(kind), ".2f") for kind in RIVALS},
            **{f"{kind} MB": _show(self.get(kind, "peak_bytes"), ".1f", 1e-6) for kind in KINDS},
            "of limit": _show(_ratio(self.get("ours", "limit_seconds"), self.get("ours", "seconds")), ".0%"),
        }


Sections = dict[str, dict[str, Row]]


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def _show(value: float | None, style: str, scale: float = 1) -> str:
    return "" if value is None else format(value * scale, style)


def collect(results: Iterable[Result]) -> Sections:
    """A section for each setting and back end. The back ends share the baselines, which name none."""
    results = list(results)
    sections: Sections = defaultdict(lambda: defaultdict(Row))
    for info, seconds in results:
        beside = [info] if "backend" in info else [other for other, _ in results if other["section"] == info["section"]]
        for backend in dict.fromkeys(other["backend"] for other in beside if "backend" in other) or [None]:
            title = f"{info['section']} on {backend}" if backend else info["section"]
            sections[title][info["row"]].add(info, seconds / info.get("repeats", 1))
    return sections


def _saved(path: Path) -> list[Result]:
    """From --results, or from --benchmark-json."""
    text = path.read_text(encoding="utf-8")
    if not text.startswith("{"):
        return [json.loads(line) for line in text.splitlines()]
    return [(run["extra_info"], run["stats"]["median"]) for run in json.loads(text)["benchmarks"]]


def read(paths: Iterable[str | Path]) -> Sections:
    return collect(result for path in paths for result in _saved(Path(path)))


def _summary(rows: Collection[Row]) -> dict[str, dict[str, str]]:
    speedups = {f"x {kind}": [found for row in rows if (found := row.speedup(kind))] for kind in RIVALS}
    if max(map(len, speedups.values())) < 2:
        return {}
    return {
        name: {column: f"{reduce(values):.2f}" for column, values in speedups.items() if values}
        for name, reduce in (("geometric mean", geometric_mean), ("lowest", min))
    }


def _headlines(sections: Sections) -> list[str]:
    """A run that was cut short may lack a shape, or the fastest form, so each line says what it rests on."""
    lines = []
    for title, rows in sections.items():
        if not title.startswith("named_shapes"):
            continue
        chosen = [rows.get(name, Row()) for name in HEADLINE_SHAPES]
        speedups = [speedup for row in chosen if (speedup := row.speedup("compiled"))]
        forms = min(sum(name.startswith("compiled") for name in row.contenders) for row in chosen)
        if len(speedups) == len(chosen):
            lines.append(f"{title}: {geometric_mean(speedups):.2f}x the best of {forms} compiled forms")
        else:
            lines.append(f"{title}: not all were timed")
    return ["", f"geometric mean of {', '.join(HEADLINE_SHAPES)}", *lines] if lines else []


def render(sections: Sections) -> str:
    lines = []
    for title, rows in sections.items():
        named = {name: row.cells() for name, row in rows.items()} | _summary(rows.values())
        filled = [column for column in Row().cells() if any(found.get(column) for found in named.values())]
        table = [["", *filled], *([name, *(found.get(key, "") for key in filled)] for name, found in named.items())]
        widths = [max(map(len, column)) for column in zip(*table)]
        lines += ["", title]
        for name, *cells in table:
            lines.append("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip())
    return "\n".join([*lines, *_headlines(sections)])


if __name__ == "__main__":
    print(render(read(sys.argv[1:])))
