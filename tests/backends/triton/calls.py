"""Calls of the ops that are made only for the kernels that they launch."""

import os
from unittest.mock import patch

import torch

from neuroforest import ops
from neuroforest.backends.checking import first_use, samples, trial
from tests.ops.axis.cases import op_of, random_case, step


def _backward(out):
    out.backward(torch.zeros_like(out))


def _zeros(*shape, dtype):
    return torch.zeros(shape, dtype=dtype, requires_grad=True)


def train(case):
    case.results(case.inputs())


def infer(case):
    case(case.inputs())


def axis_step(rows, trees, width, is_hard, dtype):
    forest, (x, threshold, sharpness, leaves) = random_case(rows=rows, trees=trees, splits=4 * trees, width=width)
    step(op_of(forest), [x, threshold, None if is_hard else sharpness, leaves], dtype)


def grouped_linear(rows, groups, inputs, outputs, dtype):
    """With the sort and the gathers around it."""
    part = ops.partition(torch.zeros(rows, dtype=torch.int64), groups)
    weight, bias = _zeros(groups, outputs, inputs, dtype=dtype), _zeros(groups, outputs, dtype=dtype)
    _backward(ops.grouped_linear(ops.sub_batch(_zeros(rows, inputs, dtype=dtype), part), weight, bias, part))


def allocate_batch(batch, slots, links, dtype):
    _backward(ops.allocate_batch(_zeros(batch, slots, 32, dtype=dtype), torch.zeros(batch, links, dtype=torch.int64)))


def after_its_check(call):
    """The check at first use, made as small as it can be and always passed, and then the call."""
    with (
        patch.dict(os.environ, {first_use.SWITCH: "1"}),
        patch.multiple(first_use, _trusted={}, _outcomes={}),
        patch.object(samples, "MOST_LEAVES", 1),
        patch.object(trial, "errors", lambda *arguments: [0]),
    ):
        call()
