"""Long sums in the grouped product, which tensor cores would let drift."""

from unittest.mock import patch

import pytest
import torch

pytest.importorskip("triton")

from neuroforest.backends.triton import grouped
from tests.ops.routing.checks import check_grouped_linear
from tests.targets import target_fixture

kernels = target_fixture("triton", "interpreter")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_sums_of_several_chains(kernels, dtype):
    with patch.object(grouped, "LONGEST_CHAIN", 64):
        check_grouped_linear(kernels.device, [0, 64, 300], 130, 70, dtype)
