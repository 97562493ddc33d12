"""The loop over epochs and their steps."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from neuroforest.training.data import Rows
from neuroforest.training.global_state import seeded
from neuroforest.training.optimizers import scale_rates
from neuroforest.training.processes import Processes
from neuroforest.training.recipes.base import Recipe
from neuroforest.training.scoring import Scorer
from neuroforest.training.step import Step, make_step


@dataclass
class Progress:
    """What has happened so far. With the model and the optimisers, it is all that resuming needs."""

    history: list[dict[str, float]] = field(default_factory=list)  # one entry an epoch
    best_state: dict[str, Tensor] = field(default_factory=dict)  # the model at `best_epoch`
    best_outputs: dict[str, Tensor] = field(default_factory=dict)  # of a mix's parts then, for the validation rows

    @property
    def best_epoch(self) -> int:
        return best_epoch(self.history)

    @property
    def best(self) -> dict[str, float]:
        """That epoch's entry, which is empty before the first."""
        return self.history[self.best_epoch - 1] if self.history else {}


def best_epoch(history: list[dict[str, float]]) -> int:
    """The epoch, from 1, with the least validation error; without validation rows, the last."""
    errors = [entry.get("validation_error", 0.0) for entry in reversed(history)]
    return len(history) - int(np.argmin(errors)) if history else 0


class Trainer:
    """Trains `model` in place.

    Each epoch's random numbers follow from the seed and its number, so a resumed run repeats an unbroken one.
    `scorer`, for the validation rows, takes the place of the objective's error.
    """

    def __init__(
        self,
        recipe: Recipe,
        model: nn.Module,
        rows: Rows,
        validation: Rows,
        seed: int,
        processes: Processes,
        scorer: Scorer | None = None,
    ) -> None:
        self.recipe, self.model, self.rows, self.validation = recipe, model, rows, validation
        self.seed, self.processes, self.scorer = seed, processes, scorer
        self.optimizers = recipe.optimizers(model)
        self.progress = Progress()
        if len(rows) < processes.count:
            raise ValueError(f"{processes.count} processes cannot share {len(rows)} training rows")
        self.rows_per_process = max(1, min(recipe.options.batch_size, len(rows)) // processes.count)
        self.steps_per_epoch = len(rows) // (self.rows_per_process * processes.count)
        self.steps = self._make_steps()

    @property
    def epochs_done(self) -> int:
        return len(self.progress.history)

    @property
    def done(self) -> bool:
        options = self.recipe.options
        epochs_since_best = self.epochs_done - self.progress.best_epoch
        return self.epochs_done >= options.epochs or 0 < options.patience <= epochs_since_best

    def run(self, bar: tqdm, after_epoch: Callable[[], None] | None) -> None:
        """Train through the epochs that are left."""
        while not self.done:
            random = np.random.default_rng([self.seed, self.epochs_done])
            order = torch.from_numpy(random.permutation(len(self.rows)))
            with seeded(int(random.integers(2**62)) + self.processes.rank, self.processes.device):
                self._run_epoch(order, bar)
            if after_epoch:
                after_epoch()

    @torch.no_grad()
    def finish(self) -> nn.Module:
        """The best epoch's model, ready to predict."""
        if self.progress.best_state:
            self.model.load_state_dict(self.progress.best_state)
        self.model.zero_grad(set_to_none=True)
        model = self._finished_model().eval()
        self.recipe.finish(model, self.rows)
        return model

    def _make_steps(self) -> list[Step]:
        return [make_step(self.recipe, self.model, self.optimizers, self.processes)]

    def _step(self, batch: Rows, number: int) -> Tensor:
        """`number` counts the steps of the whole run."""
        return self.steps[0](batch)

    def _keep(self) -> None:
        """The last epoch was the best so far."""
        self.progress.best_state = {name: value.clone() for name, value in self.model.state_dict().items()}

    def _finished_model(self) -> nn.Module:
        return self.recipe.trained(self.model)

    def _run_epoch(self, order: Tensor, bar: tqdm) -> None:
        entry = {"loss": self._train(order, bar)}
        self.processes.share_buffers(self.model)
        if len(self.validation):
            entry |= self.processes.leaders(self._validate() if self.processes.leads else {})
        if not all(map(math.isfinite, entry.values())):
            raise ValueError(f"training diverged in epoch {self.epochs_done + 1}; lower the learning rate")
        self.progress.history.append(entry)
        if len(self.validation) and self.progress.best_epoch == self.epochs_done:
            self._keep()
        bar.set_postfix({"epoch": self.epochs_done, **entry}, refresh=False)

    def _train(self, order: Tensor, bar: tqdm) -> float:
        epoch, steps, processes = self.epochs_done, self.steps_per_epoch, self.processes
        order = order.to(self.rows.x.device)
        batches = order[: steps * processes.count * self.rows_per_process].view(steps, processes.count, -1)

        self.model.train()
        total = torch.zeros((), device=processes.device)
        for step, index in enumerate(batches[:, processes.rank]):
            rate = self.recipe.schedule((epoch + (step + 0.5) / steps) / self.recipe.options.epochs)
            for optimizer in self.optimizers:
                scale_rates(optimizer, rate)
            total += self._step(self.rows.batch(index), epoch * steps + step)
            bar.update()
        return processes.mean(total) / steps

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        self.model.eval()
        batches = self.validation.batches()  # all the outputs at once would be rows times classes
        return self._scores((self.recipe.predict(self.model, batch.x), batch.y) for batch in batches)

    def _scores(self, batches: Iterable[tuple[Tensor, Tensor]]) -> dict[str, float]:
        """`batches` are the predictions for the validation rows, with their targets."""
        parts: dict[str, list[Tensor]] = defaultdict(list)
        scored = []
        for outputs, y in batches:
            parts["validation_error"].append(self.recipe.objective.errors(outputs, y))
            if self.scorer:
                scored.append(outputs)
            if not y.is_floating_point():
                parts["validation_accuracy"].append(outputs.argmax(dim=1) == y)
        scores = {name: torch.cat(own) for name, own in parts.items()}
        weights = self.validation.weights.to(scores["validation_error"].device)
        means = {name: ((score * weights).sum() / weights.sum()).item() for name, score in scores.items()}
        if self.scorer and math.isfinite(means["validation_error"]):
            means["validation_error"] = self.scorer.error(torch.cat(scored))
        return means
