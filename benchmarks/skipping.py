"""What skipping unreached nodes gains on the CPU: python -m benchmarks.skipping [--random-shapes N] [--tiny]

Each line times the route that `ops.forest` chooses, in turns with the dense kernels, and gives the median ratio.
"""

import argparse
import operator
import random
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from benchmarks.shapes import Shape, make_inputs, random_shape
from neuroforest import ops
from neuroforest.backends.cpu.forest_kernel import Skipping, use_skipping
from neuroforest.backends.gates import GATES, gate_named

ROUTES = (Skipping.NEVER, Skipping.IF_CHEAPER, Skipping.ALWAYS)
SECONDS = 0.2  # for each line and mode, or FEWEST_TURNS
FEWEST_TURNS = 8
CROWDS = {"none": slice(0), "first": slice(0, 16), "not the first": slice(16, None), "every third": slice(0, None, 3)}


class Setting(NamedTuple):
    shape: Shape
    gate: str
    sharpness: float
    crowd: str = "none"  # the rows whose logits are so small that they reach every leaf


def named_settings() -> Iterator[Setting]:
    for depth in (10, 12):
        yield Setting(Shape(1024, 64, 16, depth, 4), "hard", 1)
        yield Setting(Shape(1024, 64, 16, depth, 4), "smoothstep", 2)
    for crowd in list(CROWDS)[1:]:
        yield Setting(Shape(1024, 64, 4, 10, 4), "smoothstep", 2, crowd)


def random_setting(seed: int) -> Setting:
    draw = random.Random(seed)
    shape = random_shape(seed, max_features=512, max_outputs=64)
    deeper = min(draw.randint(0, 6), shape.trees.bit_length() - 1)
    shape = shape._replace(depth=shape.depth + deeper, trees=shape.trees >> deeper)
    gate = draw.choice([gate for gate in GATES if gate != "sigmoid"])
    sharpness = gate_named(gate).logit_deviation * 2 ** draw.uniform(-1, 4)
    return Setting(shape, gate, sharpness, draw.choice(["none"] * 5 + list(CROWDS)))


def prepare(setting: Setting) -> tuple[float, dict[str, Callable[[], object]]]:
    """The leaves that a row reaches in a tree, on average, and the work of each mode."""
    x, weight, bias, leaves = inputs = make_inputs(setting.shape, torch.float32, torch.device("cpu"))
    grad = torch.randn(len(x), leaves.shape[-1])
    with torch.no_grad():
        weight *= setting.sharpness
        bias *= 0.01
        x[CROWDS[setting.crowd]] *= 1e-3
        reached = ops.leaf_reach((x @ weight[0].T + bias[0])[:, None], gate=setting.gate).count_nonzero().item() / len(
            x
        )

    def forward() -> torch.Tensor:
        return ops.forest(*inputs, gate=setting.gate)

    modes = {"step": lambda: torch.autograd.grad(forward(), inputs, grad), "forward": torch.no_grad()(forward)}
    if gate_named(setting.gate).hard:
        del modes["forward"]  # it follows one path on either route
    return reached, modes


def take_turns(work: Callable[[], object], routes: tuple[Skipping, ...], seconds: float) -> list[list[float]]:
    """Each route's times. The order changes at each turn, since a call finds the cache as the one before left it."""
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    times: dict[Skipping, list[float]] = {route: [] for route in routes}
    turns, end = 0, clock() + seconds
    while turns < FEWEST_TURNS or clock() < end:
        for route in routes[:: (-1) ** turns]:
            with use_skipping(route):
                start = clock()
                work()
                times[route].append(max(clock() - start, 1e-9))
        turns += 1
    return list(times.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random-shapes", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-named", action="store_true", help="time only the random shapes")
    parser.add_argument("--forced", action="store_true", help="also time skipping where it is not chosen")
    parser.add_argument("--tiny", action="store_true", help="shrink every size, to see that it runs")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.random_shapes)
    routes, ratios = ROUTES if options.forced else ROUTES[:2], []
    torch.manual_seed(0)
    for setting in [*(() if options.no_named else named_settings()), *map(random_setting, seeds)]:
        if options.tiny:
            setting = setting._replace(shape=Shape(*(min(size, 3) for size in setting.shape)))
        reached, modes = prepare(setting)
        line = f"{setting.shape!s:26}{setting.gate:14}crowd: {setting.crowd:14}{reached:7.1f} leaves"
        for mode, work in modes.items():
            dense, *others = take_turns(work, routes, 0 if options.tiny else SECONDS)
            speedups = [statistics.median(map(operator.truediv, dense, other)) for other in others]
            ratios.append(speedups[0])
            line += f" | {mode} {min(dense) * 1e3:7.2f} ms dense, " + ", forced ".join(f"{s:5.2f}x" for s in speedups)
        print(line, flush=True)
    print(f"lowest {min(ratios):.2f}x, median {statistics.median(ratios):.2f}x, highest {max(ratios):.2f}x")


if __name__ == "__main__":
    main()
