"""GrCAN's settings, and their preset values for each kind of input."""

import math
from dataclasses import dataclass, replace

from torch import nn

from neuroforest.backends.settings import check_choice

PRESETS = ("default", "paper")
ACTIVATIONS = {"sigmoid": nn.Sigmoid, "relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "relu6": nn.ReLU6, "tanh": nn.Tanh}
MAX_CHANNELS = 512

_LEAST = {
    "convolutions": 0,
    "repeats": 1,
    "channels": 1,
    "kernel_size": 1,
    "dense_layers": 0,
    "width": 1,
    "reconstruction": 0,
    "boost_modules": 0,
}


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Every setting of a GrCAN. The values here are the paper's, for images."""

    activation: str = "sigmoid"
    convolutions: int = 2  # encoder stages, each of which halves the size; 0 leaves out the autoencoder
    repeats: int = 1  # convolutions in a stage
    channels: int = 32  # of the first stage; each later one doubles them, up to MAX_CHANNELS
    kernel_size: int = 3
    batch_norm: bool = False
    input_scale: float = 1.0
    reconstruction: float = 1.0  # weight of the reconstruction loss; 0 leaves out the decoder
    global_pool: bool = False  # the dense layers see the code's mean over positions
    dropout: float = 0.0
    dense_layers: int = 1
    width: int = 256
    trees: int = 50
    depth: int = 6  # levels of splits; the paper counts one less
    boost_modules: int = 1
    rho: float = 1.0
    leaves: str = "probability"
    boost_from: str = "probability"
    per_tree_loss: bool = True

    def __post_init__(self) -> None:
        check_choice("activation", self.activation, tuple(ACTIVATIONS))
        for name, least in _LEAST.items():
            if not least <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be at least {least}, got {getattr(self, name)}")
        if self.kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd, got {self.kernel_size}")

    @property
    def stage_channels(self) -> list[int]:
        return [min(self.channels << stage, max(self.channels, MAX_CHANNELS)) for stage in range(self.convolutions)]


def preset_architecture(preset: str, input_shape: tuple[int, ...]) -> Architecture:
    """The preset for rows of shape (features,), (channels, length) or (channels, height, width)."""
    check_choice("preset", preset, PRESETS)
    if not 1 <= len(input_shape) <= 3 or min(input_shape) < 1:
        raise ValueError(
            f"input_shape must be (features,), (channels, length) or (channels, height, width), got {input_shape}"
        )
    if len(input_shape) == 1:
        return _for_table(preset, input_shape[0])
    if preset == "paper":
        return Architecture() if len(input_shape) == 3 else Architecture(kernel_size=5, input_scale=4.0, dropout=0.3)
    modern = Architecture(
        activation="relu", repeats=2, batch_norm=True, boost_from="log_probability", per_tree_loss=False
    )
    if len(input_shape) == 3:
        return replace(modern, dropout=0.3, leaves="logit")
    return replace(modern, convolutions=3, kernel_size=5, global_pool=True, dropout=0.1)


def _for_table(preset: str, features: int) -> Architecture:
    width = min(max(4 * features, 16), 256)
    small = Architecture(channels=8, width=width, trees=20, depth=4, per_tree_loss=False)
    return small if preset == "paper" else replace(small, convolutions=0, leaves="logit", boost_from="log_probability")
