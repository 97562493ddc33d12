"""Where the Triton kernels could not run, or would be wrong, the back end says so and is not chosen."""

import sys
from types import SimpleNamespace

import pytest
import torch

triton = pytest.importorskip("triton")

from neuroforest.backends import triton as backend  # noqa: E402
from neuroforest.backends.triton import assembler  # noqa: E402


@pytest.fixture
def reason(monkeypatch, tmp_path):
    """Of an H100 with a new driver, a compiler and headers, until the test takes something away."""
    (tmp_path / "Python.h").touch()
    monkeypatch.setattr(backend.sysconfig, "get_paths", lambda scheme: {"include": str(tmp_path)})
    monkeypatch.setenv("CC", sys.executable)
    monkeypatch.delenv("CPATH", raising=False)
    monkeypatch.delenv("C_INCLUDE_PATH", raising=False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(backend, "_driver_major_version", lambda: 99)
    assert backend.why_unavailable(torch.device("cuda")) is None
    return lambda: backend.why_unavailable(torch.device("cuda"))


def test_rocm(reason, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert "ROCm" in reason()


def test_an_old_card(reason, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    assert "capability 8.0" in reason()


def test_an_old_triton(reason, monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.5.1")
    assert "Triton 3.6 or later" in reason()


def test_no_c_compiler(reason, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", str(tmp_path / "missing"))
    assert "C compiler" in reason()
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "C compiler" in reason()
    (tmp_path / "clang").touch(0o755)
    assert reason() is None


def test_no_python_headers(reason, monkeypatch, tmp_path):
    monkeypatch.setattr(backend.sysconfig, "get_paths", lambda scheme: {"include": str(tmp_path / "missing")})
    assert "Python.h" in reason()
    monkeypatch.setenv("CPATH", str(tmp_path))
    assert reason() is None


@pytest.mark.parametrize(
    "blackwell, driver, on_hopper",
    [("12.9", 12, None), ("13.1", 13, None), ("13.1", 12, "driver newer than CUDA 12"), ("12.8", 13, "miscompiles")],
)
def test_hopper_needs_a_clean_ptxas_whose_code_the_driver_loads(monkeypatch, blackwell, driver, on_hopper):
    def get_ptxas(architecture):
        return SimpleNamespace(path=assembler.BUNDLED_PTXAS, version=blackwell if architecture >= 100 else "12.8")

    monkeypatch.setattr(assembler, "get_ptxas", get_ptxas)
    found = assembler.why_cannot_assemble(90, driver)
    assert on_hopper in found if on_hopper else found is None
    assert assembler.why_cannot_assemble(80, driver) is None
