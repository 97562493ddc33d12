"""A gate that some part of the project does not know fails loudly, and never runs as another."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from traceback import format_exception

import pytest
import torch

from neuroforest import ops
from neuroforest.backends import gates
from neuroforest.backends.reference import gates as reference

CHANGED_RECORDS = {
    "added": (*gates.RECORDS, gates.RECORDS[0]._replace(name="new")),
    "removed": gates.RECORDS[:-1],
    "made hard": (gates.RECORDS[0]._replace(hard=True), *gates.RECORDS[1:]),
}


def test_the_numbers_that_exported_programs_hold():
    assert gates.GATES[:6] == ("sigmoid", "smoothstep", "entmoid15", "hard", "hard_softsign", "sparsemoid")


@pytest.mark.parametrize("number", [-1, len(gates.GATES)])
def test_a_number_with_no_gate_is_an_error(target, monkeypatch, number):
    monkeypatch.setattr(ops.forests, "gate_number", lambda name: number)
    monkeypatch.setenv("NEUROFOREST_CHECK", "0")  # or the reference would answer for the GPU back ends
    with pytest.raises(Exception) as raised:  # Triton wraps it once for each function on the way
        ops.leaf_reach(torch.ones(1, 1, 1, device=target.device))
    assert re.search(
        f"no gate has the number {number}|no branch for this gate", "".join(format_exception(raised.value))
    )


@pytest.mark.parametrize("change", CHANGED_RECORDS)
def test_the_reference_refuses_other_records(monkeypatch, change):
    monkeypatch.setattr(gates, "RECORDS", CHANGED_RECORDS[change])
    with pytest.raises(ImportError, match="differ on"):
        runpy.run_path(reference.__file__)


def test_the_native_kernels_refuse_other_records():
    """In a new process, since they compare only until they have once agreed."""
    program = f"""
import torch, neuroforest
from neuroforest.backends import gates
from neuroforest.backends.gates import Gate
for gates.RECORDS in {[*CHANGED_RECORDS.values(), gates.RECORDS[::-1], gates.RECORDS]}:
    try:
        with neuroforest.use_backend("cpu"):
            print(neuroforest.ops.leaf_reach(torch.zeros(1, 1, 1)).tolist())
    except RuntimeError as error:
        print(error)
"""
    *errors, result = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert ["were built with the gates" in error for error in errors] == [True] * 4
    assert result == "[[[0.5, 0.5]]]"


@pytest.mark.parametrize("name", gates.GATES)
def test_the_manual_names_every_gate(name):
    assert f'"{name}"' in ops.forest.__doc__
    assert f"\n| `{name}` |" in (Path(__file__).parents[2] / "docs" / "ops.md").read_text(encoding="utf-8")
