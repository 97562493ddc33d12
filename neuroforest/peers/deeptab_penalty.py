"""DeepTab's balance penalty, from only the nodes that a row reaches.

Its hard gate is 1 + s - s for a sigmoid s, which in fp32 often lacks its last bit. So 6e-8 of a row leaks into subtrees
that are otherwise empty, where the penalty divides by the mass plus 1e-6. Those leaks make its gradient a million times
what exact arithmetic gives, and the model trains on that. To give the same, each step that could round in more than
one way is the torch call that DeepTab makes: the logits, their sigmoid, and the sums over rows. They are here, and run
on the tensors' device. csrc/cpu/deeptab_bindings.cpp calls them as it walks down the tree on the host.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from neuroforest.backends import cpu
from neuroforest.backends.cpu import shortcuts
from neuroforest.backends.tensors import cast, wide_dtype

# On the CPU, a product, sigmoid or sum rounds its last few columns in another way unless they fill a whole block.
BLOCK = 64
NODES_PER_ROW = 4  # past this many nodes, few enough of a level are reached for picking them out to pay


def _penalty(
    x: Tensor, weight: Tensor, temperature: float, sampling: float, level_weights: Sequence[float]
) -> tuple[Tensor, Tensor]:
    wide, device, depth = wide_dtype(weight), x.device, len(weight).bit_length()

    def gates(logits: Tensor) -> tuple[np.ndarray, np.ndarray]:
        soft = logits.div_(temperature).sigmoid() if temperature > 0 else torch.zeros_like(logits)
        return cast(logits, wide).cpu().numpy(), cast(soft, wide).cpu().numpy()

    def pick_gates(nodes: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return gates(F.linear(x, weight.index_select(0, torch.from_numpy(nodes))).take(torch.from_numpy(cells)))

    def sum_rows(table: np.ndarray) -> np.ndarray:
        return torch.from_numpy(table).to(device).sum(0).cpu().numpy()

    widths = [2 << level for level in range(depth)]
    samples = [torch.randperm(width).cpu().numpy()[: max(1, int(sampling * width))] for width in widths]
    block = BLOCK if x.is_cpu else 2 ** (depth + 1)  # elsewhere, every call keeps DeepTab's shape
    top_levels = max(block, NODES_PER_ROW * len(x)).bit_length() - 1
    top = gates(F.linear(x, weight[: 2**top_levels]))
    native = cpu.runtime.native
    walk = native.deeptab_penalty_fp64 if wide == torch.float64 else native.deeptab_penalty_fp32
    penalty, slopes = walk(top, pick_gates, block, sum_rows, samples, level_weights)
    return x.new_full((), penalty, dtype=wide), torch.tensor(slopes, device=device)


_registered = torch.library.custom_op(
    "neuroforest::deeptab_penalty", _penalty, mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,)
)


@_registered.register_fake
def _fake(x: Tensor, weight: Tensor, *options: object) -> tuple[Tensor, Tensor]:
    dtype = wide_dtype(weight)
    return weight.new_empty((), dtype=dtype), weight.new_empty(weight.shape[0] + 1, dtype=dtype)


def sampled_penalty(
    x: Tensor, weight: Tensor, temperature: float, sampling: float, level_weights: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """The penalty on a random share of each level's children, and its derivative by the mass of each leaf [L]."""
    run = _penalty if shortcuts.is_eager() and shortcuts.can_take([x, weight]) else _registered
    return run(x.detach(), weight.detach(), temperature, sampling, level_weights)
