"""Runs a layer's own forward beside ours, on a stand-in, so that the layer and the random state stay as they are."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from neuroforest._torch import copy_with_own_members
from neuroforest.backends import use_backend
from neuroforest.peers.base import Call, Peer, joined

# In fp64 no rounding moves a row across a kink. Some peers keep parts of their work in fp32 all the same.
DTYPE = torch.float64
TOLERANCE = 2e-5
ROWS = 6


def made_up(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape, dtype=DTYPE))


def made_up_rows(features: int) -> Tensor:
    """Rows of length near one, which saturate no gate under made-up weights."""
    return torch.randn(ROWS, features, dtype=DTYPE) * features**-0.5


def rehearse_tree(tree: Any, penalty_option: str) -> Iterator[Call]:
    """For the trees that keep their weights in `inner_nodes` and `leaf_nodes`."""
    for linear in (tree.inner_nodes[0], tree.leaf_nodes):
        linear.weight = made_up(*linear.weight.shape)
    x = made_up_rows(tree.inner_nodes[0].weight.shape[1] - 1)
    yield from (Call(True, x, {penalty_option: True}), Call(False, x, {}))


def _stand_in(module: Any) -> Any:
    """A copy on the CPU, with tensors of its own."""
    twin: Any = copy_with_own_members(module)
    for name, child in module.named_children():
        setattr(twin, name, _stand_in(child))
    for name, tensor in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
        values = tensor.detach().to("cpu", DTYPE if tensor.is_floating_point() else tensor.dtype, copy=True)
        is_parameter = isinstance(tensor, nn.Parameter)
        setattr(twin, name, nn.Parameter(values, tensor.requires_grad) if is_parameter else values)
    if isinstance(getattr(twin, "device", None), torch.device):
        twin.device = torch.device("cpu")
    return twin


@contextmanager
def _undisturbed() -> Iterator[None]:
    """The caller's modes have no effect inside, and its random state is put back."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.device("cpu"),
        use_backend("reference"),
    ):
        torch.default_generator.manual_seed(0)
        yield


def _results(layer: nn.Module, call: Call) -> dict[str, Tensor | None]:
    """All that the call gives or changes, by name."""
    torch.default_generator.manual_seed(1)
    x = call.x.clone().requires_grad_()
    returned = layer.train(call.training).forward(x, **call.options)  # __call__ would run hooks, and initialise
    outputs = returned if isinstance(returned, tuple) else (returned,)
    results: dict[str, Tensor | None] = {"the use of random numbers": torch.rand(4)}
    inputs = {"x": x} | {name: tensor for name, tensor in layer.named_parameters() if tensor.requires_grad}
    for place, out in enumerate(outputs):
        results[f"output {place}"] = out.detach()
        if out.requires_grad:
            grad = torch.randn(out.shape, dtype=out.dtype)
            grads = torch.autograd.grad(out, list(inputs.values()), grad, retain_graph=True, allow_unused=True)
            results |= {f"output {place}'s gradient for {name}": found for name, found in zip(inputs, grads)}
    return results | {f"{name} after a call": tensor.detach() for name, tensor in layer.named_parameters()}


def _agree(ours: Tensor | None, theirs: Tensor | None) -> bool:
    if ours is None or theirs is None:
        return all(tensor is None or not tensor.any() for tensor in (ours, theirs))
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return False
    if not theirs.is_floating_point() or theirs.numel() == 0:
        return torch.equal(ours, theirs)
    return bool((ours - theirs).abs().max() <= TOLERANCE * theirs.abs().max() + 1e-12)


def difference(layer: nn.Module, peer: Peer) -> str | None:
    """The first thing in which our methods differ from the layer's own, if any."""
    with _undisturbed():
        model = _stand_in(layer)
        for call in list(peer.rehearse(model)):
            theirs, ours = _stand_in(model), _stand_in(model)
            ours.__class__ = joined(peer.methods, type(layer))
            expected, found = _results(theirs, call), _results(ours, call)
            for name in expected | found:
                if not _agree(found.get(name), expected.get(name)):
                    return (
                        f"in {'training' if call.training else 'eval()'}, its own forward differs from ours in {name}"
                    )
    return None
