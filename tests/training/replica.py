"""Run under torchrun: trains each of RUNS into FOLDER/NAME, and keeps each process's weights beside it."""

import sys
from pathlib import Path

import torch

from neuroforest.training.fit import fit
from neuroforest.training.processes import launched_processes
from tests.training.samples import QUICK, flats_dataset, quick, stripes

RUNS = {model: (quick(model), flats_dataset) for model in QUICK}
RUNS["phases-and-batch-norm"] = (quick("grcan", update="sequential", batch_norm=True, epochs=2), stripes)

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with launched_processes("cpu") as processes:
        for name, (options, make_dataset) in RUNS.items():
            predictor = fit(make_dataset(600), options, processes=processes)
            torch.save(predictor.model.state_dict(), folder / f"{name}-{processes.rank}.pt")
            if processes.leads:
                predictor.save(folder / name)
