"""Which CUDA architectures the build takes, given a list, an nvcc and the cards present."""

import runpy
from pathlib import Path

import pytest

CUDA_12_4 = (50, 52, 60, 61, 70, 75, 80, 86, 87, 89, 90)
CUDA_13 = (75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121)
DEFAULT = "sm_75 sm_80 compute_80 sm_86 sm_90a"


@pytest.fixture
def architectures(tmp_path, monkeypatch):
    choose = runpy.run_path(str(Path(__file__).parents[1] / "setup.py"))["cuda_architectures"]

    def tool(name, lines):
        (tmp_path / name).write_text("#!/bin/sh\n" + "".join(f"echo {line}\n" for line in lines))
        (tmp_path / name).chmod(0o755)

    def chosen(wanted="", cards=(), known=CUDA_13):
        tool("nvcc", [f"compute_{number}" for number in known])
        tool("nvidia-smi", cards)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", wanted)
        return set(choose("nvcc"))

    return chosen


@pytest.mark.parametrize(
    "wanted, cards, expected",
    [
        ("", [], DEFAULT),
        ("", ["9.0", "9.0"], "sm_90a"),
        ("", ["8.0", "8.9", "6.1"], "sm_80 sm_89"),
        ("", ["12.0"], "sm_120"),
        ("native", ["10.3"], "sm_103"),
        ("8.6;9.0a+PTX, 12.0f", [], "sm_86 sm_90a compute_90 sm_120"),
        ("5.2 6.0 7.0 7.5", [], "sm_75"),
        ("5.2 6.0 7.0 7.5", ["9.0"], "sm_75 sm_90a"),
        ("8.0", ["8.6"], "sm_80"),
        ("8.6", ["8.0"], "sm_80 sm_86"),
        ("9.0", ["10.0"], "sm_90a sm_100"),
        ("8.0+PTX", ["9.0"], "sm_80 compute_80"),
        ("6.1 7.0+PTX", [], "sm_75 compute_80"),
        ("7.5+PTX", [], "sm_75 compute_80"),
        ("Ampere", [], "sm_80 sm_86 compute_86"),
        ("Pascal;Ampere+Tegra;Hopper", [], "sm_87 sm_90a compute_90"),
        ("Blackwell", [], "sm_100 sm_103 sm_120 sm_121 compute_121"),
        ("6.0 All", [], DEFAULT),
        ("6.0 All", ["8.9"], "sm_89"),
    ],
)
def test_the_list_and_the_cards_present_are_covered(architectures, wanted, cards, expected):
    assert architectures(wanted, cards) == set(expected.split())


@pytest.mark.parametrize(
    "wanted, cards, expected",
    [
        ("", [], "sm_75 sm_80 compute_80 sm_86 sm_90a"),
        ("", ["12.0"], "compute_80"),
        ("7.0 9.0 Blackwell", [], "sm_90a compute_80"),
    ],
)
def test_cards_newer_than_nvcc_get_ptx(architectures, wanted, cards, expected):
    assert architectures(wanted, cards, CUDA_12_4) == set(expected.split())


def test_whatever_is_not_built_as_asked_is_named(architectures, capsys):
    architectures("5.2 8.6 Rubin 14.0")
    old, unknown, new = capsys.readouterr().err.splitlines()
    assert "5.2" in old and "Rubin" in unknown and "14.0" in new
