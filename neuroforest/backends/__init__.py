"""Four implementations of every op, and the choice among them.

Each back end is a package with `why_unavailable(device)` and one module per family of ops. For an op `name`,
the reference has one differentiable function `name(*tensors, *options)`, and the others have

    name_forward(*tensors, *options, kept) -> Tensor
    name_backward(grad, *tensors, *options, needs, kept) -> one gradient or None per tensor

Tensors arrive checked and contiguous, with autocast and gradients off. In forward, `kept` is a list that
takes whatever backward could reuse, or None; backward must also work when it comes back empty. `needs` says
which gradients are wanted. A gradient may come back in any floating dtype.
"""

from neuroforest.backends.choice import BACKENDS, backend_for, use_backend
from neuroforest.backends.report import describe

__all__ = ["BACKENDS", "backend_for", "describe", "use_backend"]
