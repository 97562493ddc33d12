"""Small data sets, and options that train each model on them in a fraction of a second, and ways to disturb a run."""

import signal
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

from neuroforest.training.data import Dataset
from neuroforest.training.recipes import RECIPES, recipe_for

QUICK = {
    "forest": {"trees": 8, "depth": 3, "epochs": 8, "learning_rate": 0.4, "folds": 2, "grown_trees": 10},
    "oblique": {"trees": 8, "depth": 3, "epochs": 8, "learning_rate": 0.4},
    "ndt": {"depth": 1, "condition_sizes": (8,), "target_sizes": (16,), "epochs": 12, "learning_rate": 0.03},
    "grcan": {"trees": 4, "depth": 2, "width": 16, "channels": 4, "epochs": 12, "learning_rate": 0.02},
}


def quick(model="forest", **changes):
    return RECIPES[model].options_type(**QUICK[model] | changes)


def quick_flags(model="forest", **changes):
    flags = ["--model", model]
    for name, value in (QUICK[model] | changes).items():
        flags += ["--" + name.replace("_", "-"), *map(str, value if isinstance(value, tuple) else [value])]
    return flags


def flats(rows=300, seed=0):
    """Numbers, a gap, categories, a price that follows from them, and a label that follows from the price."""
    random = np.random.default_rng(seed)
    size, age = random.uniform(20, 120, rows).round(1), random.integers(0, 80, rows).astype(float)
    city = random.choice(["Oslo", "Zürich", "Paris, TX"], rows)
    price = (30 * size + 1500 * (city == "Zürich") + random.normal(0, 50, rows)).round(2)
    age[5::10] = np.nan
    label = np.where(price > 2600, "dear", "cheap")
    return pd.DataFrame({"size": size, "age": age, "city": city, "price": price, "label": label})


def flats_dataset(rows=300, seed=0, *, regression=False):
    table = flats(rows, seed)
    targets = table["price" if regression else "label"].to_numpy()
    return Dataset(table[["size", "age", "city"]], targets, regression=regression)


def stripes(rows=120, seed=0):
    """Noisy 8 x 8 images with a bright row (class 0) or a bright column (class 1)."""
    random = np.random.default_rng(seed)
    images, labels = random.integers(0, 60, (rows, 1, 8, 8), dtype=np.uint8), np.arange(rows) % 2
    images[labels == 0, :, 3, :] = images[labels == 1, :, :, 3] = 255
    return Dataset(images, labels)


def assert_same_run(first, second):
    assert first.history == second.history
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)


@contextmanager
def signalled(options, *numbers, after_epochs):
    """Sends this process the signals once training is that far. Gives how far it has got, step by step."""
    recipe_type, reached, pending = recipe_for(options), [], list(numbers)
    schedule = recipe_type.schedule

    def schedule_and_signal(recipe, progress):
        reached.append(progress * options.epochs)
        while pending and reached[-1] > after_epochs:
            signal.raise_signal(pending.pop(0))
        return schedule(recipe, progress)

    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    try:
        with patch.object(recipe_type, "schedule", schedule_and_signal):
            yield reached
    finally:
        signal.signal(signal.SIGINT, inherited)
