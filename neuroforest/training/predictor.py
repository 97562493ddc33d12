"""A trained model with its preprocessing, and its form on disk and in a pickle (docs/saved-models.md)."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import Tensor, nn

from neuroforest.training.atomic_writes import as_json, write_atomically
from neuroforest.training.data import Inputs, Layout, Task, as_float, take_rows
from neuroforest.training.encoding import Encoder
from neuroforest.training.explanations import ROWS_DRAWN, SAMPLE_ROWS, Background
from neuroforest.training.frames import as_table_or_array
from neuroforest.training.global_state import CPU, plain_torch, seeded, without_autocast
from neuroforest.training.processes import choose_device
from neuroforest.training.recipes import RECIPES
from neuroforest.training.recipes.base import Recipe
from neuroforest.training.saved_checks import build_for, check_encoder

FORMAT = "neuroforest-model"
VERSION = 4
DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
ROWS_ENCODED_AT_ONCE = 65_536
MOST_OUTPUTS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Predictor:
    """A trained model with its preprocessing. It comes from `Predictor.load`, or is an estimator's `predictor_`.

    Its methods take a pandas or Polars DataFrame, a dictionary of columns or of one row's values, or a list of such
    rows, and match their columns by name. They also take an array like the training one.

    Attributes:
        model: the torch module
        recipe: how it was trained. `recipe.options` has the value that was used for every option.
        encoder: the preprocessing. `encoder.classes` are the labels in the outputs' order, and `encoder.column_names`
            the columns that the model uses.
        history: each epoch's training loss and validation scores
    """

    recipe: Recipe
    model: nn.Module
    encoder: Encoder
    history: list[dict[str, float]]
    layout: Layout
    background: Background | None = None

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        return next(self.model.parameters()).device

    @property
    def target_names(self) -> list[str]:
        """The names of the targets or labels where there are several, and else none. An estimator's are numbered."""
        task = self.recipe.task
        count = task.outputs if task.multilabel or isinstance(self.encoder.target_mean, list) else 0
        return self.layout.targets if len(self.layout.targets) == count else list(map(str, range(count)))

    def outputs(self, x: Tensor) -> Tensor:
        """The recipe's predictions for encoded rows, on the CPU."""
        return torch.cat(list(self.output_batches(x)))

    def output_batches(self, x: Tensor, *, raw: bool = False) -> Iterator[Tensor]:
        task, device = self.recipe.task, self.device
        size = min(4096 if task.kind == "table" else 256, max(1, MOST_OUTPUTS_AT_ONCE // task.outputs))
        for part in x.split(size) if len(x) > size else [x]:
            with torch.no_grad(), without_autocast():
                outputs = (self.recipe.raw if raw else self.recipe.predict)(self.model, as_float(part.to(device)))
            yield outputs.cpu()

    def predict(self, inputs: Any) -> np.ndarray:
        """Probabilities [N, classes or labels] in the order of `encoder.classes`, or values [N] or [N, targets]."""
        outputs = [batch for x in self._encoded(inputs) for batch in self.output_batches(x)]
        return self.encoder.decode(torch.cat(outputs) if outputs else torch.empty(0, self.recipe.task.outputs))

    def predict_raw(self, inputs: Any) -> np.ndarray:
        """What `explain` shares out [N, outputs]: the value, its logarithm under the Poisson loss, or logits."""
        raw = [self._raw(x.numpy()) for x in self._encoded(inputs)]
        return np.concatenate(raw) if raw else np.empty((0, self.recipe.objective.width))

    def explain(self, inputs: Any) -> np.ndarray:
        """Shares [N, columns, outputs], by `encoder.column_names`. A row's add up to `predict_raw` less `baseline`."""
        background, column_of = self._background(), self.encoder.column_of_features()
        shares = [background.shares(self._raw, x.flatten(1).numpy(), column_of) for x in self._encoded(inputs)]
        return np.concatenate(shares) if shares else np.empty((0, column_of.max() + 1, self.recipe.objective.width))

    @cached_property
    def baseline(self) -> np.ndarray:
        """The mean raw prediction [outputs] of rows like the training rows."""
        return self._raw(self._background().references).mean(axis=0)

    @cached_property
    def importances(self) -> np.ndarray:
        """The mean size of each column's shares, as a part of all columns'. Targets count by their own spreads."""
        sizes = self._background().mean_sizes(self._raw, self.encoder.column_of_features())
        sizes = (sizes if self.encoder.loss == "poisson" else sizes / self.encoder.target_deviation).sum(axis=1)
        return sizes / (sizes.sum() or 1)

    def with_background(self, inputs: Inputs) -> Predictor:
        """This model, able to explain itself if it takes a table. `inputs` are its training rows."""
        if not self.encoder.column_names:
            return self
        count = min(len(inputs), ROWS_DRAWN, MOST_OUTPUTS_AT_ONCE // self.recipe.task.outputs + SAMPLE_ROWS)
        drawn = np.random.default_rng(0).choice(len(inputs), count, replace=False)
        x = self.encoder.encode_inputs(take_rows(inputs, drawn)).flatten(1).numpy()
        return replace(self, background=Background.like(x, self._raw, self.encoder.column_of_features()))

    def _background(self) -> Background:
        if not self.encoder.column_names:
            raise ValueError("explanations are by a table's columns, and this model takes signals or images")
        if self.background is None:
            raise ValueError("this model was saved by a release that kept nothing to explain it by; train it again")
        return self.background

    def _raw(self, x: np.ndarray) -> np.ndarray:
        batches = self.output_batches(torch.from_numpy(x).reshape(-1, *self.recipe.task.shape), raw=True)
        return self.encoder.decode_raw(torch.cat(list(batches)))

    def _encoded(self, inputs: Any) -> Iterator[Tensor]:
        if isinstance(inputs, Mapping):  # columns, or one row
            inputs = pd.DataFrame([inputs] if all(map(pd.api.types.is_scalar, inputs.values())) else dict(inputs))
        elif isinstance(inputs, list | tuple) and inputs and all(isinstance(row, Mapping) for row in inputs):
            inputs = pd.DataFrame(inputs)
        has_names = hasattr(type(inputs), "columns")
        inputs = as_table_or_array(inputs)
        if isinstance(inputs, pd.DataFrame) and self.layout.columns and not has_names:
            inputs = inputs.set_axis(self.layout.names_by_order(inputs.shape[1], "the array"), axis=1)
        for start in range(0, len(inputs), ROWS_ENCODED_AT_ONCE):
            rows = slice(start, start + ROWS_ENCODED_AT_ONCE)
            yield self.encoder.encode_inputs(take_rows(inputs, rows) if len(inputs) > ROWS_ENCODED_AT_ONCE else inputs)

    def save(self, folder: str | Path) -> None:
        """Write the model to `folder`, in place of any that is there."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        description, weights = _encode(self)
        write_atomically({folder / WEIGHTS_FILE: weights, folder / DESCRIPTION_FILE: as_json(description)})

    @classmethod
    def load(cls, folder: str | Path, device: str | torch.device | None = None) -> Predictor:
        """The model in `folder`, on `device` (by default a GPU if there is one), wherever it was trained."""
        folder, device = Path(folder), choose_device(device)
        for name in (DESCRIPTION_FILE, WEIGHTS_FILE):
            if not (folder / name).is_file():
                raise ValueError(f"{folder} is not the folder of a finished model: it has no {name}")
        try:
            description = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{folder / DESCRIPTION_FILE} is cut short or not JSON: {error}") from None
        return _decode(description, (folder / WEIGHTS_FILE).read_bytes(), device, folder)

    def __reduce__(self) -> tuple[Any, ...]:
        # The description goes in as plain values and not as JSON, which has no form for labels such as dates.
        return unpickle, (*_encode(self), str(self.device))


def unpickle(description: dict[str, Any], weights: bytes, device: str) -> Predictor:
    """The model on the device that it was on or, where that is missing, on the default one.

    Users' pickles call this function by its name.
    """
    try:
        chosen = choose_device(device)
    except ValueError:
        chosen = choose_device(None)
    return _decode(description, weights, chosen, Path("<pickle>"))


def _encode(predictor: Predictor) -> tuple[dict[str, Any], bytes]:
    """The contents of the two files."""
    state = predictor.model.state_dict() | (predictor.background.state() if predictor.background else {})
    weights = safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in state.items()})
    description = {
        "format": FORMAT,
        "version": VERSION,
        "model": predictor.recipe.name,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        "options": asdict(predictor.recipe.options),
        "task": asdict(predictor.recipe.task),
        "layout": asdict(predictor.layout),
        "encoder": asdict(predictor.encoder),
        "history": predictor.history,
    }
    return description, weights


def _from_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    """That had one decimal mark for a whole file. The other new keys have defaults that keep its meaning."""
    layout = dict(saved["layout"])
    spellings = {None: ("1234.5", ","), ".": ("1,234.5", ","), ",": ("1.234,5", ";")}
    spelling, layout["delimiter"] = spellings[layout.pop("decimal", None)]
    layout["spellings"] = dict.fromkeys(layout["columns"], spelling)
    return {**saved, "version": 2, "layout": layout}


def _from_version_3(saved: dict[str, Any]) -> dict[str, Any]:
    return {**saved, "version": 4, "options": {**RECIPES[saved["model"]].former_values, **saved["options"]}}


@plain_torch()
def _decode(saved: Any, weights: bytes, device: torch.device, source: Path) -> Predictor:
    """The reverse of `_encode`. `source` is for the messages."""
    path = source / DESCRIPTION_FILE
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise ValueError(f"{path} was not written by neuroforest")
    if saved.get("version") not in range(1, VERSION + 1):
        raise ValueError(f"{path} has format version {saved.get('version')}; upgrade neuroforest to open it")
    if hashlib.sha256(weights).hexdigest() != saved.get("weights_sha256"):
        raise ValueError(f"{source / WEIGHTS_FILE} is cut short, damaged or from another model")
    try:
        saved = _from_version_1(saved) if saved["version"] == 1 else saved
        saved = _from_version_3(saved) if saved["version"] < 4 else saved
        is_one_forest = saved["model"] == "forest" and "folds" not in saved["options"]  # up to version 2
        recipe_type = RECIPES["oblique" if is_one_forest else saved["model"]]
        task = Task(**{**saved["task"], "shape": tuple(saved["task"]["shape"])})
        recipe = recipe_type(recipe_type.options_type(**saved["options"]), task)
        encoder, history = Encoder.from_json(saved["encoder"]), saved["history"]
        layout = Layout(**saved["layout"])
        check_encoder(encoder, task)
        state = safetensors.torch.load(weights)
        background = Background.taken_from(state, math.prod(task.shape))
        with seeded(0, CPU):  # building draws random numbers, which the caller or another thread's fit would miss
            model = build_for(recipe, state)
    except (LookupError, ArithmeticError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} does not describe its model: {error!r:.400}") from None
    return Predictor(recipe, model.to(device).eval(), encoder, history, layout, background)
