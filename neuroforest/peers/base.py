"""What describes a peer's layer, and how one takes on our methods."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsIndex

from torch import Tensor, nn

from neuroforest._torch import has_hooks
from neuroforest.ops.checks import MAX_DEPTH


class Accelerated:
    """Goes in front of a peer's class. It adds no state, so the layer's own class could take it back."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        # The joined class has no name that a new process could import, but its two bases do.
        return blank, type(self).__bases__, *super().__reduce_ex__(2)[2:]


_JOINED: dict[tuple[type, type], type] = {}


def joined(methods: type, peer_class: type) -> Any:
    """The peer's class with our methods. It keeps the name, which some peers put in their file names."""
    bases = methods, peer_class
    if bases not in _JOINED:
        _JOINED[bases] = type(peer_class.__name__, bases, {"__module__": methods.__module__})
    return _JOINED[bases]


def blank(methods: type, peer_class: type) -> Any:
    """Pickles name this function and `methods`, so neither may move."""
    return object.__new__(joined(methods, peer_class))


class Call(NamedTuple):
    """One way to call a layer."""

    training: bool
    x: Tensor
    options: dict[str, Any]


@dataclass(frozen=True)
class Peer:
    name: str  # of its class
    packages: tuple[str, ...]
    attributes: tuple[str, ...]  # by which a copy of the class in some other package is known
    methods: type[Accelerated]
    replaces: tuple[str, ...]  # the peer's methods whose work `methods` does
    obstacle: Callable[[Any], str | None]  # why `methods` cannot serve this layer, if so
    # Gives a stand-in for the layer made-up parameters, and returns the calls on which both classes must agree.
    rehearse: Callable[[Any], Iterable[Call]]


def package_of(thing: object) -> str:
    return (getattr(thing, "__module__", None) or "").partition(".")[0]


def depth_obstacle(depth: int) -> str | None:
    return None if 1 <= depth <= MAX_DEPTH else f"its depth is {depth}, and our kernels take 1 to {MAX_DEPTH}"


def tree_obstacle(tree: Any, inner: tuple[type, ...]) -> str | None:
    """For the trees that keep their weights in `inner_nodes` and `leaf_nodes`, modules that we do not call."""
    parts = [tree.inner_nodes, *tree.inner_nodes.children(), tree.leaf_nodes]
    if [type(part) for part in parts] != [nn.Sequential, *inner, nn.Linear]:
        return "a module inside it was replaced"
    if parts[1].bias is not None or parts[-1].bias is not None:
        return "a module inside it was given a bias"
    if any(has_hooks(part) for part in parts):
        return "a module inside it has a hook"
    return depth_obstacle(tree.depth)
