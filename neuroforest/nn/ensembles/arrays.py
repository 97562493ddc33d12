"""A treelite model as the arguments of AxisForest."""

from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import torch

from neuroforest.nn.axis_state import rounded_down

OLDEST_TREELITE = (4, 8)
# treelite's numbers for the kinds of node, and for comparisons.
LEAF, NUMERICAL, CATEGORICAL = range(3)
EQUAL, LESS, AT_MOST, GREATER, AT_LEAST = range(1, 6)

# The last double that rounds to below 0. Working it out would take subnormals, which a program may have turned off.
LARGEST_NEGATIVE_IN_FP32 = -(2.0**-150) * (1 + 2.0**-52)


@dataclass
class Ensemble:
    in_features: int
    feature: np.ndarray
    children: np.ndarray
    roots: np.ndarray
    threshold: np.ndarray  # a double goes left if it is at most this
    leaves: np.ndarray
    bias: np.ndarray
    gap_left: np.ndarray
    categories: dict[int, np.ndarray]
    columns: np.ndarray
    # (column, low, high, value): the source reads an x from low to high as that value.
    recoding: list[tuple[int, float, float, float]] = field(default_factory=list)


def import_treelite() -> ModuleType:
    advice = "from_ensemble needs treelite {}.{} or later: pip install 'neuroforest[ensembles]'".format(
        *OLDEST_TREELITE
    )
    try:
        import treelite
    except ImportError as error:
        raise ImportError(advice) from error
    if tuple(map(int, treelite.__version__.split(".")[:2])) < OLDEST_TREELITE:
        raise ImportError(f"{advice} (found {treelite.__version__})")
    return treelite


def just_below(values: Any) -> Any:
    """The next number down, in the dtype of `values`."""
    return np.nextafter(values, np.full_like(values, -np.inf))


def largest_rounding_to_at_most(limit: np.ndarray) -> np.ndarray:
    """For a source that rounds its input to fp32: the largest double whose rounded value is at most `limit`."""
    below = rounded_down(torch.from_numpy(limit), torch.float32).numpy()
    with np.errstate(over="ignore"):
        middle = (below.astype(np.float64) - just_below(-below)) / 2
        largest = np.where(middle.astype(np.float32) == below, middle, just_below(middle))
    return np.where(np.isfinite(middle), largest, limit)


def read_treelite(model: Any, fp32_input: bool = False) -> Ensemble:
    """`fp32_input` says that the model's own library rounds x to fp32 before it compares."""
    if not isinstance(model, import_treelite().Model):
        raise TypeError(f"from_ensemble takes a treelite Model, got {type(model).__name__}")
    if not model.num_tree:
        raise ValueError("the model has no trees")
    trees = [model.get_tree_accessor(tree) for tree in range(model.num_tree)]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([tree.get_field(name) for tree in trees])

    kind, sizes = joined("node_type"), joined("num_nodes")
    starts, tree_of = sizes.cumsum() - sizes, np.repeat(np.arange(len(trees)), sizes)
    children = np.column_stack([joined("cleft"), joined("cright")])
    if ((kind != LEAF)[:, None] & ((children < 0) | (children >= sizes[tree_of, None]))).any():
        raise ValueError("the model has a split whose child lies outside its tree")
    children = children + starts[tree_of, None]
    used = _reachable(kind, children, starts)
    is_split, is_leaf = used & (kind != LEAF), used & (kind == LEAF)
    number = np.where(is_split, is_split.cumsum() - 1, -is_leaf.cumsum())

    numerical, comparison = kind[is_split] == NUMERICAL, joined("cmp")[is_split]
    if (numerical & (comparison == EQUAL)).any():
        raise ValueError("splits that test x == threshold cannot be reproduced")
    threshold = np.where(numerical, joined("threshold")[is_split].astype(np.float64), 0)
    strict = numerical & np.isin(comparison, (LESS, AT_LEAST))
    is_sign_test = strict & (threshold == 0)
    threshold = np.where(strict, just_below(threshold), threshold)
    if fp32_input:
        threshold = np.where(is_sign_test, LARGEST_NEGATIVE_IN_FP32, largest_rounding_to_at_most(threshold))
    swapped = np.where(numerical, comparison >= GREATER, joined("category_list_right_child")[is_split] > 0)
    children = number[children[is_split]]
    # Infinite training values can leave a threshold of NaN. No x passes it, as none passes a list of no categories.
    (impassable,) = np.nonzero(np.isnan(threshold))
    threshold[impassable], swapped[impassable] = 0, False

    def spans(name: str, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All the trees' lists of one name, and where those of `nodes` begin and end in it."""
        lists = [tree.get_field(name) for tree in trees]
        offsets = np.cumsum([0, *map(len, lists)])[tree_of[nodes]]
        begin, end = (joined(f"{name}_{side}")[nodes].astype(np.int64) + offsets for side in ("begin", "end"))
        return np.concatenate(lists), begin, end

    categories = {int(split): np.zeros(0, np.int64) for split in impassable}
    if not numerical.all():
        (nodes,) = np.nonzero(is_split & (kind == CATEGORICAL))
        listed, begins, ends = spans("category_list", nodes)
        categories |= {int(split): listed[begin:end] for split, begin, end in zip(number[nodes], begins, ends)}

    header = model.get_header_accessor()
    leaves = joined("leaf_value")[is_leaf, None]
    vectors, begin, end = spans("leaf_vector", is_leaf)
    if len(vectors):
        width = int(header.get_field("leaf_vector_shape").prod())
        if (end - begin != width).any():
            raise ValueError("leaves of different sizes cannot be reproduced")
        leaves = vectors[begin[:, None] + np.arange(width)]
    leaves, bias, columns = _outputs(header, leaves.astype(np.float64), tree_of[is_leaf])
    return Ensemble(
        in_features=model.num_feature,
        feature=joined("split_index")[is_split],
        children=np.where(swapped[:, None], children[:, ::-1], children),
        roots=number[starts],
        threshold=threshold,
        leaves=leaves,
        bias=bias,
        gap_left=(joined("default_left")[is_split] > 0) ^ swapped,
        categories=categories,
        columns=columns,
    )


def _reachable(kind: np.ndarray, children: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """Pruning can leave nodes behind that no root leads to."""
    used, nodes = np.zeros(len(kind), bool), roots
    while len(nodes := nodes[~used[nodes]]):
        used[nodes] = True
        nodes = np.unique(children[nodes[kind[nodes] != LEAF]])
    return used


def _outputs(header: Any, leaves: np.ndarray, tree_of_leaf: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The leaves, the bias and each tree's first column, for an output that has each target's classes in turn."""
    classes, target, label = (header.get_field(name) for name in ("num_class", "target_id", "class_id"))
    exists = np.arange(classes.max()) < classes[:, None]
    bias = header.get_field("base_scores")[: exists.size].reshape(exists.shape)[exists]
    # [trees, leaf's values]: the column that each adds to, or -1. A tree whose id is -1 serves every target or class.
    rows, width = header.get_field("leaf_vector_shape")
    place = np.where(exists, exists.cumsum().reshape(exists.shape) - 1, -1)
    targets = np.maximum(target, 0)[:, None, None] + np.arange(rows)[:, None]
    place = place[targets, np.maximum(label, 0)[:, None, None] + np.arange(width)].reshape(len(target), -1)
    if header.get_field("average_tree_output")[0]:
        leaves = leaves / np.maximum(np.bincount(place[place >= 0]), 1)[place][tree_of_leaf]
    columns = place[:, 0]
    if (place == columns[:, None] + np.arange(place.shape[1])).all() and place.max() == len(bias) - 1:
        return leaves, bias, columns
    # Otherwise each leaf holds the whole output. The extra column takes what belongs nowhere.
    whole = np.zeros((len(leaves), len(bias) + 1))
    np.put_along_axis(whole, place[tree_of_leaf], leaves, 1)
    return whole[:, :-1], bias, np.zeros_like(columns)
