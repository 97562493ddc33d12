"""Calls of the ops that are made only for the kernels that they launch."""

import torch

from neuroforest import ops


def _backward(out):
    out.backward(torch.zeros_like(out))


def _zeros(*shape, dtype):
    return torch.zeros(shape, dtype=dtype, requires_grad=True)


def train(case):
    case.results(case.inputs())


def infer(case):
    case(case.inputs())


def grouped_linear(rows, groups, inputs, outputs, dtype):
    """With the sort and the gathers around it."""
    part = ops.partition(torch.zeros(rows, dtype=torch.int64), groups)
    weight, bias = _zeros(groups, outputs, inputs, dtype=dtype), _zeros(groups, outputs, dtype=dtype)
    _backward(ops.grouped_linear(ops.sub_batch(_zeros(rows, inputs, dtype=dtype), part), weight, bias, part))


def allocate_batch(batch, slots, links, dtype):
    _backward(ops.allocate_batch(_zeros(batch, slots, 32, dtype=dtype), torch.zeros(batch, links, dtype=torch.int64)))
