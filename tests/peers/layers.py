"""The real peers' layers, and how one is compared with its accelerated copy. A test skips if its peer is missing."""

import copy
import warnings

import numpy as np
import pytest
import torch

import neuroforest

FEATURES = 7


def imported(module):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip(module)


def tabular_functions():
    return imported("pytorch_tabular.models.common.layers.activations")


def fresh_odst(package="pytorch_tabular.models.common.layers", depth=3, **options):
    return imported(package).ODST(FEATURES, 5, depth, 2, **options)


def odst(*arguments, **options):
    layer = fresh_odst(*arguments, **options)
    np.random.seed(0)
    layer(torch.randn(1000, FEATURES) / 3)  # initialised on narrower rows, so that some gates saturate
    return layer


def deeptab_odst(**options):
    return odst("deeptab.nn.blocks.node", **options)


def deeptab_tree(depth=4, features=FEATURES, temperature=0.15, **options):
    tree = imported("deeptab.nn.blocks.node").NeuralDecisionTree
    return tree(features, depth, output_dim=2, lamda=0.3, temperature=temperature, **options)


def base_tree(depth=3):
    return imported("torchensemble._base").BaseTree(FEATURES, 3, depth=depth)


def fff(depth=3, width=4, **options):
    return imported("fastfeedforward").FFF(FEATURES, width, 3, depth, **options)


# Each layer, and the options with which it returns all that it can in training.
LAYERS = {
    "odst": (odst, {}),
    "deeptab_odst": (deeptab_odst, {}),
    "deeptab_tree": (deeptab_tree, {"return_penalty": True}),
    "base_tree": (base_tree, {"is_training_data": True}),
    "fff": (fff, {"return_entropies": True}),
}


def accelerated(layer):
    return neuroforest.accelerate(copy.deepcopy(layer), quiet=True)


def results(layer, x, **options):
    """Each output and its own gradients, the state afterwards, and the next random number."""
    torch.manual_seed(1)
    x = x.clone().requires_grad_()
    returned = layer(x, **options)
    outputs = list(returned) if isinstance(returned, tuple) else [returned]
    inputs = [x, *(parameter for parameter in layer.parameters() if parameter.requires_grad)]
    found = [torch.rand(1), *outputs, *layer.state_dict().values()]
    losses = [(out * torch.randn(out.shape)).sum() for out in outputs if out.requires_grad]
    for loss in losses[1:]:
        found += torch.autograd.grad(loss, inputs, retain_graph=True, materialize_grads=True)
    return [*found, *(torch.autograd.grad(losses[0], inputs, allow_unused=True) if losses else ())]


def assert_same(ours, theirs, x, **options):
    """To 1e-5 of each result's scale. Where the peer gives no gradient, an optimiser must see none from us."""
    for place, (found, expected) in enumerate(zip(*(results(m, x, **options) for m in (ours, theirs)), strict=True)):
        scale = 0 if expected is None or not expected.numel() else expected.abs().max().item()
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-5 * scale, msg=lambda text, n=place: f"{n}: {text}")


def assert_unchanged_by_accelerate(layer, x, **options):
    assert_same(accelerated(layer), layer, x, **options)
