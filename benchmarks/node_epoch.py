"""An epoch of NODE under pytorch-tabular's own trainer, with and without accelerate: python -m benchmarks.node_epoch

The model and the optimiser are its defaults: 2,048 trees of depth 6, batches of 64 rows, and Adam. The epoch's CPU time
runs from the trainer's start to its end, validation included. `fit` also prepares the table and initialises the model.
"""

import argparse
import logging
import os
import tempfile
import time
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

import neuroforest

FEATURES = 108


class Run(NamedTuple):
    trainer: Any
    losses: list[float]  # of each step
    epoch_seconds: float
    fit_seconds: float


def made_up_table(rows: int) -> pd.DataFrame:
    x = np.random.default_rng(0).normal(size=(rows, FEATURES))
    return pd.DataFrame(x).add_prefix("x").assign(y=(x[:, :8].sum(1) + x[:, 8] * x[:, 9] > 0).astype(int))


def run(table: pd.DataFrame, accelerated: bool, **model_options: Any) -> Run:
    """It writes to the working directory."""
    from pytorch_lightning.callbacks import LambdaCallback
    from pytorch_tabular import TabularModel
    from pytorch_tabular.config import DataConfig, OptimizerConfig, TrainerConfig
    from pytorch_tabular.models import NodeConfig

    trainer = TabularModel(
        data_config=DataConfig(target=["y"], continuous_cols=list(table.columns[:-1])),
        model_config=NodeConfig(task="classification", **model_options),
        optimizer_config=OptimizerConfig(),
        trainer_config=TrainerConfig(
            max_epochs=1,
            data_aware_init_batch_size=256,  # at the default of 2,000, the peer's forward holds tensors of 6 GB
            accelerator="cpu",
            progress_bar="none",
            trainer_kwargs={"enable_model_summary": False},
        ),
        verbose=False,
    )
    losses, times = [], []
    watcher = LambdaCallback(
        on_fit_start=lambda *_: times.append(time.process_time()),
        on_fit_end=lambda *_: times.append(time.process_time()),
        on_train_batch_end=lambda _, model, outputs, *rest: losses.append(outputs["loss"].item()),
    )
    start = time.process_time()
    (neuroforest.accelerate(trainer) if accelerated else trainer).fit(table, callbacks=[watcher])
    return Run(trainer, losses, times[1] - times[0], time.process_time() - start)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1600, help="a fifth of them validate")
    parser.add_argument("--tiny", action="store_true", help="shrink every size, to see that it runs")
    options = parser.parse_args(arguments)
    table, sizes = made_up_table(160 if options.tiny else options.rows), {"num_trees": 4} if options.tiny else {}
    home = os.getcwd()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        os.chdir(folder)
        try:
            run(table[:160], accelerated=False, num_trees=1)  # so that neither pays for the imports
            before, after = (run(table, accelerated, **sizes) for accelerated in (False, True))
        finally:
            os.chdir(home)
            logging.disable(logging.NOTSET)
    print(f"{len(before.losses)} steps on {torch.get_num_threads()} threads")
    for name, theirs, ours in zip(("epoch", "fit"), before[2:], after[2:]):
        print(f"{name}: {theirs:.3g} s -> {ours:.3g} s, {theirs / ours:.1f}x")
    gap = np.abs(np.subtract(before.losses, after.losses)).max()
    print(f"losses: {before.losses[0]:.4f} to {before.losses[-1]:.4f}, and the two runs differ by at most {gap:.1e}")


if __name__ == "__main__":
    main()
