"""`neuroforest check`."""

import argparse
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, wait
from contextlib import suppress
from statistics import geometric_mean

import torch

from neuroforest.backends import choice, describe
from neuroforest.backends.checking import survey
from neuroforest.backends.checking.survey import Item
from neuroforest.backends.gates import GATES
from neuroforest.backends.shapes import ForestCall
from neuroforest.cli.flags import add_device_flag
from neuroforest.training.processes import choose_device

MOST_DEFAULT_JOBS = 4  # each holds a context on the GPU
ITEMS_PER_JOB = 6  # compiled between one run of lines and the next
COLUMNS = "{:<5} {:<18} {:<8} {:<13} {:<9} {:>7} {:>9} {:>9} {:>8}  {:<42} {}"
HEADER = COLUMNS.format(
    "", "op", "dtype", "gate", "pass", "error", "ours, ms", "eager, ms", "speed-up", "sizes", "tier"
)


def run(argv: list[str]) -> None:
    args = _parse(argv)
    device = choose_device(args.device)
    print(describe(), flush=True)
    chosen = choice.backend_for(device)
    backends = list(choice.usable(device)) if choice.requested_backend() == choice.AUTOMATIC else [chosen]
    backends = [name for name in backends if name != "reference"]
    if not backends:
        raise RuntimeError(f"only the reference back end is in use on {device}, so there are no kernels to check")
    failures = sum(_check_backend(backend, device, args.tiny, args.jobs) for backend in backends)
    if failures:
        raise RuntimeError(f"{failures} checks failed. Please report this, with the whole output above.")


def _items(tiny: bool) -> list[Item]:
    return list(survey.items(survey.TINY, (torch.float32,), gates=1) if tiny else survey.items(survey.USUAL))


def _check_backend(backend: str, device: torch.device, tiny: bool, jobs: int) -> int:
    items = _items(tiny)
    print(f"\n{backend} back end on {device}\n{HEADER}", flush=True)
    ready = _compiled(device, tiny, jobs) if backend == "triton" and device.type == "cuda" and jobs > 1 else items
    speedups = [_check_item(item, backend, device) for item in ready]
    passed = [speedup for speedup in speedups if speedup]
    speed = f", at {geometric_mean(passed):.1f} times eager PyTorch's speed (geometric mean)" if passed else ""
    print(f"{backend}: {len(passed)} of {len(items)} match the reference{speed}", flush=True)
    return len(items) - len(passed)


def _compiled(device: torch.device, tiny: bool, jobs: int) -> Iterator[Item]:
    """The items, compiled a few at a time: a run that is cut short keeps its lines, and no job disturbs a timing."""
    items, size = _items(tiny), jobs * ITEMS_PER_JOB
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for start in range(0, len(items), size):
            batch = items[start : start + size]
            with suppress(BrokenExecutor):  # whatever fails in a job fails again in the report
                wait([pool.submit(_compile, start + place, device, tiny) for place in range(len(batch))])
            yield from batch


def _compile(place: int, device: torch.device, tiny: bool) -> None:
    """Fills Triton's cache on the disk."""
    torch.set_num_threads(1)
    survey.warm_up(_items(tiny)[place], "triton", device)


def _check_item(item: Item, backend: str, device: torch.device) -> float | None:
    """Prints the item's line, and gives its speed-up if it passed."""
    operation, call, _, dtypes = item.variant
    gate = GATES[call.gate] if isinstance(call, ForestCall) else ""
    what = operation.name, str(dtypes[0]).removeprefix("torch."), gate, "step" if item.trains else "inference"
    try:
        outcome, tier, seconds, eager_seconds = survey.examine(item, backend, device)
    except Exception as error:  # one kernel that cannot compile or launch must not hide the others
        print(
            COLUMNS.format("ERROR", *what, "", "", "", "", _sizes(item), f"{type(error).__name__}: {error}"), flush=True
        )
        return None
    speedup = eager_seconds / seconds
    figures = f"{outcome.error:.0e}", f"{seconds * 1e3:.3f}", f"{eager_seconds * 1e3:.3f}", f"{speedup:.1f}x"
    verdict, remark = ("ok", tier) if outcome.passed else ("WRONG", f"{tier}: {outcome}")
    print(COLUMNS.format(verdict, *what, *figures, _sizes(item), remark).rstrip(), flush=True)
    return speedup if outcome.passed else None


def _sizes(item: Item) -> str:
    call = item.variant.call
    if not isinstance(call, ForestCall):
        return ", ".join(f"{size} {name}" for name, size in call._asdict().items() if size)
    sizes = zip("BFTDC", (call.rows, call.features, call.trees, call.depth, call.outputs))
    needs = item.variant.operation.arguments(*item.needs)
    extras = ["per_tree"] * call.per_tree + ["tree_weights"] * getattr(needs, "tree_weights", False)
    return " ".join([*(f"{letter}{size}" for letter, size in sizes if size), *extras])


def _parse(argv: list[str]) -> argparse.Namespace:
    purpose = "Compare every op, dtype, gate and tier with the reference, and time each beside eager PyTorch."
    parser = argparse.ArgumentParser(prog="neuroforest check", description=purpose, allow_abbrev=False)
    add = parser.add_argument
    add_device_flag(parser)
    jobs = min(MOST_DEFAULT_JOBS, os.cpu_count() or 1)
    add(
        "--jobs", type=int, default=jobs, metavar="N", help=f"processes that compile Triton's kernels (default: {jobs})"
    )
    add("--tiny", action="store_true", help="only fp32 and the sigmoid, on a few rows")
    return parser.parse_args(argv)
