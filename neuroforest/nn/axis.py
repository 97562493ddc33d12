"""Trees of any shape with one feature per split, hard or soft."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import Self

from neuroforest import ops
from neuroforest._torch import ModuleWithTables
from neuroforest.backends.tensors import wide_dtype
from neuroforest.nn.axis_recoding import recoded, recoding_tables
from neuroforest.nn.axis_rules import tree_rules
from neuroforest.nn.axis_softening import soft_splits
from neuroforest.nn.axis_state import (
    BUFFERS,
    PARAMETERS,
    Array,
    State,
    check_thresholds,
    checked_state,
    new_state,
    rounded_down,
    split_units,
)
from neuroforest.nn.base import check_features, checked_count
from neuroforest.nn.ensembles import read_ensemble
from neuroforest.ops.checks import FLOAT_DTYPES, check_floats

# In fp32, each of many equal terms rounds a sum the same way, by up to 2.3e-8 of the total. So many stay within 1e-5.
TERMS_PER_SUM = 400


class AxisForest(ModuleWithTables):
    """Maps [..., in_features] to [..., out_features]: a bias plus the sum of trees that test one feature per split.

    `from_ensemble` makes one from a fitted model. The constructor takes plain arrays, in any numbering.

    Args:
        feature, children, roots, gap_left, categories, columns: the trees, as for `ops.axis_trees`
        threshold: [splits]. A hard split sends x <= threshold left.
        leaves: [splits + trees, width]
        sharpness: a number or [splits]. A split sends sigmoid(sharpness * (threshold - x)) left. None is hard.
        bias: [out_features]

    The parameters have no units, so that one learning rate suits them all, whatever the units of x and of the output.

    Attributes:
        shift, log_sharpness: [splits], 0 at first. The threshold is origin + shift * spread, and the sharpness is
            exp(log_sharpness) / spread. They get no gradient while the layer is hard.
        leaves, bias: in units of `scale`, which is about a typical leaf
        soft: whether any split is soft
    """

    shift: nn.Parameter
    log_sharpness: nn.Parameter
    leaves: nn.Parameter
    bias: nn.Parameter
    feature: Tensor
    origin: Tensor
    spread: Tensor
    scale: Tensor
    recoding: Tensor
    _origin32: Tensor
    _units32: Tensor
    _splits: Tensor
    _spans: Tensor
    _categories: Tensor
    _recoded_columns: Tensor
    _recoded_ranges: Tensor

    def __init__(
        self,
        in_features: int,
        feature: Array,
        children: Array,
        roots: Array,
        threshold: Array,
        leaves: Array,
        *,
        sharpness: Array | float | None = None,
        bias: Array | None = None,
        gap_left: Array | None = None,
        categories: Mapping[int, Sequence[int]] | None = None,
        columns: Array | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features = checked_count("in_features", in_features)
        if dtype is not None and dtype not in FLOAT_DTYPES:
            raise TypeError(f"dtype must be float32, bfloat16, float16 or float64, got {dtype}")
        like = torch.empty(0, device=device, dtype=dtype)
        with torch.device("cpu"):
            state, trees = new_state(
                in_features, feature, children, roots, threshold, leaves, sharpness, bias, gap_left, categories, columns
            )
        if not all(state[name].to(like.dtype).isfinite().all() for name in PARAMETERS):
            raise ValueError(f"{like.dtype} cannot hold the largest leaf or bias in units of a typical leaf")
        for name in PARAMETERS:
            self.register_parameter(name, nn.Parameter(state[name].to(like).contiguous()))
        self.out_features = len(self.bias)
        self._adopt(state, trees)

    @classmethod
    def from_ensemble(
        cls, fitted: Any, *, device: torch.device | str | None = None, dtype: torch.dtype | None = None
    ) -> Self:
        """The hard layer that gives the raw output of a fitted scikit-learn, LightGBM, XGBoost or treelite model.

        That is the margin for boosting, with one column for two classes, and the trees' mean for a random forest.
        A model that cannot be reproduced is refused. This needs treelite, and the layer afterwards does not.
        """
        arrays = vars(read_ensemble(fitted))
        recoding = torch.tensor(sorted(arrays.pop("recoding")), dtype=torch.float64, device="cpu").view(-1, 4)
        forest = cls(**arrays, device=device, dtype=dtype)
        forest._recode(recoding)
        return forest

    @classmethod
    def empty(
        cls,
        in_features: int,
        out_features: int,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> Self:
        """A layer that gives zeros, until `load_state_dict` gives it trees of any number and shape."""
        leaves = [[0.0] * checked_count("out_features", out_features)]
        return cls(in_features, [], [], [-1], [], leaves, device=device, dtype=dtype)

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor]) -> Self:
        """The layer that saved `state`, with the dtype and on the device of its leaves."""
        if "sizes" not in state or "leaves" not in state or state["sizes"].shape != (2,):
            raise ValueError("state must be the state_dict of an AxisForest, with 'sizes' and 'leaves' in it")
        forest = cls.empty(*state["sizes"].tolist(), device=state["leaves"].device, dtype=state["leaves"].dtype)
        forest.load_state_dict(state)
        return forest

    @property
    def structure(self) -> ops.AxisTrees:
        """The trees as the ops take them."""
        return ops.AxisTrees(splits=self._splits, spans=self._spans, categories=self._categories, **self._table_sizes)

    @property
    def threshold(self) -> Tensor:
        """[splits], in the units of x, and in fp32 or wider."""
        origin = self.origin if self.leaves.dtype == torch.float64 else self._origin32
        return origin.addcmul(self.shift, self._units()[0]) if self.soft else origin

    @property
    def sharpness(self) -> Tensor | None:
        """[splits], infinite at a hard split. None if all are hard."""
        if not self.soft:
            return None
        _, first, infinite_if_hard = self._units().unbind()
        return infinite_if_hard.addcmul(self.log_sharpness.to(first.dtype).exp(), first)

    def forward(self, x: Tensor, *, per_tree: bool = False) -> Tensor:
        """`per_tree` gives each tree's term, [..., trees, out_features], and leaves out the bias."""
        rows, trees = self._rows(x), self.structure
        leaves = self.leaves
        together = 1 if per_tree else TERMS_PER_SUM * (self.out_features // leaves.shape[1])
        apart = per_tree or (self.trees > together and not self.soft)
        if apart:
            trees = trees.in_groups(together, self.out_features)
        out = ops.axis_forest(rows, trees, self.threshold, self.sharpness, leaves.to(rows.dtype))
        if apart:
            out = out.unflatten(-1, (out.shape[-1] // self.out_features, self.out_features))
        if not per_tree:
            out = (out.sum(-2) if apart else out) + self.bias
        return (out * self.scale.to(out.dtype)).to(leaves.dtype)

    def leaf_index(self, x: Tensor) -> Tensor:
        """The leaf that each row reaches when every split is hard, counted from the left: int64 [..., trees]."""
        return ops.axis_leaf_index(self._rows(x), self.structure, self.threshold.detach())

    @torch.no_grad()
    def soften(self, x: Tensor, width: float = 0.025) -> Self:
        """Make each split a sigmoid whose logit changes by 1 over the share `width` of x's rows. In place.

        A threshold that lies on or beside rows moves towards the middle of its gap, so no row of x changes sides.
        Splits stay hard if they are categorical, only tell gaps from values, or test a column that is constant in x.
        """
        if not 0 < width <= 1:
            raise ValueError(f"width must be above 0 and at most 1, got {width}")
        rows = self._rows(x).detach().reshape(-1, self.in_features)
        if len(rows) < 2:
            raise ValueError(f"x must have at least two rows, got {len(rows)}")
        current = self._exact_threshold().cpu()
        numeric = self._splits[:, 5].cpu() < 0
        found = soft_splits(rows.cpu().numpy(), self.feature.cpu()[numeric].numpy(), current[numeric].numpy(), width)
        threshold, spread = map(torch.from_numpy, found)
        return self._restart(
            current.masked_scatter(numeric, threshold), torch.zeros_like(current).masked_scatter(numeric, spread)
        )

    @torch.no_grad()
    def harden(self) -> Self:
        """Make every split hard, at its present threshold. In place."""
        return self._restart(self._exact_threshold(), torch.zeros_like(self.spread))

    @torch.no_grad()
    def rules(self, tree: int = 0, names: Sequence[str] | None = None) -> str:
        """One tree as nested conditions. `names` has one entry for each column of x."""
        if isinstance(tree, bool) or not isinstance(tree, Integral):
            raise TypeError(f"tree must be an integer, got {tree!r}")
        if not -self.trees <= tree < self.trees:
            raise IndexError(f"tree must be from 0 to {self.trees - 1}, got {tree}")
        names = [f"x[{column}]" for column in range(self.in_features)] if names is None else names
        if isinstance(names, str) or len(names) != self.in_features:
            raise ValueError(f"names must have in_features = {self.in_features} entries, got {names!r}")
        state = self.state_dict() | {
            "origin": self._exact_threshold(),
            "spread": self.spread / self.log_sharpness.double().exp(),
            "leaves": self.leaves.double() * self.scale,
        }
        return tree_rules({name: value.cpu() for name, value in state.items()}, tree, list(names))

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, trees={self.trees}, splits={len(self.feature)}, depth={self.depth}, soft={self.soft}"

    def prepare_to_load(self, saved: Mapping[str, Tensor], assign: bool) -> None:
        """Check the saved trees, and take their sizes. If they are refused, nothing has changed."""
        saved = {**self.state_dict(), **saved}
        with torch.device("cpu"):
            state, trees = checked_state(saved)
        if (sizes := state["sizes"].tolist()) != [self.in_features, self.out_features]:
            raise ValueError(
                f"the saved AxisForest maps {sizes[0]} features to {sizes[1]}, "
                f"and this one {self.in_features} to {self.out_features}"
            )
        self._adopt(state, trees, saved["leaves"].device if assign else None)
        for name, parameter in self.named_parameters(recurse=False):
            if name in PARAMETERS and parameter.shape != saved[name].shape:
                with torch.inference_mode(parameter.is_inference()):
                    parameter.data, parameter.grad = parameter.new_empty(saved[name].shape), None

    def _rows(self, x: Tensor) -> Tensor:
        """x as the trees see it. It is widened, because thresholds in 16 bits would be other thresholds."""
        check_features(x, self.in_features)
        if x.dtype == torch.float64 != self.leaves.dtype:
            raise TypeError(
                f"x must have the dtype of the layer, {self.leaves.dtype}, got {x.dtype}. Call the layer's .double(): "
                "rounding x instead can carry a value across a threshold."
            )
        check_floats(("the layer", "x"), (self.leaves, x))
        return recoded(x.to(wide_dtype(self.leaves)), self._recoded_columns, self._recoded_ranges)

    def _units(self) -> Tensor:
        return split_units(self.spread) if self.leaves.dtype == torch.float64 else self._units32

    def _exact_threshold(self) -> Tensor:
        return self.threshold.double().where(self.shift * self.spread != 0, self.origin)

    def _restart(self, origin: Tensor, spread: Tensor) -> Self:
        """Start the splits' parameters again from zero, at these thresholds and spreads."""
        check_thresholds(origin)
        self._place_splits(origin, spread)
        self.shift.zero_()
        self.log_sharpness.zero_()
        return self

    def _place_splits(self, origin: Tensor, spread: Tensor, device: torch.device | None = None) -> None:
        self.soft = bool(spread.any())
        units = split_units((spread if self.soft else spread[:0]).float())
        in_fp32 = {"_origin32": rounded_down(origin, torch.float32), "_units32": units}
        self._store({"origin": origin, "spread": spread} | in_fp32, device)

    def _adopt(self, state: State, trees: ops.AxisTrees, device: torch.device | None = None) -> None:
        self._recode(state["recoding"], device)
        self._place_splits(state["origin"], state["spread"], device)
        derived = {"_splits": trees.splits, "_spans": trees.spans, "_categories": trees.categories}
        self._store({name: state[name] for name in BUFFERS} | derived, device)
        self._table_sizes: dict[str, Any] = {
            name: value for name, value in trees._asdict().items() if f"_{name}" not in derived
        }
        self.trees, self.depth = len(trees.spans), trees.depth

    def _recode(self, recoding: Tensor, device: torch.device | None = None) -> None:
        with torch.device("cpu"):
            columns, ranges = recoding_tables(recoding, self.in_features)
        self._store({"recoding": recoding, "_recoded_columns": columns, "_recoded_ranges": ranges}, device)

    def _store(self, buffers: State, device: torch.device | None = None) -> None:
        """In place where that is possible, so that a captured graph sees the new values."""
        for name, value in buffers.items():
            old, value = getattr(self, name, None), value.to(device or self.leaves.device).contiguous()
            if old is not None and (old.shape, old.device) == (value.shape, value.device):
                old.copy_(value)
            else:
                with torch.inference_mode(False):  # so that the layer can still be trained
                    self.register_buffer(name, value.clone(), persistent=name in BUFFERS)
