"""Finds the peers' layers in a model, and gives them our methods."""

from collections import Counter
from typing import Any, TypeVar

from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from neuroforest.peers.base import Accelerated, Peer, joined, package_of
from neuroforest.peers.deeptab_tree import DEEPTAB_TREE
from neuroforest.peers.fff import FFF
from neuroforest.peers.odst import ODST
from neuroforest.peers.rehearsal import difference
from neuroforest.peers.torchensemble_tree import TORCHENSEMBLE_TREE

Model = TypeVar("Model", bound=nn.Module)


class AcceleratedEnsemble(Accelerated):
    """torchensemble's forests have no trees until `fit` or `load` makes them."""

    def _make_estimator(self: Any) -> nn.Module:
        return accelerate(super()._make_estimator(), quiet=True)  # type: ignore[misc]


TORCHENSEMBLE_FOREST = Peer(
    "BaseTreeEnsemble",
    packages=("torchensemble",),
    attributes=("_make_estimator", "estimators_", "lamda"),
    methods=AcceleratedEnsemble,
    replaces=("_make_estimator",),
    obstacle=lambda forest: None,
    rehearse=lambda forest: (),
)
PEERS = (ODST, DEEPTAB_TREE, TORCHENSEMBLE_TREE, TORCHENSEMBLE_FOREST, FFF)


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


def accelerate(model: Model, *, quiet: bool = False) -> Model:
    """Run the tree layers of other libraries inside `model` on our kernels. Works in place, and returns the model.

    It knows ODST of pytorch-tabular and DeepTab, DeepTab's NeuralDecisionTree, torchensemble's BaseTree and forests,
    and fastfeedforward's FFF. Parameters, `state_dict` keys and results stay. Unless `quiet`, it prints what changed.

    Raises:
        ValueError: if there is no such layer, or one's own forward differs from ours. The model is then unchanged.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}: pass the network that it holds")
    changes, changed, done = [], [], []
    for path, layer in model.named_modules():
        if (found := _recognised(layer)) is None:
            continue
        peer, base = found
        label = f"{type(layer).__name__} of {package_of(base)}"
        if isinstance(layer, Accelerated):
            done.append(label)
        elif objection := _objection(layer, peer, base):
            raise ValueError(f"accelerate refuses {path or 'the model'} ({label}) and changed nothing: {objection}")
        else:
            changes.append((layer, joined(peer.methods, type(layer))))
            changed.append(label)
    if not changed and not done:
        known = ", ".join(f"{peer.name} ({' or '.join(peer.packages)})" for peer in PEERS)
        raise ValueError(f"accelerate found no layer that it knows in {type(model).__name__}. It knows {known}.")
    for layer, new_class in changes:
        layer.__class__ = new_class
    if not quiet:
        before = f" (done before: {_listed(done)})" if done else ""
        print(f"neuroforest accelerated {_listed(changed) or 'nothing new'}{before}")
    return model
