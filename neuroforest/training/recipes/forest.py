"""The default for tables: oblique forests mixed with boosted axis-aligned trees, both bagged (docs/tables.md).

training/mixing.py trains it. Until that joins them, the model is a dictionary of the parts, each with its own step.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from neuroforest.models.mixed_forest import MixedForest, TableForests
from neuroforest.training.boosting import Growth, member_weights
from neuroforest.training.data import Rows
from neuroforest.training.options import option
from neuroforest.training.recipes import oblique
from neuroforest.training.recipes.base import Recipe

FOLDS = 5
MOST_BAGGED_ROWS = 100_000
MOST_GROWN_OUTPUTS = 100  # beyond which there are no grown trees, and one fold
FEW_OUTPUTS = 8
BATCH_SIZE = 256
STEPS, MOST_STEPS = 400, 4000
TUNING_WORK = 8_000_000  # steps times splits
MOST_SPLITS = 150_000  # of one kind of grown tree, over all folds
SPLITS_A_ROW = 100  # which takes that down to half for a small table


@dataclass(kw_only=True)
class ForestOptions(oblique.ObliqueOptions):
    validation: float = option("share of the rows that each fold holds out to stop by; 0 never stops", most=0.9)
    patience: int = option("stop after this many epochs with no better validation error; 0 never stops")
    trees: int = option("number of oblique trees in each fold", least=1)
    depth: int = option("levels of splits in each oblique tree", least=1, most=16)
    folds: int = option("models to average, each of which holds out other rows", least=1, most=100)
    grown_trees: int = option("the most axis-aligned trees that boosting grows in each fold; 0 for none")
    grown_depth: int = option(
        "the most levels of splits in each of those; the shallow ones have half as many", 8, least=1, most=12
    )


class ForestRecipe(Recipe[ForestOptions, Any]):
    name = "forest"
    options_type = ForestOptions
    regresses = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In release 0.1.0 this name meant the oblique forest."""
        super().__setstate__(state)
        if "folds" not in vars(self.options):
            vars(self)["options"] = oblique.ObliqueOptions(**vars(self.options))
            self.__class__ = oblique.ObliqueRecipe  # type: ignore[assignment]

    def defaults(self, given: ForestOptions) -> dict[str, Any]:
        rows, width = self.task.rows, self.objective.width
        folds = given.folds or (FOLDS if rows <= MOST_BAGGED_ROWS and width <= MOST_GROWN_OUTPUTS else 1)
        if given.validation and given.validation * folds > 1:
            if given.folds:
                raise ValueError(f"{folds} folds cannot each hold out {given.validation:g} of the rows")
            folds = int(1 / given.validation)
        validation = 1 / folds if folds >= FOLDS else 0.2 if rows < 5000 else min(0.1, max(0.02, 20_000 / rows))
        fewest_rows = 10 if self.task.loss == "quantile" else 50  # a quantile is calibrated on held-out rows
        will_stop = rows >= fewest_rows if given.validation is None else given.validation > 0
        batch_size = given.batch_size or min(max(rows // 16, 16), BATCH_SIZE * (1 + (rows > 4 * MOST_BAGGED_ROWS)))
        effort = (max(1, rows / 7000) * max(1, width / 4)) ** 0.6  # more rows and outputs repay more steps
        effort *= 1.875 if width > FEW_OUTPUTS else 1  # and these get larger forests
        is_large = width > FEW_OUTPUTS or rows > MOST_BAGGED_ROWS
        epochs = min(100, math.ceil(min(STEPS * effort, MOST_STEPS) * min(batch_size, BATCH_SIZE) / rows))
        # Values and several classes tell more than two classes do, and with many rows a feature bear higher rates.
        is_telling = (self.task.regression or width > 1) and not is_large
        pace = min(max(rows / (60 * self.task.shape[0]), 1), 3) ** 0.5 if is_telling else 1
        # With many outputs the error wanders until the learning rate falls, and most of the gain comes then.
        stops_early = will_stop and not given.epochs and width <= FEW_OUTPUTS
        return {
            "folds": folds,
            "validation": validation if will_stop else 0.0,
            "batch_size": batch_size,
            "epochs": epochs,
            "patience": epochs if stops_early else 0,  # only parts that overfit then end the run
            "learning_rate": pace * self._plain_rate,
            "autocast": False,
            "trees": 48 if folds == 1 else 32 if is_large else 16,
            "depth": 6 if is_large else 5,
            "ramps": min(max(rows // 200, 2), 48 if folds == 1 else 16),
            "weight_decay": 0.1 * max(1, 4000 / max(rows, 500)),
            "grown_trees": 0 if width > MOST_GROWN_OUTPUTS else 1200 if will_stop else 240,
        }

    @property
    def _plain_rate(self) -> float:
        return 0.3 / math.sqrt(self.task.shape[0])

    @property
    def growths(self) -> list[Growth]:
        """Shallow trees suit sums of effects, and deep ones with coarse thresholds suit neighbourhoods."""
        rounds, depth, width = self.options.grown_trees, self.options.grown_depth, self.objective.width
        rows = self.task.rows
        # Fewer, larger steps where each costs more. A leaf for all classes at once serves each less well.
        pace = min(max(1, rows / 10_000) ** 0.5, 2)
        pace *= 1 if width == 1 or self.task.regression else 1.4 if width <= FEW_OUTPUTS else 2
        most_splits = min(max(SPLITS_A_ROW * rows, MOST_SPLITS // 2), MOST_SPLITS)  # each slows a prediction
        most_splits = max(most_splits // self.options.folds, 2**depth)
        shallow = Growth(
            rounds - rounds // 3,
            most_splits,
            math.ceil(depth / 2),
            feature_share=0.4,
            candidates=32,
            row_share=0.7,
            rate=0.07 * pace * min(max(rows / 5000, 0.4), 1) ** 0.5,
            least_rows=2,
            jitter=0,
        )
        deep = Growth(
            rounds // 3,
            most_splits,
            depth,
            feature_share=0.6,
            candidates=12,
            row_share=0.9,
            rate=0.06 * pace,
            least_rows=max(1.5, min(rows, self.growing_rows) / 5000),
            jitter=3,
        )
        if width > FEW_OUTPUTS:  # a shallow tree has too few leaves
            return [replace(deep, rounds=rounds)]
        return [shallow, deep] if deep.rounds else [shallow]

    def residual_growth(self, rounds: int) -> Growth:
        """Of the trees for the held-out rows' residuals, after the last of `growths` has kept so many rounds."""
        last, depth = self.growths[-1], math.ceil(0.75 * self.options.grown_depth)
        return replace(
            last, rounds=rounds, most_splits=last.most_splits // 2, depth=depth, candidates=32, rate=0.6 * last.rate
        )

    @property
    def residual_share(self) -> float:
        """The factor on those trees. They need a residual for every row, and would undo a quantile's calibration."""
        options = self.options
        holds_all_out = options.folds * options.validation > 0.99
        return 1.5 / max(options.folds, FOLDS) if holds_all_out and self.task.loss != "quantile" else 0.0

    @property
    def growing_rows(self) -> int:
        """The most that boosting sees."""
        return min(150_000, max(2**22 // (self.options.folds * self.objective.width), 500))

    def tuning_steps(self, splits: int) -> int:
        """Of the grown trees: fewer where each costs more, and more where there are many rows to learn from."""
        return round(min(max(TUNING_WORK / max(splits, 1), 40), 64) * min(max(1, self.task.rows / 15_000), 2))

    def build(self) -> MixedForest:
        task, options = self.task, self.options
        sizes = {name: getattr(options, name) for name in ("trees", "depth", "ramps", "noise")}
        forests = TableForests(
            task.shape[0], self.objective.width, members=options.folds, numbers=task.numbers, **sizes
        )
        return MixedForest(forests)

    def initialize(self, model: MixedForest, rows: Rows) -> None:
        model.oblique.initialize_from(rows.of_first_member().sample(oblique.INITIALIZATION_ROWS).x)
        model.oblique.start.copy_(self.objective.start(rows.y, rows.weights))

    def optimizers(self, model: Any) -> list[Optimizer]:
        """One for each part that the model has."""
        pace = self.options.learning_rate / self._plain_rate  # the others keep in step
        tuning_pace = self.options.learning_rate / self.defaults(self.options)["learning_rate"]
        leaves = 0.01 * (1 if self.task.regression else self.task.outputs) ** 0.75
        rates = {"leaves": pace * leaves, "warp": pace * 0.01, "scale": pace * 0.02}
        first = oblique.oblique_optimizer(model.oblique, self.options, **rates)
        return [first, model.grown.optimizer(tuning_pace)] if hasattr(model, "grown") else [first]

    def loss(self, model: nn.Module, batch: Rows, phase: int) -> Tensor:
        """`model` is one part."""
        return (self.objective.losses(model(batch.x), batch.y) * member_weights(batch, self.options.folds)).mean()

    def after_step(self, model: nn.Module, optimizer: Optimizer) -> None:
        if isinstance(model, TableForests):
            oblique.shrink_splits(model, optimizer, self.options.sparsity)

    def raw(self, model: MixedForest, x: Tensor) -> Tensor:
        return model(x)

    def finish(self, model: MixedForest, rows: Rows) -> None:
        oblique.put_telling_tree_first(model.oblique, self.options.trees, rows.of_first_member(), self.objective)

    def leaf_reach(self, model: MixedForest, x: Tensor) -> Tensor:
        return oblique.first_tree_reach(model.oblique, x)

    def split_features(self, model: MixedForest) -> Tensor:
        return oblique.first_tree_weights(model.oblique)
