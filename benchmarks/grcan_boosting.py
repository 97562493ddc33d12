"""Find where GrCAN's boosting helps: CAN, GrCAN, and a CAN with as many trees in all, as a Markdown table.

    python -m benchmarks.grcan_boosting FOLDER --results runs.jsonl

docs/grcan.md says what FOLDER holds. Each design's `rho` is chosen on an eighth of the training rows, and only that
one is scored on the test rows.
"""

import argparse
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks.grcan_paper import percent, print_row, read, run_once
from neuroforest.models import GrCAN
from neuroforest.training.data import Rows
from neuroforest.training.optimizers import scale_rates
from neuroforest.training.recipes.grcan import GrCANRecipe


class HeldOutResiduals(GrCANRecipe):
    """The base trains alone. The heads then learn its residuals on the rows held out by `calibration`."""

    def initialize(self, model: GrCAN, rows: Rows) -> None:
        self.heads, model.forest.heads = model.forest.heads, nn.ModuleList()

    def calibrate(self, model: GrCAN, rows: Rows) -> None:
        features = torch.cat([model.features(batch.x) for batch in rows.batches()])
        y = rows.y.to(rows.device)
        model.forest.heads = self.heads
        optimizer = self._optimizer(model, list(self.heads.parameters()))
        random = torch.Generator().manual_seed(0)
        orders = [torch.randperm(len(rows), generator=random) for _ in range(self.options.epochs)]
        batches = torch.cat(orders).split(self.options.batch_size)
        for step, index in enumerate(batches):
            scale_rates(optimizer, self.schedule((step + 0.5) / len(batches)))
            model.zero_grad()
            with torch.enable_grad():
                model.forest.loss(features[index], y[index]).backward()
            optimizer.step()


@dataclass(frozen=True)
class Design:
    settings: dict[str, Any]  # of the base, and so of the CAN with as many trees
    heads: int
    held_out: float = 0  # the share of the rows that the heads learn from, and the base does not


def designs(trees: int, small_depth: int) -> dict[str, Design]:
    """`trees` are the preset's. A small base has fewer leaves in a tree than the data has classes."""
    small = {"trees": 2, "depth": small_depth, "dense_layers": 0}
    return {
        "full": Design({"trees": trees}, heads=1),
        "full, held-out residuals": Design({"trees": trees}, heads=1, held_out=0.2),
        "small, logit leaves": Design(small | {"leaves": "logit"}, heads=4),
        "small, probability leaves": Design(small | {"leaves": "probability"}, heads=4),
    }


@dataclass(frozen=True)
class Study:
    settings: dict[str, Any]  # that shorten the default preset's run
    designs: dict[str, Design]
    runs: int


LIGHT_ENCODER = {"repeats": 1, "channels": 16, "reconstruction": 0, "flip": True, "shift": True}
STUDIES = {
    "letter": Study({"epochs": 20, "learning_rate": 0.02, "weight_decay": 0.05}, designs(20, 4), runs=5),
    "epileptic": Study({"epochs": 12, "learning_rate": 0.02, **LIGHT_ENCODER}, designs(50, 2), runs=3),
}
RHOS = (1, 4, 16)


def compare(train: Callable[..., dict[str, Any]], design: Design, runs: int) -> tuple[float, list[str]]:
    """The chosen `rho`, and the scores of CAN, GrCAN and the CAN with as many trees."""
    recipe = HeldOutResiduals if design.held_out else GrCANRecipe
    boosted = design.settings | {"boost_modules": design.heads, "calibration": design.held_out}
    wide = design.settings | {"boost_modules": 0, "trees": design.settings["trees"] * (1 + design.heads)}
    rho = min(RHOS, key=lambda rho: train(boosted | {"rho": rho}, recipe, "validation", 0)["log_loss"])
    ours = [train(boosted | {"rho": rho}, recipe, "test", seed) for seed in range(runs)]
    rivals = [train(wide, GrCANRecipe, "test", seed) for seed in range(runs)]
    return rho, [scores(ours, "unboosted_"), scores(ours), scores(rivals, "unboosted_")]


def scores(runs: list[dict[str, Any]], prefix: str = "") -> str:
    return f"{percent(runs, prefix + 'accuracy')} ({statistics.mean(run[prefix + 'log_loss'] for run in runs):.3f})"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--results", type=Path, help="a JSON-lines file that keeps finished runs for the next call")
    parser.add_argument("--tiny", action="store_true", help="one run of one epoch")
    args = parser.parse_args(argv)
    try:
        datasets = {name: read(args.folder, name) for name in args.data}
    except (OSError, ValueError) as error:
        parser.error(str(error))

    def train(name: str, settings: dict[str, Any], recipe: type[GrCANRecipe], rows: str, seed: int) -> dict[str, Any]:
        settings = STUDIES[name].settings | settings | ({"epochs": 1} if args.tiny else {})
        job = {"data": name, "model": recipe.__name__, "rows": rows, "settings": settings, "seed": seed}
        return run_once(datasets[name], job, recipe, args.results)

    print("Percent right on test rows: mean ± standard deviation over runs (mean log-loss).\n")
    heading = ("data", "base", "rho", "CAN", "GrCAN", "CAN with as many trees")
    print_row(*heading)
    print_row(*["---"] * len(heading))
    for name in args.data:
        for label, design in STUDIES[name].designs.items():
            rho, cells = compare(partial(train, name), design, 1 if args.tiny else STUDIES[name].runs)
            print_row(name, label, rho, *cells)


if __name__ == "__main__":
    main()
