"""Run under torchrun: trains each of RUNS into FOLDER/NAME, and keeps each process's weights beside it."""

import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch

from neuroforest.training.fit import fit
from neuroforest.training.processes import launched_processes
from tests.training.samples import QUICK, flats_dataset, quick, signalled, stripes

RUNS = {model: (quick(model), flats_dataset) for model in QUICK}
RUNS["phases-and-batch-norm"] = (quick("grcan", update="sequential", batch_norm=True, epochs=2), stripes)


def stop_one_process_and_resume(folder, processes):
    options, dataset, checkpoint = quick(epochs=4), flats_dataset(), folder / "checkpoint"
    with signalled(options, *[] if processes.leads else [signal.SIGTERM], after_epochs=2.5) as reached:
        try:
            fit(dataset, options, processes=processes, checkpoint=checkpoint)
        except SystemExit as exit:
            stopped = {"status": exit.code, "epochs": round(reached[-1])}
        reached.clear()
        resumed = fit(dataset, options, processes=processes, checkpoint=checkpoint)
        stopped["resumed_from"] = round(reached[0])
    unbroken = fit(dataset, options, processes=processes)
    torch.save([stopped, resumed.model.state_dict(), unbroken.model.state_dict()], folder / f"stop-{processes.rank}.pt")


def gloo_threads():
    """The kernel lists a thread for a moment after it was joined."""
    for _ in range(100):
        found = 0
        for name in Path("/proc/self/task").glob("*/comm"):
            with suppress(OSError):
                found += "gloo" in name.read_text()
        if not found:
            break
        time.sleep(0.05)
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with launched_processes("cpu") as processes:
        for name, (options, make_dataset) in RUNS.items():
            predictor = fit(make_dataset(600), options, processes=processes)
            torch.save(predictor.model.state_dict(), folder / f"{name}-{processes.rank}.pt")
            if processes.leads:
                predictor.save(folder / name)
        stop_one_process_and_resume(folder, processes)
    torch.save(gloo_threads(), folder / f"threads-{processes.rank}.pt")
