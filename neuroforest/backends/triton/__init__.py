"""Triton kernels: the fallback on a GPU that the CUDA build does not cover."""

import ctypes
import os
import shutil
import sysconfig
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch

from neuroforest.backends.interface import Backend

NOT_INSTALLED = "Triton is not installed"
OLDEST_TRITON = (3, 6)


def _why_no_launcher() -> str | None:
    """Triton builds its launcher from C at run time. This looks for the tools where it does."""
    from triton import knobs

    if knobs.build.impl or os.name == "nt":  # Triton for Windows brings its own
        return None
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        return "Triton needs a C compiler: install gcc or clang, or name one in CC"
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    headers = sysconfig.get_paths(scheme)["include"]
    searched = [headers, *(path for name in ("CPATH", "C_INCLUDE_PATH") for path in os.getenv(name, "").split(":"))]
    if not any(Path(folder, "Python.h").exists() for folder in searched):
        return f"Triton needs Python's headers, and {headers} has no Python.h"
    return None


def _driver_major_version() -> int:
    version = ctypes.c_int()
    ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


def _why_not_on(major: int, minor: int) -> str | None:
    if major < 8:
        return "Triton needs compute capability 8.0 or later"
    version = import_module("triton").__version__
    if tuple(map(int, version.split(".")[:2])) < OLDEST_TRITON:
        return f"it needs Triton {'.'.join(map(str, OLDEST_TRITON))} or later, and this is {version}"
    from neuroforest.backends.triton.assembler import why_cannot_assemble

    return _why_no_launcher() or why_cannot_assemble(10 * major + minor, _driver_major_version())


def why_unavailable(device: torch.device) -> str | None:
    if not find_spec("triton"):
        return NOT_INSTALLED
    if device.type != "cuda":
        return None if os.environ.get("TRITON_INTERPRET") == "1" else "it needs CUDA tensors"
    if torch.version.hip:
        return "its kernels are for NVIDIA GPUs, and this torch is built for ROCm"
    return _why_not_on(*torch.cuda.get_device_capability(device))


def summary() -> str:
    if not find_spec("triton"):
        return f"none, {NOT_INSTALLED}"
    return f"compiled on first use by Triton {import_module('triton').__version__}"


def load() -> Backend:
    from neuroforest.backends.triton.backend import BACKEND

    return BACKEND
