"""Bad arguments are named before any kernel runs."""

from unittest.mock import patch

import pytest
import torch

from neuroforest import ops
from neuroforest.ops.dispatch import Op
from tests.ops.forest.cases import Case


@pytest.fixture(autouse=True)
def no_kernel_runs():
    with patch.object(Op, "__call__", side_effect=AssertionError("the op ran")):
        yield


@pytest.mark.parametrize(
    "op, name, value, error, message",
    [
        ("forest", "x", [1.0], TypeError, "x must be a Tensor, got list"),
        ("forest", "x", torch.ones(9, 5, dtype=torch.int64), TypeError, "x must be float32.*got torch.int64"),
        ("forest", "x", torch.ones(9, 5).to_sparse(), TypeError, "x must be a dense tensor"),
        ("forest", "x", torch.tensor(1.0), ValueError, "x must have shape"),
        ("forest", "x", torch.ones(9, 6), ValueError, r"weight must have shape .*features of x.*\[3, 7, 6\]"),
        ("forest", "weight", None, TypeError, "weight must be a Tensor"),
        ("forest", "weight", torch.ones(3, 8, 5), ValueError, r"weight must have shape .*\[3, 7, 5\], got \[3, 8, 5\]"),
        ("forest", "weight", torch.ones(3, 7, 5).double(), TypeError, "weight must have the dtype of x, torch.float32"),
        ("forest", "bias", torch.ones(7), ValueError, r"bias must have shape .*\[3, 7\], got \[7\]"),
        ("forest", "bias", torch.ones(3, 7, device="meta"), ValueError, "bias must be on the device of x, cpu"),
        ("forest", "leaves", torch.ones(3, 8), ValueError, "leaves must have shape"),
        ("forest", "leaves", torch.ones(3, 6, 2), ValueError, r"leaves must have 2\*\*depth rows.*got 6"),
        ("forest", "leaves", torch.ones(3, 1, 2), ValueError, "depth 1 to 16"),
        ("forest", "leaves", torch.ones(1).expand(3, 2**40, 2), ValueError, "depth 1 to 16"),
        ("forest", "leaves", torch.ones(3, 8, 0), ValueError, "leaves must have at least one"),
        ("forest", "tree_weights", torch.ones(9, 4), ValueError, r"tree_weights must have shape \[9, 3\]"),
        ("forest", "tree_weights", torch.ones(2, 3), ValueError, r"tree_weights must have shape \[9, 3\]"),
        ("forest", "gate", "relu", ValueError, "gate must be one of sigmoid, .*got 'relu'"),
        ("forest_from_logits", "logits", torch.ones(9, 3, 8), ValueError, r"logits must have shape .*\[9, 3, 7\]"),
        ("forest_from_logits", "logits", torch.ones(7), ValueError, "logits must have shape"),
        ("forest_from_logits", "leaves", torch.ones(1, 3, 8, 2), ValueError, "leaves must have shape"),
        ("oblivious_forest", "logits", torch.ones(9, 3, 7), ValueError, r"logits must have shape .*depth.*\[9, 3, 3\]"),
        ("leaf_reach", "logits", torch.ones(9, 3, 8), ValueError, r"logits must have shape .*got \[9, 3, 8\]"),
        ("leaf_reach", "logits", torch.ones(1).expand(9, 3, 2**40 - 1), ValueError, "depth 1 to 16"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isidentifier() else "",
)
def test_the_error_names_the_argument(op, name, value, error, message):
    with pytest.raises(error, match=message):
        getattr(ops, op)(**{**Case(op).inputs(), name: value})
