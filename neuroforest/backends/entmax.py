"""Sparsemax and 1.5-entmax, from the one kernel that a back end supplies for both directions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from neuroforest.backends.arguments import EntmaxArgs
from neuroforest.backends.interface import Kept
from neuroforest.backends.shapes import EntmaxCall, output_dtype
from neuroforest.backends.tensors import wide_dtype


class EntmaxPasses(NamedTuple):
    """kernel(scores, grad, out, solution, solved, rows, length, columns, power) fills `out`, which is not empty.

    It gets the distributions, or if there is a `grad`, the scores' gradient. `solution` is None or [2, rows, columns]:
    each distribution's largest score and its threshold, which the kernel reads if `solved`, and else writes.
    """

    kernel: Callable[..., None]

    def forward(self, inputs: EntmaxArgs[Tensor], call: EntmaxCall, kept: Kept) -> Tensor:
        scores, solution = inputs.scores, None
        if kept is not None:
            solution = scores.new_empty((2, call.rows, call.columns), dtype=wide_dtype(scores))
            kept.append(solution)
        out = torch.empty_like(scores, dtype=output_dtype(scores, call.autocast))
        return self._fill(out, scores, None, solution, False, call)

    def backward(
        self, grad: Tensor, inputs: EntmaxArgs[Tensor], call: EntmaxCall, needs: object, kept: Sequence[Tensor]
    ) -> EntmaxArgs[Tensor]:
        scores, solution = inputs.scores, kept[0] if kept else None
        return EntmaxArgs(self._fill(torch.empty_like(scores), scores, grad, solution, bool(kept), call))

    def _fill(
        self, out: Tensor, scores: Tensor, grad: Tensor | None, solution: Tensor | None, solved: bool, call: EntmaxCall
    ) -> Tensor:
        if out.numel():
            self.kernel(scores, grad, out, solution, solved, call.rows, call.length, call.columns, call.power)
        return out
