"""The `neuroforest` command."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import neuroforest
from neuroforest.reports.console import discard_further_output, tell
from neuroforest.training.interrupts import unwinding_on_sigterm

COMMANDS = {
    "train": "train a model on a table or an image set",
    "predict": "write a saved model's predictions as CSV or Parquet",
    "info": "show versions, and which back end is in use and why",
    "check": "compare every kernel with the reference, and time it",
}
TRAIN_EXTRA = (
    "chardet", "matplotlib", "narwhals", "pandas", "PIL", "pyarrow", "python_calamine", "safetensors", "scipy",
    "sklearn", "tqdm",
)  # fmt: skip


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="neuroforest", description=neuroforest.__doc__)
    parser.add_argument("--version", action="version", version=neuroforest.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    command = parser.parse_args(argv[:1]).command

    try:
        run = _load(command)
        with unwinding_on_sigterm() if command in ("train", "predict") else nullcontext():
            run(argv[1:])
    except ModuleNotFoundError as error:
        if (error.name or "").split(".")[0] not in TRAIN_EXTRA:
            raise
        return _fail(f"`{command}` needs {error.name}. In neuroforest's source folder, run: pip install '.[train]'")
    except BrokenPipeError:  # the reader, such as head, has all it wants
        discard_further_output()
        return 0
    except KeyboardInterrupt as interrupt:
        return _fail(str(interrupt) or "interrupted", status=130)
    except (ValueError, OSError, RuntimeError, MemoryError) as error:  # torch runs out of memory in RuntimeErrors
        if os.environ.get("NEUROFOREST_TRACEBACK"):
            raise
        return _fail(str(error) or "out of memory")
    return 0


def _load(command: str) -> Callable[[list[str]], None]:
    """Imports only the command that runs, so that the others' needs, such as the train extra, may be missing."""
    if command == "train":
        from neuroforest.cli.train import run
    elif command == "predict":
        from neuroforest.cli.predict import run
    elif command == "info":
        from neuroforest.cli.info import run
    elif command == "check":
        from neuroforest.cli.check import run
    else:
        raise NotImplementedError(command)
    return run


def _fail(message: str, status: int = 1) -> int:
    tell(message)
    return status
