"""Other libraries' tree layers on our kernels. None of those libraries is imported."""

from neuroforest.peers.whole_model import accelerate

__all__ = ["accelerate"]
