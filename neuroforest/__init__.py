"""Fused kernels for differentiable decision trees."""

from neuroforest import models, nn, ops
from neuroforest.backends import use_backend

__version__ = "0.1.0"
__all__ = ["models", "nn", "ops", "use_backend"]
