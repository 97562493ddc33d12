"""Triton kernels: the fallback on a GPU that the CUDA build does not cover."""

import os
from importlib import import_module
from importlib.util import find_spec

import torch

from neuroforest.backends.interface import Backend

NOT_INSTALLED = "Triton is not installed"


def why_unavailable(device: torch.device) -> str | None:
    if not find_spec("triton"):
        return NOT_INSTALLED
    if device.type != "cuda":
        return None if os.environ.get("TRITON_INTERPRET") == "1" else "it needs CUDA tensors"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "Triton needs compute capability 8.0 or later"
    return None


def summary() -> str:
    if not find_spec("triton"):
        return f"none, {NOT_INSTALLED}"
    return f"compiled on first use by Triton {import_module('triton').__version__}"


def load() -> Backend:
    from neuroforest.backends.triton.backend import BACKEND

    return BACKEND
