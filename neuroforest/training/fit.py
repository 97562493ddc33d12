"""From a data set to a trained model."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn
from tqdm import tqdm

from neuroforest.training.checkpoint import checkpointed
from neuroforest.training.copies import with_copies_grouped
from neuroforest.training.data import Dataset, Layout, Rows
from neuroforest.training.encoding import Encoder
from neuroforest.training.frames import as_table_or_array, has_own_names
from neuroforest.training.global_state import CPU, deterministic_cudnn, plain_torch, seeded
from neuroforest.training.holdout import assign_folds, split
from neuroforest.training.mixing import MixingTrainer, start_parts, validation_rows
from neuroforest.training.options import Options
from neuroforest.training.predictor import Predictor
from neuroforest.training.processes import Processes
from neuroforest.training.recipes import recipe_for
from neuroforest.training.recipes.base import Recipe
from neuroforest.training.recipes.forest import ForestRecipe
from neuroforest.training.scoring import Scorer, Scoring, check_scoring, scoring_name
from neuroforest.training.trainer import Trainer


@plain_torch()
def fit(
    dataset: Dataset,
    options: Options,
    *,
    seed: int = 0,
    scoring: Scoring | None = None,
    processes: Processes | None = None,
    encoder: Encoder | None = None,
    checkpoint: Path | None = None,
    show_progress: bool = False,
) -> Predictor:
    """Train the model that `options` belong to on all of `dataset` but its validation or calibration rows.

    `scoring` chooses the best epoch. `encoder` defaults to `fit_encoder`'s. Training goes on from `checkpoint` if
    that file exists, and keeps it up to date.
    """
    check_scoring(scoring)
    processes = processes or Processes.alone()
    device = processes.device
    encoder = encoder or fit_encoder(dataset, options)
    if dataset.validation:
        options = replace(options, validation=None)  # type: ignore[arg-type]
    recipe = recipe_for(options)(options, encoder.task(len(dataset)))
    if scoring and not dataset.validation and not recipe.options.validation:
        if options.validation is not None:
            raise ValueError("scoring is for the validation rows, so validation must be above 0")
        recipe.options = replace(recipe.options, validation=min(0.1, 1 / getattr(recipe.options, "folds", 1)))
    grouped = with_copies_grouped(dataset)  # so that no category's rate comes from a copy
    rows = encoder.encode(grouped, training=True)
    given = _eval_rows(dataset, encoder)
    digest = checkpoint and _digest(rows, dataset.groups) + (_digest(given) if given else "")
    parts = _divided(grouped, encoder, rows, given, recipe, seed)
    if recipe.options.validation and not parts[1].weights.any():
        if scoring:
            raise ValueError(
                "scoring is for the validation rows, and none that counts can be held out: there are too few rows "
                "or groups, or validation is too small. Give an eval set"
            )
        recipe = recipe_for(options)(replace(options, validation=0.0), recipe.task)  # others count on being stopped
        parts = _divided(grouped, encoder, rows, given, recipe, seed)
    rows, validation, judged = parts
    del parts  # which would keep the host's copy of rows that move to a GPU
    rows, held_out = (rows, validation) if validation.weights.any() else _spared(grouped, rows, recipe, seed)
    scorer = Scorer(scoring, encoder, dataset.validation or dataset).take(judged) if scoring else None

    with _training_settings(device):
        with seeded(seed, CPU), seeded(seed, device), torch.no_grad():
            model: nn.Module | None
            model = start_parts(recipe, rows, validation, processes) if isinstance(recipe, ForestRecipe) else None
            rows, validation = rows.placed(device), validation.placed(device)
            if model is None:
                recipe.adapt(rows)
                model = recipe.build_for_training().to(device)
                recipe.initialize(model, rows)
        trainer_type = MixingTrainer if isinstance(recipe, ForestRecipe) else Trainer
        trainer = trainer_type(recipe, model, rows, validation, seed, processes, scorer)
        identity = {"model": recipe.name, "seed": seed, "data": digest, **asdict(recipe.options)}
        identity |= _aims(dataset, scoring)
        visible = show_progress and processes.leads
        saving = checkpointed(checkpoint, trainer, identity, announce=visible) if checkpoint else nullcontext()
        with saving as after_epoch, _progress_bar(trainer, visible) as bar:
            trainer.run(bar, after_epoch)
        model = trainer.finish()
        with torch.no_grad():
            recipe.calibrate(model, replace(held_out, device=device) if held_out else rows)
    predictor = Predictor(recipe, model, encoder, trainer.progress.history, dataset.layout or _layout(dataset))
    return predictor.with_background(dataset.inputs)


def fit_encoder(dataset: Dataset, options: Options) -> Encoder:
    recipe_type = recipe_for(options)
    if dataset.regression and not recipe_type.regresses:
        raise ValueError(
            f"the {recipe_type.name} model only classifies, and the target holds quantities. "
            "If they are classes, pass --task classification"
        )
    if dataset.targets.ndim > 1 and not recipe_type.regresses:
        raise ValueError(f"the {recipe_type.name} model gives each row one class; several labels need the forest")
    if len(dataset) < 2:
        raise ValueError(f"training needs at least 2 rows; got {len(dataset)} sample(s)")
    return Encoder.fit(dataset, recipe_type.kinds)


def _eval_rows(dataset: Dataset, encoder: Encoder) -> Rows | None:
    if not dataset.validation:
        return None
    try:
        return encoder.encode(replace(dataset.validation, class_weights=dataset.class_weights))
    except ValueError as error:
        raise ValueError(f"in the eval set, {error}") from error


def _divided(
    dataset: Dataset, encoder: Encoder, rows: Rows, given: Rows | None, recipe: Recipe, seed: int
) -> tuple[Rows, Rows, np.ndarray]:
    """The training rows, the validation rows, and the latter's indices. In a bagged model a row can be both."""
    if isinstance(recipe, ForestRecipe):
        if given:
            folds = np.zeros(len(given), int)
        else:
            folds = assign_folds(dataset, recipe.options.folds, recipe.options.validation, seed)
            rows = encoder.for_each_fold(dataset, replace(rows, folds=torch.from_numpy(folds)), recipe.options.folds)
        judged = validation_rows(folds, recipe.task, seed)
        return rows, (given or rows).take(torch.from_numpy(judged)), judged
    if given:
        return rows, given, np.arange(len(given))
    kept, judged = split(dataset, recipe.options.validation, seed)
    return rows.take(torch.from_numpy(kept)), rows.take(torch.from_numpy(judged)), judged


def _spared(dataset: Dataset, rows: Rows, recipe: Recipe, seed: int) -> tuple[Rows, Rows | None]:
    """The rows left to train on, and those for calibration: none if whole groups would take far more than asked."""
    share = recipe.calibration_share()
    kept, spared = map(torch.from_numpy, split(dataset, share, seed))
    if not rows.weights[spared].any() or len(spared) > max(2 * share, 0.2) * len(rows):
        return rows, None
    return rows.take(kept), rows.take(spared)


def _aims(dataset: Dataset, scoring: Scoring | None) -> dict[str, str | float | None]:
    """The defaults are None, as in the checkpoints of versions that had no others."""
    return {
        "scoring": scoring_name(scoring) if scoring else None,
        "loss": None if dataset.loss == "squared_error" else dataset.loss,
        "quantile": dataset.quantile if dataset.loss == "quantile" else None,
    }


def _layout(dataset: Dataset) -> Layout:
    """For rows that came from no table file: a file of them would hold the inputs' columns, and no target."""
    table = as_table_or_array(dataset.inputs)
    columns, header = (list(table.columns), has_own_names(table)) if isinstance(table, pd.DataFrame) else ([], False)
    return Layout(columns, target="", header=header, missing=[], date_format=None, spellings={}, units={})


@contextmanager
def _training_settings(device: torch.device) -> Iterator[None]:
    """On a GPU, that one current and cuDNN repeatable. The caller's settings come back after."""
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(deterministic_cudnn)
        yield


def _progress_bar(trainer: Trainer, visible: bool) -> tqdm:
    return tqdm(
        total=trainer.recipe.options.epochs * trainer.steps_per_epoch,
        initial=trainer.epochs_done * trainer.steps_per_epoch,
        disable=not visible,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        bar_format="{percentage:3.0f}%|{bar:16}| {elapsed}<{remaining}{postfix}",
    )


def _digest(rows: Rows, groups: np.ndarray | None = None) -> str:
    digest = hashlib.sha256(b"" if groups is None else pd.factorize(groups)[0].tobytes())
    for tensor in (rows.x, rows.y, rows.weights):
        digest.update(tensor.numpy().data)
    return digest.hexdigest()
