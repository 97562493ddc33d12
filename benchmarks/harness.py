"""Times one contender. A benchmark runs once per contender, and the table puts those runs in one row:

    @contenders("eager", "compiled")
    @pytest.mark.parametrize("rows", [1, 1024])
    def test_softmax(bench: Bench, contender: str, rows: int, mode: str, dtype: torch.dtype) -> None:
        x = torch.randn(rows, 10, dtype=dtype, device=bench.device, requires_grad=True)
        bench(our_softmax if contender == "ours" else torch.softmax, x, -1)

A contender whose name starts with "compiled" goes through torch.compile. Several may start with one of
table.KINDS, and the table takes the fastest of each kind. `mode` and `dtype` come from the command line; a
benchmark that leaves `mode` out times its function as it is. For --tiny, pass sizes through `bench.sized`, and
shapes through `bench.shaped`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pytest
import torch
from pytest_benchmark.fixture import BenchmarkFixture
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from benchmarks import hardware
from benchmarks.shapes import Shape

OURS = "ours"
# A training step makes each of forward's products three times, and moves each tensor's gradient too.
STEP_PRODUCTS = 3
STEP_TRAFFIC = 3
TINY_SIZE = 3


def contenders(*baselines: str) -> pytest.MarkDecorator:
    """Put it above the other parametrisations, so that a row's contenders run one after another."""
    return pytest.mark.parametrize("contender", [OURS, *baselines])


def _tensors(nested: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def _training_step(forward: hardware.Work, inputs: list[Tensor]) -> hardware.Work:
    def outputs() -> list[Tensor]:
        return [output for output in _tensors(forward()) if output.requires_grad]

    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    grads = [torch.randn_like(output) for output in outputs()]
    return lambda: torch.autograd.grad(outputs(), wanted, grads, allow_unused=True)


@dataclass
class Bench:
    benchmark: BenchmarkFixture
    contender: str
    mode: str | None
    device: torch.device
    as_graph: bool
    peak_flops: float | None
    compiler: str
    tiny: bool

    def sized(self, size: int) -> int:
        return min(size, TINY_SIZE) if self.tiny else size

    def shaped(self, shape: Shape) -> Shape:
        return Shape(*map(self.sized, shape))

    def __call__(self, function: Callable[..., Any], *arguments: Any, flops: float | None = None) -> None:
        """Time a function or module: forward alone, or with the gradient of every argument and parameter.

        `flops` counts forward's useful arithmetic, and gives the share of the hardware's limit. Pass 0 for work
        that only moves data.
        """
        inputs = _tensors(arguments) + (list(function.parameters()) if isinstance(function, nn.Module) else [])
        if self.contender.startswith("compiled"):
            torch.compiler.reset()
            function = torch.compile(function, dynamic=False, backend=self.compiler)

        def forward() -> Any:
            return function(*arguments)

        with torch.set_grad_enabled(self.mode != "forward"):
            self._time(_training_step(forward, inputs) if self.mode == "step" else forward)
            if flops is not None and self.contender == OURS and self.benchmark.enabled:
                self.benchmark.extra_info["limit_seconds"] = self._limit(flops, inputs + _tensors(forward()))

    def once(self, work: hardware.Work, rounds: int = 1) -> None:
        """Time long work, such as a fit or a command, with no warm-up and no count of memory."""
        self.benchmark.pedantic(hardware.to_completion(work, self.device), rounds=rounds)

    def _time(self, work: hardware.Work) -> None:
        work()
        if self.benchmark.enabled:
            self.benchmark.extra_info["peak_bytes"] = hardware.peak_bytes(work, self.device)
        if self.as_graph:
            self.benchmark.extra_info["repeats"] = hardware.GRAPH_REPLAYS
        self.benchmark(hardware.to_completion(hardware.as_graph(work) if self.as_graph else work, self.device))

    def _limit(self, flops: float, tensors: list[Tensor]) -> float:
        """The seconds that the arithmetic alone would take, or the memory traffic alone if that is more."""
        products, traffic = (STEP_PRODUCTS, STEP_TRAFFIC) if self.mode == "step" else (1, 1)
        moving = traffic * sum(tensor.nbytes for tensor in tensors) / hardware.bandwidth(self.device)
        if not flops:
            return moving
        rate = self.peak_flops or hardware.matmul_flops(tensors[0].dtype, self.device)
        return max(moving, products * flops / rate)
