"""A trained model with its preprocessing, and its form on disk and in a pickle (docs/saved-models.md)."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import Tensor, nn

from neuroforest.training.atomic_writes import as_json, write_atomically
from neuroforest.training.data import Layout, Task, as_float, take_rows
from neuroforest.training.encoding import Encoder, as_table_or_array
from neuroforest.training.global_state import CPU, plain_torch, seeded, without_autocast
from neuroforest.training.processes import choose_device
from neuroforest.training.recipes import RECIPES
from neuroforest.training.recipes.base import Recipe
from neuroforest.training.saved_checks import build_for, check_encoder

FORMAT = "neuroforest-model"
VERSION = 3
DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
ROWS_ENCODED_AT_ONCE = 65_536
MOST_OUTPUTS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Predictor:
    recipe: Recipe
    model: nn.Module
    encoder: Encoder
    history: list[dict[str, float]]
    layout: Layout

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    def outputs(self, x: Tensor) -> Tensor:
        """The recipe's predictions for encoded rows, on the CPU."""
        return torch.cat(list(self.output_batches(x)))

    def output_batches(self, x: Tensor) -> Iterator[Tensor]:
        task = self.recipe.task
        for part in x.split(min(4096 if task.kind == "table" else 256, max(1, MOST_OUTPUTS_AT_ONCE // task.outputs))):
            with torch.no_grad(), without_autocast():
                outputs = self.recipe.predict(self.model, as_float(part.to(self.device)))
            yield outputs.cpu()

    def predict(self, inputs: Any) -> np.ndarray:
        """Probabilities [N, classes] in the order of `encoder.classes`, or values [N]."""
        has_names = hasattr(type(inputs), "columns")
        inputs = as_table_or_array(inputs)
        if isinstance(inputs, pd.DataFrame) and self.layout.columns and not has_names:
            inputs = inputs.set_axis(self.layout.names_by_order(inputs.shape[1], "the array"), axis=1)
        starts = range(0, len(inputs), ROWS_ENCODED_AT_ONCE)
        parts = (take_rows(inputs, slice(start, start + ROWS_ENCODED_AT_ONCE)) for start in starts)
        outputs = [self.outputs(self.encoder.encode_inputs(part)) for part in parts]
        return self.encoder.decode(torch.cat(outputs) if outputs else torch.empty(0, self.recipe.task.outputs))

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
    weights = safetensors.torch.save({k: v.cpu().contiguous() for k, v in predictor.model.state_dict().items()})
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
        recipe_type = RECIPES[saved["model"]]
        task = Task(**{**saved["task"], "shape": tuple(saved["task"]["shape"])})
        recipe = recipe_type(recipe_type.options_type(**saved["options"]), task)
        encoder, history = Encoder.from_json(saved["encoder"]), saved["history"]
        layout = Layout(**saved["layout"])
        check_encoder(encoder, task)
        with seeded(0, CPU):  # building draws random numbers, which the caller or another thread's fit would miss
            model = build_for(recipe, safetensors.torch.load(weights))
    except (LookupError, ArithmeticError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} does not describe its model: {error!r:.400}") from None
    return Predictor(recipe, model.to(device).eval(), encoder, history, layout)
