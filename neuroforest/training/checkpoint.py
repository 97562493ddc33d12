"""The state of an unfinished run, in one safetensors file."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from neuroforest.training.atomic_writes import write_atomically
from neuroforest.training.interrupts import Interrupts, stop
from neuroforest.training.trainer import Progress, Trainer

SECONDS_BETWEEN_WRITES = 20  # at least. torchrun kills a process 30 seconds after it has asked it to stop
TRAINING_PER_WRITING = 10  # at least, so that a large model is written more rarely


@contextmanager
def checkpointed(
    path: Path, trainer: Trainer, identity: dict[str, Any], *, announce: bool
) -> Iterator[Callable[[], None]]:
    """Go on from `path` if it exists, and give the function that keeps it up to date, to call after each epoch.

    That writes after the first and the last epoch, when enough time has passed, and on Ctrl-C or SIGTERM. Only whole
    epochs can be saved, so a signal waits for the current one if there are earlier ones to lose. They are short then.
    """
    restore_checkpoint(path, trainer, identity)
    processes = trainer.processes
    saved_epochs, next_write = trainer.epochs_done, time.monotonic()

    def after_epoch() -> None:
        nonlocal saved_epochs, next_write
        signal, is_due = processes.greatest(interrupts.held, time.monotonic() >= next_write)
        if not (signal or is_due or trainer.done):
            return
        start = time.monotonic()
        if processes.leads:
            save_checkpoint(path, trainer, identity)
        processes.wait_for_all()  # torchrun ends every process once one has stopped
        end = time.monotonic()
        next_write = end + max(SECONDS_BETWEEN_WRITES, TRAINING_PER_WRITING * (end - start))
        saved_epochs = trainer.epochs_done
        if signal := signal or interrupts.held:
            stop(signal)

    with Interrupts(lambda: trainer.epochs_done > saved_epochs, announce=announce) as interrupts:
        yield after_epoch


def save_checkpoint(path: Path, trainer: Trainer, identity: dict[str, Any]) -> None:
    """`identity` says which run this is; `restore_checkpoint` refuses any other."""
    sections = {"model": trainer.model.state_dict(), "best": trainer.progress.best_state}
    sections["outputs"] = trainer.progress.best_outputs
    for phase, optimizer in enumerate(trainer.optimizers):
        for parameter, state in optimizer.state_dict()["state"].items():
            sections[f"optimizer.{phase}.{parameter}"] = state
    tensors = {
        f"{section}/{name}": tensor.contiguous()
        for section, state in sections.items()
        for name, tensor in state.items()
    }
    metadata = {"identity": json.dumps(identity), "history": json.dumps(trainer.progress.history)}
    write_atomically({path: safetensors.torch.save(tensors, metadata)})


def restore_checkpoint(path: Path, trainer: Trainer, identity: dict[str, Any]) -> None:
    """Go on from `path`, if it exists. Only the leader reads it, so machines need share no disk."""
    processes = trainer.processes
    saved = processes.leaders(_read(path, identity) if processes.leads and path.exists() else None)
    if saved is None:
        return
    sections, history = saved
    trainer.model.load_state_dict(sections["model"])
    trainer.progress = Progress(history, sections["best"], sections["outputs"])
    for phase, optimizer in enumerate(trainer.optimizers):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        state = {index: sections[f"optimizer.{phase}.{index}"] for index in range(len(parameters))}
        optimizer.load_state_dict({**optimizer.state_dict(), "state": {k: v for k, v in state.items() if v}})
        for parameter, entries in optimizer.state.items():
            for name, tensor in entries.items():
                if tensor.shape == parameter.shape:  # fused optimisers need the parameter's memory layout
                    entries[name] = parameter.detach().clone().copy_(tensor)


def _read(path: Path, identity: dict[str, Any]) -> tuple[dict[str, dict[str, Tensor]], list[dict[str, float]]]:
    sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
    try:
        with safetensors.safe_open(path, "pt") as file:
            saved, history = (json.loads(file.metadata()[key]) for key in ("identity", "history"))
            for key in file.keys():  # noqa: SIM118 (not a dict)
                section, name = key.split("/", 1)
                sections[section][name] = file.get_tensor(key).clone()
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged or not a checkpoint ({error}); start again") from None
    for name, value in json.loads(json.dumps(identity)).items():
        if saved.get(name) != value:
            change = "other data" if name == "data" else f"{name} {saved.get(name)}, not {value}"
            raise ValueError(f"cannot resume: the run in {path.parent} was started with {change}")
    return sections, history
