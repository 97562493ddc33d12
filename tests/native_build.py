"""Builds a native module that only the tests use, under build/, and imports it."""

import fcntl
import importlib.util
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pybind11

ROOT = Path(__file__).parent.parent


def build_module(source, name):
    # With sanitizer flags in CXXFLAGS, the build gets a folder of its own.
    kind = "sanitized" if "-fsanitize" in os.environ.get("CXXFLAGS", "") else "plain"
    folder = ROOT / "build" / f"{name}-{kind}-{sys.implementation.cache_tag}"
    folder.mkdir(parents=True, exist_ok=True)
    # The environment's own cmake and ninja, even when it is not activated.
    environment = {**os.environ, "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    environment.pop("LD_PRELOAD", None)
    environment.pop("PYTHONPATH", None)  # they start as Python scripts, which must not load the emulator in turn
    settings = [f"-DPython_EXECUTABLE={sys.executable}", f"-Dpybind11_DIR={pybind11.get_cmake_dir()}"]
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # A cache from another environment names tools that may be gone, but starting afresh compiles everything.
        cache = folder / "CMakeCache.txt"
        fresh = [] if cache.exists() and pybind11.get_cmake_dir() in cache.read_text() else ["--fresh"]
        for command in ([*fresh, "-G", "Ninja", "-S", source, "-B", folder, *settings], ["--build", folder]):
            done = subprocess.run(["cmake", *command], capture_output=True, text=True, env=environment)
            assert done.returncode == 0, done.stdout + done.stderr
    spec = importlib.util.spec_from_file_location(name, folder / (name + sysconfig.get_config_var("EXT_SUFFIX")))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
