"""Four implementations of every op, and the choice among them.

The way from an op to its kernel: `operations.py` names the op's field in a `Backend`, and each back end's
`backend.py` fills that field. `interface.py` has the contract.
"""

from neuroforest.backends.choice import BACKENDS, backend_for, use_backend
from neuroforest.backends.report import describe

__all__ = ["BACKENDS", "backend_for", "describe", "use_backend"]
