"""Running an entry forward and backward, and comparing two such runs."""

import torch

from neuroforest import use_backend


def floats(inputs):
    return [tensor for tensor in inputs if tensor.requires_grad]


def upstream(out):
    """A gradient that differs from element to element, and is the same on every call."""
    return torch.arange(out.numel(), device=out.device).remainder(7).sub(2.5).div(4).to(out.dtype).view(out.shape)


def step(call, inputs):
    """The output, then the gradient of each input that wants one."""
    out = call(*inputs)
    return [out.detach(), *torch.autograd.grad(out, floats(inputs), upstream(out))]


def reference_step(call, inputs):
    with use_backend("reference"):
        return step(call, inputs)


def assert_close(found, expected, tolerance=1e-5):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


def assert_identical(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


class AsModule(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, *inputs):
        return self.call(*inputs)
