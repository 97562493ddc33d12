"""The kernels that a GPU back end supplies.

With B rows, H heads, T trees a head, L = 2^depth leaves and C outputs:

- Every tensor is contiguous and known only by its sizes in `Call`, whatever its own shape says. None is empty,
  except that there may be no features.
- `out` and `grad` are [B, H, C], for the mean over each head's trees. Per-tree outputs are heads of one tree each.
- A kernel walks only the lowest SUBTREE_DEPTH levels of a tree, so a deeper tree is S = 2^(depth - 6) subtrees.
  `roots` [B, H, T, S] weighs each subtree. It is None for weights of 1, and otherwise "wide": fp32, or fp64 in an
  fp64 call. Oblivious kernels walk whole trees, with S = 1.
- Kernels write into the tensors that they are given, in those tensors' dtypes, and skip a gradient that is None.
  In the gradients of weight, bias and logits they leave the nodes above the walked levels untouched.
- Results repeat bit for bit, and no kernel waits for the device.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from neuroforest.backends.shapes import Call

SUBTREE_DEPTH = 6
# Tensor cores truncate as they accumulate. A sum of more terms than this would lose more than rounding to fp16 does.
LONGEST_CHAIN = 1 << 14


class Forest(NamedTuple):
    """The inputs of the fused tier. Any mix of fp32, bf16 and fp16."""

    x: Tensor  # [B, F]
    weight: Tensor  # [H, T, L-1, F]
    bias: Tensor | None  # [H, T, L-1]
    leaves: Tensor  # [H, T, L, C]
    roots: Tensor | None


class Mixture(NamedTuple):
    logits: Tensor  # [B, H, T, L-1], or [B, H, T, depth] for oblivious trees
    leaves: Tensor  # [H, T, L, C], wide
    roots: Tensor | None


class Products(NamedTuple):
    """What the fused tier's matrix products must hold."""

    dtype: torch.dtype  # the precision to keep
    weighted: bool  # the roots include tree weights, and so are of any size rather than at most 1


class FusedGrads(NamedTuple):
    """Room for the gradient of each field of a Forest that needs one."""

    x: Tensor | None
    weight: Tensor | None
    bias: Tensor | None
    leaves: Tensor | None
    roots: Tensor | None


class MixtureGrads(NamedTuple):
    logits: Tensor | None
    leaves: Tensor | None
    roots: Tensor | None


# path_backward(grad, forest, grads, call) fills the gradients of whole hard trees from the rows' paths. x, weight and
# bias share a dtype, `roots` holds the tree weights [B, H, T] in any dtype, and fp64 is allowed.
PathBackward = Callable[[Tensor, Forest, FusedGrads, Call], None]


class Kernels(Protocol):
    # The most outputs that the mix and oblivious kernels should get.
    MIX_OUTPUTS: int
    OBLIVIOUS_OUTPUTS: int
    # Whether the fused kernels take memory for a partial sum of each chain.
    STORES_CHAINS: bool
    path_backward: PathBackward | None

    def fused_fits(self, x: Tensor, call: Call, products: Products) -> bool: ...

    def fused_forward(self, forest: Forest, out: Tensor, call: Call, products: Products) -> None: ...

    def fused_backward(
        self, grad: Tensor, forest: Forest, grads: FusedGrads, call: Call, products: Products
    ) -> None: ...

    def reach_forward(self, logits: Tensor, roots: Tensor | None, out: Tensor, call: Call) -> None:
        """Write [B, H, T, L]. A tree's row in logits has logits.shape[-1] nodes, of which the first L-1 count."""

    def reach_backward(
        self,
        grad: Tensor,
        logits: Tensor,
        roots: Tensor | None,
        dlogits: Tensor | None,
        droots: Tensor | None,
        call: Call,
    ) -> None:
        """`dlogits` has the shape and dtype of logits."""

    def mix_forward(self, mixture: Mixture, out: Tensor, call: Call) -> None: ...

    def mix_backward(self, grad: Tensor, mixture: Mixture, grads: MixtureGrads, call: Call) -> None: ...

    def oblivious_forward(self, mixture: Mixture, out: Tensor, call: Call) -> None: ...

    def oblivious_backward(self, grad: Tensor, mixture: Mixture, grads: MixtureGrads, call: Call) -> None: ...

    def follow_splits(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, ends: Tensor, shares: Tensor, call: Call
    ) -> None:
        """Follow one path per row and whole tree, going left where the logit is above 0. Inputs share a dtype.

        `ends` (int64 [B, H, T]) gets the leaf's row in leaves viewed as [H * T * L, C]. `shares` (wide [B, H, T])
        gets 1 / T, or NaN where a logit on the path is NaN.
        """

    def follow_logits(self, logits: Tensor, ends: Tensor, shares: Tensor, call: Call, oblivious: bool) -> None:
        """The same from logits."""

    def retrace(self, forest: Forest, out: Tensor, call: Call) -> None:
        """Work out again, along one path per tree, each entry of a hard forest's `out` that is not finite.

        Here `roots` holds the tree weights [B, H, T] in any dtype, and fp64 is allowed.
        """
