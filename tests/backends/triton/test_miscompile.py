"""ptxas 12.8 miscompiles some kernels for Hopper. Triton 3.6 and 3.7 use it, so run this under one of them too."""

from functools import partial
from unittest.mock import patch

import pytest
import torch

pytest.importorskip("triton")

from triton.backends.nvidia.compiler import get_ptxas

from neuroforest.backends.triton import launch
from tests.backends.triton.calls import infer
from tests.backends.triton.compiler import kernels_of
from tests.backends.triton.machine_code import disassemble, miscompiled_products
from tests.ops.forest.cases import Case

pytestmark = pytest.mark.compiles

KNOWN_SHAPES = [
    Case(features=features, outputs=outputs, bias=bias, depth=6, dtype=torch.bfloat16)
    for features, outputs, bias in [(47, 17, False), (101, 3, True), (61, 1, True)]
]


def infer_as_anyone_else(case):
    """The same kernel, launched as a user or Inductor launches theirs."""
    with patch.object(launch, "clean_assembly", dict):
        infer(case)


def test_the_known_shapes_are_clean_and_other_kernels_keep_their_ptxas():
    first, *_, last = KNOWN_SHAPES
    calls = [partial(infer, case) for case in KNOWN_SHAPES]
    calls = [partial(infer_as_anyone_else, first), *calls, partial(infer_as_anyone_else, last)]
    (before,), *ours, (after,) = kernels_of(calls, 90)
    for case, (kernel,) in zip(KNOWN_SHAPES, ours):
        listing = disassemble(kernel.cubin)
        assert "HGMMA" in listing
        assert not miscompiled_products(listing), case
    assert before.ptxas == after.ptxas
    if before.ptxas == get_ptxas(90).path and get_ptxas(90).version == "12.8":
        # So the shapes still show the fault, and the caches held a bad kernel when ours was compiled.
        assert all(miscompiled_products(disassemble(kernel.cubin)) for kernel in (before, after))


def test_a_ptxas_that_the_user_chose_is_used(tmp_path):
    chosen = tmp_path / "ptxas"
    chosen.symlink_to(get_ptxas(90).path)
    choice = {"TRITON_PTXAS_PATH" if get_ptxas(90) == get_ptxas(80) else "TRITON_PTXAS_BLACKWELL_PATH": str(chosen)}
    ((kernel,),) = kernels_of([partial(infer, Case("leaf_reach", depth=1))], 90, **choice)
    assert kernel.ptxas == str(chosen)


@pytest.mark.parametrize(
    "start, faulty",
    [
        (["UMOV UR6, 0x400", "UMOV UR7, URZ"], False),
        ([], True),
        (["UMOV UR7, URZ"], True),
        (["ULDC.64 UR6, c[0x0][0x218]"], True),
    ],
    ids=["sound", "unwritten", "no address", "left over"],
)
def test_the_detector(start, faulty):
    program = [
        *start,
        "UIADD3 UR6, UP0, UR6, 0x20, URZ",
        "UIADD3.X UR7, UR7, -0x3ffffff0, URZ, UP0, !UPT",
        "UIADD3.64 UR10, UR6, 0x20, URZ",
        "HGMMA.64x16x16.F32.BF16 R56, R28, gdesc[UR8].tnspB, R56",
    ]
    assert bool(miscompiled_products("\n".join(f"/*0000*/ {line} ;" for line in program))) == faulty
