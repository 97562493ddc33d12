"""Run under torchrun: trains every model into FOLDER/MODEL, and keeps each process's weights beside it."""

import sys
from pathlib import Path

import torch

from neuroforest.training.processes import launched_processes
from neuroforest.training.run import train
from tests.training.samples import QUICK, flats_dataset, quick

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with launched_processes("cpu") as processes:
        for model in QUICK:
            predictor, _ = train(flats_dataset(600), quick(model), processes=processes)
            torch.save(predictor.model.state_dict(), folder / f"{model}-{processes.rank}.pt")
            if processes.leads:
                predictor.save(folder / model)
