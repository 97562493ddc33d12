"""GrCAN: a convolutional autoencoder, dense layers and a boosted forest (Dong et al., arXiv:1806.08079)."""

from neuroforest.models.grcan.model import GrCAN
from neuroforest.models.grcan.presets import Architecture

__all__ = ["Architecture", "GrCAN"]
