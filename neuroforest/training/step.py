"""One training step: plain, across processes, or replayed as a CUDA graph."""

from __future__ import annotations

import threading
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from neuroforest._torch import cpu_has_bfloat16_products
from neuroforest.backends.settings import is_switched_on
from neuroforest.training.data import Rows
from neuroforest.training.global_state import no_garbage_collection
from neuroforest.training.processes import Processes
from neuroforest.training.recipes.base import Recipe

Step = Callable[[Rows], Tensor]

# In the environment and not an option, which would be part of every checkpoint and saved model.
GRAPHS_SWITCH = "NEUROFOREST_CUDA_GRAPHS"
_capture_lock = threading.Lock()  # torch allows one capture at a time in a process, whatever the device


def make_step(recipe: Recipe, model: nn.Module, optimizers: list[Optimizer], processes: Processes) -> Step:
    """A function that trains on one batch and returns the first phase's loss, without waiting for it."""
    device = processes.device
    objective: nn.Module = _Objective(recipe, model)
    if processes.count > 1:
        objective = DistributedDataParallel(objective, find_unused_parameters=len(optimizers) > 1)
    in_bfloat16 = recipe.options.autocast and _is_fast_at_bfloat16(device)

    def step(batch: Rows) -> Tensor:
        x = recipe.augment(batch.x)
        losses = []
        for phase, optimizer in enumerate(optimizers):
            model.zero_grad(set_to_none=True)
            # CUDA graphs need autocast's cache of weights off.
            with torch.autocast(device.type, torch.bfloat16, enabled=in_bfloat16, cache_enabled=False):
                loss = objective(x, batch.y, batch.weights, batch.folds, phase)
            loss.backward()
            optimizer.step()
            with torch.no_grad():
                recipe.after_step(model, optimizer)
            losses.append(loss.detach())
        return losses[0]

    is_graphed = device.type == "cuda" and processes.count == 1 and is_switched_on(GRAPHS_SWITCH)
    return GraphedStep(step) if is_graphed else step


class GraphedStep:
    """Runs `step` eagerly a few times on a side stream, captures it, and replays it from then on.

    All batches must have one size. The loss returned is overwritten by the next call.
    """

    WARM_UP_STEPS = 3

    def __init__(self, step: Step) -> None:
        self.step = step
        self.calls = 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, batch: Rows) -> Tensor:
        self.calls += 1
        if self.calls <= self.WARM_UP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                loss = self.step(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return loss
        if self.calls == self.WARM_UP_STEPS + 1:
            self.batch = batch.mapped(Tensor.clone)
            # This records the step without running it. In the default mode, other threads' CUDA calls would break it.
            # So would collecting an earlier graph from a dead cycle, such as a traceback.
            with (
                _capture_lock,
                no_garbage_collection,
                torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"),
            ):
                self.loss = self.step(self.batch)
        for captured, given in zip(self.batch.tensors, batch.tensors):
            captured.copy_(given)
        self.graph.replay()
        return self.loss


class _Objective(nn.Module):
    """The loss as a module, because DistributedDataParallel follows only what `forward` does."""

    def __init__(self, recipe: Recipe, model: nn.Module) -> None:
        super().__init__()
        self.recipe = recipe
        self.model = model

    def forward(self, x: Tensor, y: Tensor, weights: Tensor, folds: Tensor | None, phase: int) -> Tensor:
        return self.recipe.loss(self.model, Rows(x, y, weights, x.device, folds), phase)


def _is_fast_at_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return cpu_has_bfloat16_products()
