"""Times each pass of the CUDA back end's fused tier under other launch settings than csrc/cuda/launch_rules.h chooses.

    python -m benchmarks.launch_settings --dtypes bf16 --shapes tabular,many

A time includes the pass's packing and finishing. Every result is compared with that of the rule's own settings.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks import hardware
from benchmarks.shapes import DTYPES, SHAPES, Shape, make_inputs
from neuroforest.backends.checking.compare import errors
from neuroforest.backends.choice import why_unavailable
from neuroforest.backends.cuda import runtime
from neuroforest.backends.cuda.forest import CudaKernels, Pass, forced_sweep, precision_of
from neuroforest.backends.gpu import paths
from neuroforest.backends.gpu.protocol import Forest, FusedGrads, Products
from neuroforest.backends.shapes import Call

# The shapes that the speed targets name come first, and so do the parts nearest to the rule's.
FIRST_SHAPES = ("tabular", "many", "shallow")
PART_FACTORS = (1, 2, 1 / 2, 3 / 2, 4, 1 / 4)
WARPGROUPS = (1, 2, 3)
# Parts change the order of a sum, which may change the last bits of its result.
FP32_TOLERANCE = 2e-5
TINY_ROWS, TINY_LEAVES = 65, 128


class Settings(NamedTuple):
    warpgroups: int
    parts: int


class Sweep:
    """One pass over one forest, and its times so far."""

    def __init__(self, label: str, which: Pass, forest: Forest, call: Call) -> None:
        self.label = f"{label} {which.name.lower():<18}"
        self.which, self.forest, self.call = which, forest, call
        self.products = Products(forest.x.dtype, weighted=False)
        self.grad = torch.randn(call.rows, call.outputs).to(forest.x)
        self.out = torch.empty_like(self.grad)
        wanted = ("x", "roots") if which == Pass.INPUT_GRADIENT else ("weight", "bias", "leaves")
        fields = forest._asdict().items()
        self.grads = FusedGrads(
            *(torch.empty_like(t) if t is not None and name in wanted else None for name, t in fields)
        )
        self.rule = self.nearest(0, 0)
        self.expected = self._results()
        self.seconds: dict[Settings, float] = {}
        self.wrong: list[Settings] = []

    def nearest(self, warpgroups: int, parts: int) -> Settings:
        """What a call would get if it were forced to these."""
        x = self.forest.x
        with forced_sweep(self.which, warpgroups, parts):
            sizes = self.call, x.shape[1], precision_of(self.products)
            return Settings(*runtime.native.chosen_sweep(self.which, *sizes, runtime.stream(x)))

    def untried(self, factor: float) -> Iterator[Settings]:
        """Each size of block, with that many times the parts that the rule would give it."""
        for warpgroups in (self.rule.warpgroups, *WARPGROUPS):
            settings = self.nearest(warpgroups, max(1, round(factor * self.nearest(warpgroups, 0).parts)))
            if settings not in self.seconds:
                yield settings

    def measure(self, settings: Settings) -> None:
        with forced_sweep(self.which, *settings):
            worst = max(errors(*pair).worst for pair in zip(self._results(), self.expected))
            self.seconds[settings] = self._time()
        if worst > max(FP32_TOLERANCE, 2 * torch.finfo(self.out.dtype).eps):
            self.wrong.append(settings)

    def line(self, settings: Settings) -> str:
        seconds = self.seconds[settings]
        notes = ["the rule's"] * (settings == self.rule) + ["WRONG RESULT"] * (settings in self.wrong)
        sizes = f"{settings.warpgroups} warpgroups {settings.parts:>4} parts"
        return f"{self.label} {sizes} {1e6 * seconds:9.1f} us {seconds / self.seconds[self.rule]:5.2f}x " + ", ".join(
            notes
        )

    def _run(self) -> None:
        if self.which == Pass.OUTPUT:
            CudaKernels().fused_forward(self.forest, self.out, self.call, self.products)
        else:
            CudaKernels().fused_backward(self.grad, self.forest, self.grads, self.call, self.products)

    def _results(self) -> list[Tensor]:
        written = [self.out] if self.which == Pass.OUTPUT else [grad for grad in self.grads if grad is not None]
        for tensor in written:
            tensor.zero_()  # or an earlier result would hide what these settings leave unwritten
        self._run()
        return [tensor.to("cpu", copy=True) for tensor in written]

    def _time(self) -> float:
        device = self.out.device
        if device.type != "cuda":
            return hardware.best_seconds(self._run, device, runs=1)
        with torch.cuda.device(device):
            return hardware.best_seconds(hardware.as_graph(self._run), device) / hardware.GRAPH_REPLAYS


def sweeps_of(name: str, dtype: str, device: torch.device, tiny: bool) -> list[Sweep]:
    """Empty if the fused tier does not take the shape."""
    shape = SHAPES[name]
    if tiny:
        depth = min(shape.depth, TINY_LEAVES.bit_length() - 1)
        shape = Shape(TINY_ROWS, shape.features, TINY_LEAVES >> depth, depth, shape.outputs)
    label = f"{name:<8} {dtype}"
    call = Call(shape.batch, 1, shape.trees, shape.depth, shape.outputs, gate=0)
    no_rows = torch.empty(0, shape.features, device=device)
    if not CudaKernels().fused_fits(no_rows, call, Products(DTYPES[dtype], weighted=False)):
        print(label, "is not for the fused tier", flush=True)
        return []
    x, weight, bias, leaves = (tensor.detach() for tensor in make_inputs(shape, DTYPES[dtype], device))
    roots = torch.rand(call.rows, paths.roots_per_row(call)).to(device) if paths.is_deep(call) else None
    return [Sweep(label, which, Forest(x, weight, bias, leaves, roots), call) for which in Pass]


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--dtypes", default="bf16,fp32", help=f"any of {','.join(DTYPES)}")
    parser.add_argument("--shapes", default=",".join(dict.fromkeys([*FIRST_SHAPES, *SHAPES])))
    parser.add_argument("--tiny", action="store_true", help="a few rows and trees, for a rehearsal")
    options = parser.parse_args(arguments)
    options.dtypes, options.shapes = options.dtypes.split(","), options.shapes.split(",")
    if unknown := {*options.shapes} - {*SHAPES} | {*options.dtypes} - {*DTYPES}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if options.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU")
    if reason := why_unavailable("cuda", torch.empty(0, device=options.device).device):
        parser.error(f"the CUDA back end cannot run: {reason}")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    torch.manual_seed(0)
    sweeps = [
        sweep
        for dtype in options.dtypes
        for name in options.shapes
        for sweep in sweeps_of(name, dtype, options.device, options.tiny)
    ]
    for factor in PART_FACTORS:
        for sweep in sweeps:
            for settings in sweep.untried(factor):
                sweep.measure(settings)
                print(sweep.line(settings), flush=True)
    print("The fastest of each:")
    for sweep in sweeps:
        print(sweep.line(min(sweep.seconds, key=sweep.seconds.__getitem__)), flush=True)
    return int(any(sweep.wrong for sweep in sweeps))


if __name__ == "__main__":
    sys.exit(main())
