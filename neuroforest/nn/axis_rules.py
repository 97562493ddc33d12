"""One axis-aligned tree as text."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from neuroforest.nn.axis_state import categories_of, rounded_down

INDENT = "    "


def _comparison(threshold: float, below: np.float32) -> str:
    """`<=` or `<`, whichever has the shorter number. Each sends every fp32 value the way that the threshold does."""
    with np.errstate(over="ignore"):
        above = np.nextafter(below, np.float32(np.inf)) + np.float32(0)  # which is never -0
    if not np.isfinite(below) or not np.isfinite(above):
        return f"<= {threshold:g}"
    return min(f"<= {below!s}", f"< {above!s}", key=len).removesuffix(".0")


def tree_rules(state: Mapping[str, Tensor], tree: int, names: Sequence[str]) -> str:
    """`state` is a layer's, on the host, with `origin`, `spread` and `leaves` as they act on x and on the output."""
    categories, recoding = categories_of(state), state["recoding"].numpy()
    feature, child, gap_left, threshold, spread, leaves = (
        state[name].numpy() for name in ("feature", "child", "gap_left", "origin", "spread", "leaves")
    )
    in_fp32 = rounded_down(state["origin"], torch.float32).numpy()
    column, width = int(state["columns"][tree]), leaves.shape[1]

    def condition(split: int) -> str:
        name, ranges = names[feature[split]], recoding[recoding[:, 0] == feature[split]]
        if split in categories:
            named = {value: low for _, low, high, value in ranges.tolist() if low == high}
            listed = (named.get(category, category) for category in categories[split])
            test = "in {" + ", ".join(str(category).removesuffix(".0") for category in listed) + "}"
        else:
            test = _comparison(float(threshold[split]), in_fp32[split])
        note = f"  # soft, over {spread[split]:.3g}" if spread[split] else ""
        return f"{name} {test}{' or missing' if gap_left[split] else ''}:{note}"

    def outcome(leaf: int) -> str:
        values = ", ".join(f"{value:.6g}" for value in leaves[leaf])
        if width == 1:
            return f"out[{column}] += {values}"
        return f"out[{column}:{column + width}] += [{values}]"

    lines, pending = [], [(int(state["roots"][tree]), 0, False)]
    while pending:
        node, level, is_right = pending.pop()
        if node >= 0:
            lines.append(f"{INDENT * level}{'elif' if is_right else 'if'} {condition(node)}")
            pending += [(child[node, 1], level, True), (child[node, 0], level + 1, False)]
        elif is_right:
            lines += [f"{INDENT * level}else:", INDENT * (level + 1) + outcome(~node)]
        else:
            lines.append(INDENT * level + outcome(~node))
    return "\n".join(lines)
