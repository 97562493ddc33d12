"""Fused kernels for differentiable decision trees."""

from neuroforest import models, nn, ops
from neuroforest._version import __version__
from neuroforest.backends import use_backend
from neuroforest.peers import accelerate

__all__ = ["__version__", "accelerate", "models", "nn", "ops", "use_backend"]
