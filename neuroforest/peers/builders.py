"""The peers' trainers, which have no layers until `fit` builds them."""

from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from torch import nn

from neuroforest.peers.base import package_of


class Builder(NamedTuple):
    name: str  # of its class
    package: str
    method: str  # which builds the layers
    network: str  # the attribute that holds them
    # The attribute that the method calls to make the network, if the method then runs that network on a large batch.
    constructor: str | None = None


BUILDERS = (
    Builder("TabularModel", "pytorch_tabular", "prepare_model", "model", constructor="model_callable"),
    Builder("SklearnBaseLSS", "deeptab", "build_model", "_task_model"),  # before its base, whose method it never calls
    Builder("SklearnBase", "deeptab", "_build_model", "_task_model"),
    Builder("BaseTreeEnsemble", "torchensemble", "_make_estimator", "estimators_"),
)


def builder_of(trainer: object) -> Builder | None:
    bases = {(base.__name__, package_of(base)) for base in type(trainer).__mro__}
    return next((each for each in BUILDERS if each[:2] in bases and hasattr(trainer, each.method)), None)


class AfterBuilding:
    """Stands in for a trainer's method, and hands what that builds to `finish`. Pickles name these classes."""

    def __init__(self, trainer: object, builder: Builder, finish: Callable[[nn.Module], nn.Module]) -> None:
        self.trainer, self.builder, self.finish = trainer, builder, finish

    @property
    def __code__(self) -> CodeType:
        """pytorch-tabular reads the names of the method's arguments from this."""
        return getattr(type(self.trainer), self.builder.method).__code__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trainer, (_, _, method, network, constructor) = self.trainer, self.builder
        build = getattr(type(trainer), method)
        if constructor is None:
            returned = build(trainer, *args, **kwargs)
            self.finish(returned if isinstance(returned, nn.Module) else getattr(trainer, network))
            return returned
        make = getattr(trainer, constructor)
        setattr(trainer, constructor, lambda *sizes, **options: self.finish(make(*sizes, **options)))
        try:
            return build(trainer, *args, **kwargs)
        finally:
            setattr(trainer, constructor, make)  # the trainer saves it
