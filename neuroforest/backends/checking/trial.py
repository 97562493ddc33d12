"""One kernel variant beside the reference, which runs on the CPU in fp64."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from neuroforest._torch import allows_saved_tensors_hooks
from neuroforest.backends.checking.compare import NODE_AXES, errors
from neuroforest.backends.checking.samples import SAMPLERS, Draw, gradient_scale
from neuroforest.backends.interface import Tensors
from neuroforest.backends.invocation import Invocation
from neuroforest.backends.operations import Operation
from neuroforest.backends.tensors import allows_tf32

# Several times what rounding gives. Integers must be exact.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 4e-5, torch.float16: 4e-3, torch.bfloat16: 2e-2}
# Where rows are independent, a trial repeats this many, which keeps the reference small. No tile divides a prime.
DISTINCT_ROWS = 31
# A result can cancel to nearly zero by chance, and then its rounding looks large. So a failed trial is pooled with
# further ones: its error stays in the pool, and they give it the right scale.
MOST_TRIALS = 6

# What is asked of the kernels: the output alone, the output with backward to follow, or these gradients.
Wanted = Literal["inference", "forward"] | tuple[bool, ...]


class Variant(NamedTuple):
    """All that selects a back end's kernels, besides the device and what is wanted."""

    operation: Operation
    call: Any  # from shapes.py
    options: tuple[Any, ...]
    dtypes: tuple[torch.dtype | None, ...]  # None for an input that is left out

    def precisions(self) -> set[torch.dtype]:
        """The floating formats that its numbers may pass through. TF32 has the digits of fp16."""
        dtypes = {dtype for dtype in (*self.dtypes, *self.options) if dtype in TOLERANCES}
        if torch.float16 in dtypes and torch.backends.cuda.matmul.allow_fp16_accumulation:
            dtypes.add(torch.bfloat16)  # sums in fp16 lose about as much
        return dtypes | ({torch.float16} if any(map(allows_tf32, dtypes)) else set())


class Outcome(NamedTuple):
    result: str  # the one that is furthest off: "the output", or a gradient
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        return f"{self.result} is off by {self.error:.1e} of its size, where rounding explains {self.tolerance:.0e}"


@contextmanager
def unobserved() -> Iterator[None]:
    """The caller may be in inference mode or autocast, or count what autograd saves, as checkpointing does."""
    hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, _same)
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        hooks if allows_saved_tensors_hooks() else nullcontext(),
    ):
        yield


def _same(tensor: Tensor) -> Tensor:
    return tensor


def _widened(tensor: Tensor) -> Tensor:
    """As the reference takes it. Autograd needs floats, and fp16 holds any byte."""
    return tensor.double() if tensor.is_floating_point() else tensor.half() if tensor.dtype == torch.uint8 else tensor


class Trial:
    """Made-up `tensors` on the device, a gradient for their output, and the reference's results."""

    def __init__(self, variant: Variant, device: torch.device, seed: int = 0) -> None:
        operation, call, self.options, dtypes = variant
        self.operation, self.device = operation, device
        self.draw = Draw(seed, fine=all(dtype.itemsize > 2 for dtype in variant.precisions()))
        distinct = min(call.rows, DISTINCT_ROWS) if operation.by_row else call.rows
        self.copies = torch.arange(call.rows, device="cpu") % distinct if distinct < call.rows else None
        self.by_row = operation.by_row or [False] * len(dtypes)

        drawn = SAMPLERS[operation].draw(self.draw, call._replace(rows=distinct))
        given: list[Any] = [dtype and (t if t.dtype == torch.uint8 else t.to(dtype)) for t, dtype in zip(drawn, dtypes)]
        self.tensors = [t if t is None else self._placed(t, by_row) for t, by_row in zip(given, self.by_row)]
        self.wide: Tensors = [t if t is None else _widened(t) for t in given]
        self.reference = Invocation(operation, "reference", self.wide, self.options)
        self.exact_output = self.reference.forward(self.wide, None)
        self.dtype = given[0].dtype if getattr(call, "autocast", None) is None else self.exact_output.dtype

    def _placed(self, tensor: Tensor, by_row: bool) -> Tensor:
        tensor = tensor.to(self.device)
        return tensor[self.copies.to(self.device)] if by_row and self.copies is not None else tensor

    def _spread(self, exact: Tensor) -> Tensor:
        return exact if self.copies is None else exact[self.copies]

    def gradients(self) -> tuple[Tensor, Tensor]:
        """For the output: of the distinct rows on the CPU, and of all rows on the device."""
        shape = self.exact_output.shape
        if self.dtype.is_floating_point:
            grad = (self.draw.normal(*shape) * gradient_scale(self.reference.call)).to(self.dtype)
        else:
            grad = self.draw.bytes(*shape)
        return grad, self._placed(grad, True)

    def results(self, backend: str, wanted: Wanted) -> Iterator[tuple[str | None, Tensor, Tensor]]:
        """An input's name, or None for the output; the kernels' result; and the exact one."""
        invocation = Invocation(self.operation, backend, self.tensors, self.options)
        if isinstance(wanted, str):
            yield (
                None,
                invocation.forward(self.tensors, [] if wanted == "forward" else None),
                self._spread(self.exact_output),
            )
            return
        distinct, grad = self.gradients()
        # Gradients are linear in `grad`, so one row can stand for all its copies.
        counts = None if self.copies is None else self.copies.bincount().double()
        exact = self.reference.backward(_times_rows(_widened(distinct), counts), self.wide, wanted, ())
        found = invocation.backward(grad, self.tensors, wanted, ())
        for name, ours, theirs, by_row in zip(self.operation.arguments._fields, found, exact, self.by_row):
            if ours is None or theirs is None:
                continue
            yield name, ours, self._spread(_times_rows(theirs, 1 / counts)) if by_row and counts is not None else theirs


def _times_rows(tensor: Tensor, factors: Tensor | None) -> Tensor:
    return tensor if factors is None else tensor * factors.view(-1, *[1] * (tensor.dim() - 1))


def compare(variant: Variant, backend: str, device: torch.device, wanted: Wanted) -> Outcome:
    pools: dict[str | None, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    with unobserved():
        for seed in range(MOST_TRIALS):
            for name, found, exact in Trial(variant, device, seed).results(backend, wanted):
                pools[name].append((found.cpu(), exact))
            outcome = max((_judge(variant, name, pool) for name, pool in pools.items()), key=lambda each: each.error)
            if outcome.passed:
                break
    return outcome


def _judge(variant: Variant, name: str | None, pool: list[tuple[Tensor, Tensor]]) -> Outcome:
    found, exact = map(torch.stack, zip(*pool))
    error = max(errors(found, exact, NODE_AXES.get((variant.operation.name, name or ""))))
    tolerance = max(TOLERANCES[dtype] for dtype in variant.precisions()) if found.is_floating_point() else 0
    return Outcome(f"the gradient of {name}" if name else "the output", error, tolerance)
