"""The compiled CUDA module, and where its kernels run. Tests swap in an emulated module here."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from torch import Tensor

from neuroforest._torch import current_raw_stream

DEVICE_TYPE = "cuda"
LOAD_ERROR: str | None = None
native: Any = None
if find_spec("_neuroforest_cuda"):
    try:
        native = import_module("_neuroforest_cuda")
    except ImportError as error:
        LOAD_ERROR = f"its native module did not load ({error})"


def stream(tensor: Tensor) -> tuple[int, int]:
    """The tensor's device and torch's current stream on it: the last argument of every kernel."""
    index = tensor.get_device()
    return index, current_raw_stream(index)
