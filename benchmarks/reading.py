"""What reading a table costs: python -m benchmarks.reading SCRATCH_FOLDER [ROWS]

Each case runs in a process of its own. Its CPU seconds and peak memory leave out the imports'.
"""

import contextlib
import io
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv

from neuroforest.cli import main as command
from neuroforest.cli import predict, train  # noqa: F401 (imported before the clock starts)
from neuroforest.reading.sources import ReadOptions, read_dataset
from neuroforest.training.encoding import Encoder

SMALL_MODEL = ["--trees", "2", "--depth", "2", "--epochs", "1", "--test-size", "0", "--task", "classification"]


def write(path: Path, rows: int, columns: int, classes: int = 2, words: bool = False) -> None:
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, 20_000):
            count = min(20_000, rows - start)
            shape = (columns, count)
            cells = random.choice(["red", "green", "blue"], shape) if words else random.normal(size=shape).round(6)
            labels = np.arange(start, start + count) % classes
            table = pa.table([*cells, labels], [*(f"x{index}" for index in range(columns)), "y"])
            pa.csv.write_csv(table, file, pa.csv.WriteOptions(include_header=not start))


def with_duckdb(path: Path) -> None:
    duckdb.read_csv(str(path)).df()


def read(path: Path) -> None:
    read_dataset(path)


def read_and_encode(path: Path) -> None:
    dataset = read_dataset(path, ReadOptions(regression=False))
    Encoder.fit(dataset, ("table",)).encode(dataset, training=True)


def run(*argv: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        if command(list(map(str, argv))):
            raise RuntimeError(errors.getvalue())


def measure(work: Callable[..., None], *arguments: object) -> tuple[float, float]:
    """CPU seconds and megabytes."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(_measured, (work, *arguments))


def _measured(work: Callable[..., None], *arguments: object) -> tuple[float, float]:
    start, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    work(*arguments)
    return time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def compare(title: str, first: tuple[float, float], second: tuple[float, float]) -> None:
    seconds = f"{first[0]:.2f} s, {second[0]:.2f} s ({second[0] / first[0]:.1f}x)"
    memory = f"{first[1]:,.0f} MB, {second[1]:,.0f} MB ({second[1] / first[1]:.1f}x)"
    print(f"| {title} | {seconds} | {memory} |", flush=True)


def main(folder: Path, rows: int) -> None:
    def pair(name: str, *sizes: tuple[int, ...]) -> list[Path]:
        paths = [folder / f"{name}-{index}.csv" for index in range(2)]
        for path, size in zip(paths, sizes):
            measure(write, path, *size)
        return paths

    folder.mkdir(parents=True, exist_ok=True)
    print("| Case | CPU time | Peak memory |\n| --- | --- | --- |")
    short, long = pair("rows", (rows // 10, 50), (rows, 50))
    ours = measure(read, long)
    compare(f"{rows:,} rows of 50 numbers: DuckDB, ours", measure(with_duckdb, long), ours)
    compare("Reading a tenth of them, all", measure(read, short), ours)
    model, out = folder / "model", folder / "out.csv"
    measure(run, "train", pair("few", (200, 50))[0], "--out", model, "--overwrite", *SMALL_MODEL)
    compare("Predicting a tenth, all", *(measure(run, "predict", model, path, "--out", out) for path in (short, long)))
    for kind in ("numbers", "words"):
        paths = pair(kind, *((20, rows // share, 2, kind == "words") for share in (1000, 100)))
        title = f"Reading and encoding {rows // 1000:,} and {rows // 100:,} columns of {kind}"
        compare(title, *(measure(read_and_encode, path) for path in paths))
    paths = pair("classes", *((rows // 50, 5, rows // share) for share in (2000, 200)))
    title = f"Training on {rows // 2000:,} and {rows // 200:,} classes"
    compare(title, *(measure(run, "train", path, "--out", model, "--overwrite", *SMALL_MODEL) for path in paths))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1_000_000)
