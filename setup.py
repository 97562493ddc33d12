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
# The oldest PTX that uses tensor cores. The driver compiles it for any later card, slowly, at first use.
PORTABLE_ARCHITECTURE = 80
DEFAULT_ARCHITECTURES = "7.5 8.0+PTX 8.6 9.0"
# The names that torch takes in TORCH_CUDA_ARCH_LIST. Those of older families are skipped like any unknown entry.
FAMILIES = {
    "Volta": "7.0+PTX",
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ampere+Tegra": "8.7",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 10.3 12.0 12.1+PTX",
    "Blackwell+Tegra": "11.0",
    "native": "",
}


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


def code_for(entry: str, known: set[int]) -> set[str]:
    """nvcc's names for one entry, such as sm_80 and compute_80 for 8.0+PTX, as far as they can be built."""
    match = re.fullmatch(r"(\d+)\.(\d)[af]?(\+PTX)?", entry)
    if not match:
        print(f"neuroforest: skipping {entry!r}, which is no CUDA architecture such as 8.6 or 9.0+PTX", file=sys.stderr)
        return set()
    number, has_ptx = int(match[1] + match[2]), bool(match[3])
    portable = {f"compute_{PORTABLE_ARCHITECTURE}"}
    if number < OLDEST_ARCHITECTURE:
        print(f"neuroforest: skipping CUDA architecture {entry}, which is too old for the kernels", file=sys.stderr)
        return {f"sm_{OLDEST_ARCHITECTURE}", *portable} if has_ptx else set()
    if number not in known:
        print(f"neuroforest: this nvcc does not know CUDA architecture {entry}, which gets PTX", file=sys.stderr)
        return portable
    binary = {"sm_90a" if number == 90 else f"sm_{number}"}  # wgmma needs the "a"
    return binary | {f"compute_{max(number, PORTABLE_ARCHITECTURE)}"} if has_ptx else binary


def runs_on(code: str, card: int) -> bool:
    """PTX runs on any later card, and machine code on later cards of its own major version."""
    kind, number = code.rstrip("a").split("_")
    return int(number) <= card and (kind == "compute" or int(number) // 10 == card // 10)


def cuda_architectures(nvcc: str) -> list[str]:
    """What TORCH_CUDA_ARCH_LIST names, and the GPUs present that it leaves out; with neither, a default list.

    Images preset that variable for other packages, so nothing in it stops the install.
    """
    known = {int(number) for number in re.findall(r"compute_(\d+)", output_of(nvcc, "--list-gpu-arch"))}

    def code_for_all(entries: str) -> set[str]:
        return {code for entry in entries.split() for code in code_for(entry, known)}

    wanted = re.split(r"[\s;,]+", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    listed = code_for_all(" ".join(FAMILIES.get(entry, entry) for entry in wanted))
    cards = re.findall(r"\d+\.\d", output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"))
    left_out = {card for card in cards if not any(runs_on(code, int(card.replace(".", ""))) for code in listed)}
    return sorted(listed | code_for_all(" ".join(left_out)) or code_for_all(DEFAULT_ARCHITECTURES))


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
if __name__ == "__main__":
    setup(ext_modules=[Extension(name, sources=[]) for name in MODULES], cmdclass={"build_ext": CMakeBuild})
