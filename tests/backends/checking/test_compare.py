"""A few wrong elements are seen, however small a part of the norm they are."""

import math

import pytest
import torch

from neuroforest import use_backend
from neuroforest.backends.checking.compare import errors
from tests.ops.forest.cases import TOLERANCE, Case


@pytest.mark.parametrize("depth", [4, 6, 8])
def test_eight_zeroed_weight_gradients_fail_though_the_norm_passes(depth):
    case = Case(rows=200, features=64, trees=4096 >> depth, depth=depth, dtype=torch.bfloat16)
    inputs = case.inputs()
    with use_backend("cpu"):
        found, exact = case.results(inputs), case.exact(inputs)
    case.assert_near(found, exact)
    found["weight"].view(-1)[-8:] = 0
    assert errors(found["weight"], exact["weight"]).overall < TOLERANCE[case.dtype]
    with pytest.raises(AssertionError, match="weight"):
        case.assert_near(found, exact)


@pytest.mark.parametrize("found", [torch.tensor([1, math.nan]), torch.tensor([1, math.inf]), torch.ones(1)])
def test_nan_infinity_and_a_wrong_shape_are_infinitely_far(found):
    assert errors(found, torch.ones(2)) == (math.inf, math.inf)
