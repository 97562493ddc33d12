"""Wide bf16 forests, which go through torch's products."""

from unittest.mock import patch

import pytest
import torch

from neuroforest import use_backend
from neuroforest.backends import blocks
from neuroforest.backends.cpu import forest_bfloat16
from tests.ops.forest.cases import Case

WIDE = Case(rows=150, features=300, trees=3, depth=7, outputs=212, dtype=torch.bfloat16)


@pytest.fixture(autouse=True)
def taken():
    with (
        use_backend("cpu"),
        patch.object(torch.cpu, "_is_avx512_bf16_supported", return_value=True),
        patch.object(forest_bfloat16, "WALKED_AT_ONCE", 1),
        patch.object(forest_bfloat16, "staged_tier", wraps=forest_bfloat16.staged_tier) as made,
    ):
        yield
    assert made.called


@pytest.mark.parametrize("block_rows", [70, 150])
@pytest.mark.parametrize("wanted", [None, ["x"], ["bias"], ["leaves"]])
def test_values_and_gradients(block_rows, wanted):
    with patch.multiple(blocks, BLOCK_ELEMENTS=block_rows * 3 * 128, WORTHWHILE_ROWS=1):
        WIDE.check("cpu", wanted=wanted)


def test_autocast_gives_fp32():
    inputs = {name: tensor if tensor is None else tensor.float() for name, tensor in WIDE.inputs().items()}
    with torch.autocast("cpu", torch.bfloat16):
        found = WIDE.results(inputs)
    assert {tensor.dtype for tensor in found.values()} == {torch.float32}
    WIDE.assert_near(found, WIDE.exact(inputs))
