"""The compiled CUDA module, and where its kernels run. Tests swap in an emulated module here."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

DEVICE_TYPE = "cuda"
native: Any = import_module("_neuroforest_cuda") if find_spec("_neuroforest_cuda") else None


def stream(tensor: Tensor) -> tuple[int, int]:
    """The tensor's device and torch's current stream on it: the last argument of every kernel."""
    index = tensor.get_device()
    return index, torch._C._cuda_getCurrentRawStream(index)
