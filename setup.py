"""Builds the native modules with CMake and ninja. Neither links libtorch, so torch is not needed here."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
OLDEST_ARCHITECTURE = 75
DEFAULT_ARCHITECTURES = {75: "7.5", 80: "8.0+PTX", 90: "9.0"}


def find_nvcc() -> str | None:
    """CMake's own search takes a broken toolchain for a missing one, and would hide it."""
    if os.environ.get("NEUROFOREST_BUILD_CUDA") == "0":
        return None
    home = os.environ.get("CUDA_HOME")
    places = [home and f"{home}/bin/nvcc", "nvcc", "/usr/local/cuda/bin/nvcc"]
    return next(filter(None, (shutil.which(place) for place in places if place)), None)


def output_of(*command: str) -> str:
    answer = subprocess.run(command, capture_output=True, text=True) if shutil.which(command[0]) else None
    return answer.stdout if answer and answer.returncode == 0 else ""


def suitable_architectures(nvcc: str) -> str:
    """The GPUs present, or a default list. One card that this nvcc does not know must not fail the install."""
    known = {int(number) for number in re.findall(r"compute_(\d+)", output_of(nvcc, "--list-gpu-arch"))}
    cards = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    present = {int(major + minor) for major, minor in re.findall(r"(\d+)\.(\d)", cards)}
    entries = {f"{card / 10}" for card in present & known if card >= OLDEST_ARCHITECTURE}
    if any(card >= OLDEST_ARCHITECTURE for card in present - known):
        entries.add("8.0+PTX")  # the driver compiles it for the card
    return " ".join(entries or [entry for card, entry in DEFAULT_ARCHITECTURES.items() if card in known or not known])


def cuda_architectures(nvcc: str) -> list[str]:
    """nvcc's names for the code to build: 8.0+PTX is sm_80 and compute_80."""
    wanted = os.environ.get("TORCH_CUDA_ARCH_LIST") or suitable_architectures(nvcc)
    names = set()
    for entry in wanted.replace(";", " ").replace(",", " ").split():
        match = re.fullmatch(r"(\d+)\.(\d)[af]?(\+PTX)?", entry)
        if not match:
            raise SystemExit(f"TORCH_CUDA_ARCH_LIST takes entries such as 8.0 or 9.0+PTX, not {entry!r}")
        number = match[1] + match[2]
        names.add("sm_90a" if number == "90" else f"sm_{number}")  # wgmma needs the "a"
        if match[3]:
            names.add(f"compute_{number}")
    return sorted(names)


class CMakeBuild(build_ext):
    def build_extensions(self) -> None:
        output = Path(self.get_ext_fullpath(self.extensions[0].name)).parent.resolve()
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": output,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        if NVCC:
            settings["CMAKE_CUDA_COMPILER"] = NVCC
            settings["CMAKE_CUDA_ARCHITECTURES"] = "OFF"  # older CMakes refuse 90a
            settings["NF_CUDA_CODE"] = ";".join(cuda_architectures(NVCC))
        # pip's build environment moves on every install, which would leave CMake's cache stale.
        configure = ["cmake", "--fresh", "-G", "Ninja", "-S", str(ROOT), "-B", self.build_temp]
        self.spawn(configure + [f"-D{name}={value}" for name, value in settings.items()])
        for stale in output.glob("_neuroforest_cuda.*") if not NVCC else ():
            stale.unlink()
        self.spawn(["cmake", "--build", self.build_temp])


NVCC = find_nvcc()
# The modules sit beside the package, so that a source checkout on sys.path still finds the installed ones.
MODULES = ["_neuroforest_cpu", "_neuroforest_cuda"] if NVCC else ["_neuroforest_cpu"]
setup(ext_modules=[Extension(name, sources=[]) for name in MODULES], cmdclass={"build_ext": CMakeBuild})
