"""Training the two parts of the default forest side by side, each bagged over folds, and joining them."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from neuroforest.models.mixed_forest import MixedForest, Ranks
from neuroforest.nn import AxisForest
from neuroforest.training.boosting import Booster
from neuroforest.training.data import Rows, Task
from neuroforest.training.global_state import CPU, seeded
from neuroforest.training.grown import GrownForests, Trees
from neuroforest.training.processes import Processes
from neuroforest.training.recipes.forest import ForestRecipe
from neuroforest.training.shares import Mix, fit_mix
from neuroforest.training.step import Step, make_step
from neuroforest.training.trainer import Trainer

MOST_VALIDATION_VALUES = 2**22  # rows times outputs, which are kept for each part
OVERFIT, OVERFIT_EPOCHS = 1.015, 3  # times the least error so far, in so many epochs in a row
TUNING_CHECKS = 5
TUNING_ROWS = 256  # at least, in a step: the kernels take hardly less time for fewer


def validation_rows(folds: np.ndarray, task: Task, seed: int) -> np.ndarray:
    """The indices of the held-out rows, or of a sample of very many, fold after fold."""
    held_out = np.flatnonzero(folds >= 0)
    if len(held_out) > (most := max(MOST_VALIDATION_VALUES // task.outputs, 1000)):
        held_out = np.random.default_rng(seed).choice(held_out, most, replace=False)
    return held_out[np.argsort(folds[held_out], kind="stable")]


def start_parts(recipe: ForestRecipe, rows: Rows, validation: Rows, processes: Processes) -> nn.ModuleDict:
    """The model in training: `oblique` and, unless there are no such trees, `grown`. The rows are on the CPU."""
    model = recipe.build()
    recipe.initialize(model, rows)
    parts = nn.ModuleDict({"oblique": model.oblique})
    if recipe.options.grown_trees:  # by the leader alone, since other processors could round to other trees
        grown = processes.leaders(_grown(recipe, model, rows, validation) if processes.leads else None)
        parts.update({"grown": grown} if grown else {})
    return parts.to(processes.device)


def _grown(recipe: ForestRecipe, model: MixedForest, rows: Rows, validation: Rows) -> GrownForests | None:
    def sampled(rows: Rows, most: int) -> Rows:
        return rows.sample(most) if len(rows) > most else rows

    ranks, start = Ranks(recipe.task.numbers), model.oblique.start
    rows = sampled(rows, recipe.growing_rows)
    ranks.initialize_from(rows.of_first_member().x)
    given = sampled(validation, recipe.growing_rows // 4) if validation.folds is None else None
    given = given and replace(given, x=ranks(given.x))
    rows = replace(rows, x=ranks(rows.x))
    booster = Booster(recipe.objective, start, rows, given, recipe.options.folds, recipe.task.numbers)
    forests = booster.forests(recipe.growths)
    return GrownForests(ranks, forests, start, booster.kept_rounds) if forests else None


class MixingTrainer(Trainer):
    """Trains the parts from `start_parts`, each on its own loss. They overfit at different times.

    So an epoch's validation error is the least of the mixes that take a part from it, and any other from the best mix
    so far. The best epoch is then the last to have given a part to the model. An entry of the history
    also says which epochs its mix took the parts from.
    """

    recipe: ForestRecipe
    model: nn.ModuleDict

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.start = self.model["oblique"].get_buffer("start").to(CPU, copy=True)  # finishing changes the buffer
        self.judged = replace(self.validation.mapped(Tensor.cpu), device=CPU)
        self.chosen: dict[str, Tensor] = {}  # the validation outputs of the parts that the last epoch gave to its mix
        splits = sum(len(each.feature) for each in self.model.modules() if isinstance(each, AxisForest))
        self.tuning_period = max(
            1, self.recipe.options.epochs * self.steps_per_epoch // self.recipe.tuning_steps(splits)
        )
        if "grown" in self.model and len(self.validation):  # the trees may be best as they were grown
            self.chosen = {"grown": self._outputs("grown")} if self.processes.leads else {}
            self._keep()

    @property
    def _epochs_between_checks(self) -> int:
        """Of the grown trees, whose outputs cost more than their share of an epoch."""
        return math.ceil(self.recipe.options.epochs / TUNING_CHECKS)

    @property
    def _is_tuning(self) -> bool:
        """The grown trees train on unless the first two checks have found them no better than as grown."""
        if "grown" not in self.model or not (len(self.validation) and self.progress.history):
            return "grown" in self.model
        return self.progress.best["grown_epoch"] > 0 or self.epochs_done < 2 * self._epochs_between_checks

    @property
    def _oblique_overfits(self) -> bool:
        """From early on, in a run that may stop early. Those trees then take no more steps.

        An error that rises only later is often the high learning rate's noise, and falls again with the rate.
        """
        options, errors = self.recipe.options, [entry.get("oblique_error", 0.0) for entry in self.progress.history]
        if not (options.patience and errors) or errors.index(min(errors)) >= options.epochs / 4:
            return False
        return min(errors[-OVERFIT_EPOCHS:]) > OVERFIT * min(errors)

    @property
    def done(self) -> bool:
        return super().done or (self._oblique_overfits and not self._is_tuning)

    def _make_steps(self) -> list[Step]:
        parts = zip(self.model.values(), self.optimizers)
        return [make_step(self.recipe, part, [optimizer], self.processes) for part, optimizer in parts]

    def _step(self, batch: Rows, number: int) -> Tensor:
        if number % self.tuning_period == 0 and self._is_tuning:
            count = max(len(batch), min(TUNING_ROWS, len(self.rows)) // self.processes.count)
            index = torch.randint(len(self.rows), (count,), device=self.processes.device)
            self.steps[1](self.rows.batch(index.to(self.rows.x.device)))
        if self._oblique_overfits:
            return batch.weights.new_full((), self.progress.history[-1]["loss"])
        return self.steps[0](batch)

    def _validate(self) -> dict[str, float]:
        epoch, kept = self.epochs_done + 1, self.progress.best_outputs
        is_due = epoch % self._epochs_between_checks == 0 or epoch == self.recipe.options.epochs
        new = {name: self._outputs(name) for name in self.model if name == "oblique" or (is_due and self._is_tuning)}
        if not all(outputs.isfinite().all() for outputs in new.values()):
            return {"validation_error": math.nan}
        candidates = []
        for is_new in product(*([True, False] if name in kept else [True] for name in new)):
            if chosen := {name: new[name] for name, taken in zip(new, is_new) if taken}:
                outputs = [(kept | chosen)[name] for name in self.model]
                mixed = self._mix(outputs).of(outputs, self.start)
                candidates.append((self._scores([(self.recipe.objective.link(mixed), self.judged.y)]), chosen))
        scores, self.chosen = min(candidates, key=lambda candidate: candidate[0]["validation_error"])
        best = self.progress.best
        sources = {name: epoch if name in self.chosen else best.get(f"{name}_epoch", 0) for name in self.model}
        objective, judged = self.recipe.objective, self.judged
        alone = objective.errors(objective.link(new["oblique"]), judged.y) @ judged.weights / judged.weights.sum()
        return scores | {"oblique_error": alone.item()} | {f"{name}_epoch": source for name, source in sources.items()}

    def _keep(self) -> None:
        self.progress.best_outputs |= self.chosen
        for name in self.processes.leaders(list(self.chosen)):
            state = self.model[name].state_dict(prefix=f"{name}.")
            self.progress.best_state |= {key: value.clone() for key, value in state.items()}

    def _finished_model(self) -> MixedForest:
        mix, kept = Mix.even(len(self.model), self.start), self.progress.best_outputs
        if len(self.validation):
            mix = self.processes.leaders(
                self._mix([kept[name] for name in self.model]) if self.processes.leads else mix
            )
        model = MixedForest(self.model["oblique"])  # type: ignore[arg-type]
        model.oblique.forest.leaves.mul_(mix.weights[0])
        model.oblique.start.copy_(mix.offset)
        if isinstance(grown := dict(self.model).get("grown"), GrownForests):
            residual = self.processes.leaders(self._residual_trees(grown, mix) if self.processes.leads else [])
            model.ranks, model.axis = grown.ranks, grown.merged(mix.weights[1], residual)
        return model.to(self.processes.device)

    def _residual_trees(self, grown: GrownForests, mix: Mix) -> list[tuple[Trees, float]]:
        """Trees for what the members got wrong on the rows that they held out, with their factor.

        They stand for what those rows would have taught, which gains most of what training again on all rows does.
        """
        recipe, judged = self.recipe, self.judged
        if judged.folds is None or not len(judged) or not recipe.residual_share:
            return []
        own = judged.x[torch.arange(len(judged)), judged.folds] if judged.x.dim() == 3 else judged.x
        ranks = grown.ranks(own.to(self.processes.device)).cpu()
        rows = replace(judged, x=ranks, folds=torch.full_like(judged.folds, -1))
        outputs = mix.of([self.progress.best_outputs[name] for name in self.model], self.start)
        with seeded(self.seed, CPU):
            booster = Booster(recipe.objective, outputs, rows, None, 1, recipe.task.numbers)
            return [(booster.untuned_trees(recipe.residual_growth(grown.rounds)), recipe.residual_share)]

    def _mix(self, outputs: list[Tensor]) -> Mix:
        return fit_mix(outputs, self.start, self.judged, self.recipe.objective)

    @torch.no_grad()
    def _outputs(self, name: str) -> Tensor:
        """A part's raw outputs for the validation rows, on the CPU: from the member that held each out, or from all."""
        part, folds = self.model[name].eval(), self.judged.folds
        spans = [(slice(None), self.validation)]
        if folds is not None:
            ends = folds.bincount().cumsum(dim=0).tolist()
            own_rows = (self.validation.take(slice(first, end)) for first, end in zip([0, *ends], ends))
            spans = [(slice(member, member + 1), rows) for member, rows in enumerate(own_rows)]
        outputs = [part(batch.x, members).mean(dim=0) for members, rows in spans for batch in rows.batches()]
        return torch.cat(outputs).cpu()
