"""Finds the peers' layers in a model, and gives them our methods."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from neuroforest.peers.base import Accelerated, Peer, joined, package_of
from neuroforest.peers.builders import AfterBuilding, builder_of
from neuroforest.peers.deeptab_tree import DEEPTAB_TREE
from neuroforest.peers.fff import FFF
from neuroforest.peers.odst import ODST
from neuroforest.peers.rehearsal import difference
from neuroforest.peers.torchensemble_tree import TORCHENSEMBLE_TREE

Model = TypeVar("Model")
PEERS = (ODST, DEEPTAB_TREE, TORCHENSEMBLE_TREE, FFF)


def _recognised(layer: nn.Module) -> tuple[Peer, type] | None:
    """The layer's peer, and the class of that name among its bases."""
    for base in reversed(type(layer).__mro__):
        for peer in PEERS:
            if base.__name__ == peer.name and (
                package_of(base) in peer.packages or all(hasattr(layer, name) for name in peer.attributes)
            ):
                return peer, base
    return None


def _objection(layer: nn.Module, peer: Peer, base: type) -> str | None:
    for name in peer.replaces:
        if name in vars(layer) or getattr(type(layer), name, None) is not getattr(base, name, None):
            return f"it has a {name} of its own"
    if is_parametrized(layer):
        return "it is parametrized, which must come after accelerate"
    try:
        return peer.obstacle(layer) or difference(layer, peer)
    except Exception as error:  # another version's code can fail in any way
        return f"comparing its forward with ours raised {type(error).__name__}: {error}"


def _listed(labels: list[str]) -> str:
    return ", ".join(f"{count} {label}" for label, count in Counter(labels).items())


def _parts(model: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(model, nn.Module):
        yield from model.named_modules()
    elif builder := builder_of(model):
        yield "", model
        if isinstance(network := getattr(model, builder.network, None), nn.Module):
            yield from network.named_modules(prefix=builder.network)
    else:
        raise TypeError(
            f"model must be a torch.nn.Module or a trainer that accelerate knows, got {type(model).__name__}"
        )


def accelerate(model: Model, *, quiet: bool = False) -> Model:
    """Run the tree layers of other libraries inside `model` on our kernels. Works in place, and returns the model.

    It knows ODST of pytorch-tabular and DeepTab, DeepTab's NeuralDecisionTree, torchensemble's BaseTree and
    fastfeedforward's FFF. Parameters, `state_dict` keys and results stay. Unless `quiet`, it prints what changed.

    `model` is a module, or a trainer of those libraries: a TabularModel, a DeepTab estimator or a torchensemble forest.
    The layers that a trainer builds later are accelerated then, so it is `fit` that raises if there are none.

    Raises:
        ValueError: if there is no such layer, or one's own forward differs from ours. The model is then unchanged.
    """
    changes: list[tuple[Any, str, Any]] = []
    changed, done, trainers = [], [], []
    for path, part in _parts(model):
        if builder := builder_of(part):
            # A forest builds its trees one by one, and would print a line for each.
            finish = partial(accelerate, quiet=quiet or isinstance(part, nn.Module))
            changes.append((part, builder.method, AfterBuilding(part, builder, finish)))
            trainers.append(f"the layers that {type(part).__name__} builds from now on")
        elif found := _recognised(part):
            peer, base = found
            label = f"{type(part).__name__} of {package_of(base)}"
            if isinstance(part, Accelerated):
                done.append(label)
            elif objection := _objection(part, peer, base):
                raise ValueError(f"accelerate refuses {path or 'the model'} ({label}) and changed nothing: {objection}")
            else:
                changes.append((part, "__class__", joined(peer.methods, type(part))))
                changed.append(label)
    if not changes and not done:
        known = ", ".join(f"{peer.name} ({' or '.join(peer.packages)})" for peer in PEERS)
        raise ValueError(f"accelerate found no layer that it knows in {type(model).__name__}. It knows {known}.")
    for change in changes:
        setattr(*change)
    if not quiet:
        new = " and ".join(filter(None, [_listed(changed), *dict.fromkeys(trainers)])) or "nothing new"
        print(f"neuroforest accelerated {new}" + (f" (done before: {_listed(done)})" if done else ""))
    return model
