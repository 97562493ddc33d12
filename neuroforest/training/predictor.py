"""A trained model with its preprocessing, and its form on disk (docs/saved-models.md)."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import Tensor, nn

from neuroforest.training.data import Inputs, Layout, Task, as_float, take_rows
from neuroforest.training.encoding import Encoder
from neuroforest.training.files import as_json, write_atomically
from neuroforest.training.processes import choose_device
from neuroforest.training.recipes import RECIPES
from neuroforest.training.recipes.base import Recipe

FORMAT = "neuroforest-model"
VERSION = 1
DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
ROWS_ENCODED_AT_ONCE = 65_536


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

    @torch.no_grad()
    def outputs(self, x: Tensor) -> Tensor:
        """The recipe's predictions for encoded rows, on the CPU."""
        batches = x.split(4096 if self.recipe.task.kind == "table" else 256)
        return torch.cat([self.recipe.predict(self.model, as_float(part.to(self.device))) for part in batches]).cpu()

    def predict(self, inputs: Inputs) -> np.ndarray:
        """Probabilities [N, classes] in the order of `encoder.classes`, or values [N]."""
        if isinstance(inputs, np.ndarray) and inputs.ndim == 2 and self.layout.columns:
            inputs = pd.DataFrame(inputs, columns=self.layout.names_by_order(inputs.shape[1], "the array"), copy=False)
        starts = range(0, len(inputs), ROWS_ENCODED_AT_ONCE)
        parts = (take_rows(inputs, slice(start, start + ROWS_ENCODED_AT_ONCE)) for start in starts)
        outputs = [self.outputs(self.encoder.encode_inputs(part)) for part in parts]
        return self.encoder.decode(torch.cat(outputs) if outputs else torch.empty(0, self.recipe.task.outputs))

    def save(self, folder: str | Path) -> None:
        """Write the model to `folder`, in place of any that is there."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        weights = safetensors.torch.save({k: v.cpu().contiguous() for k, v in self.model.state_dict().items()})
        description = {
            "format": FORMAT,
            "version": VERSION,
            "model": self.recipe.name,
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "options": asdict(self.recipe.options),
            "task": asdict(self.recipe.task),
            "layout": asdict(self.layout),
            "encoder": asdict(self.encoder),
            "history": self.history,
        }
        write_atomically({folder / WEIGHTS_FILE: weights, folder / DESCRIPTION_FILE: as_json(description)})

    @classmethod
    def load(cls, folder: str | Path, device: str | torch.device | None = None) -> Predictor:
        """The model in `folder`, on `device` (by default a GPU if there is one), wherever it was trained."""
        folder, device = Path(folder), choose_device(device)
        for name in (DESCRIPTION_FILE, WEIGHTS_FILE):
            if not (folder / name).is_file():
                raise ValueError(f"{folder} is not the folder of a finished model: it has no {name}")
        saved = _read_description(folder / DESCRIPTION_FILE)
        weights = (folder / WEIGHTS_FILE).read_bytes()
        if hashlib.sha256(weights).hexdigest() != saved.get("weights_sha256"):
            raise ValueError(f"{folder / WEIGHTS_FILE} is cut short, damaged or from another model")
        try:
            recipe_type = RECIPES[saved["model"]]
            task = Task(**{**saved["task"], "shape": tuple(saved["task"]["shape"])})
            recipe = recipe_type(recipe_type.options_type(**saved["options"]), task)
            with torch.random.fork_rng(devices=[]):
                model = recipe.build()
            model.load_state_dict(safetensors.torch.load(weights))
            encoder, history = Encoder.from_json(saved["encoder"]), saved["history"]
            layout = Layout(**saved["layout"])
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"{folder / DESCRIPTION_FILE} does not describe its model: {error!r}") from None
        return cls(recipe, model.to(device).eval(), encoder, history, layout)


def _read_description(path: Path) -> dict[str, Any]:
    try:
        saved = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is cut short or not JSON: {error}") from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise ValueError(f"{path} was not written by neuroforest")
    if saved.get("version") != VERSION:
        raise ValueError(f"{path} has format version {saved.get('version')}; upgrade neuroforest to open it")
    return saved
