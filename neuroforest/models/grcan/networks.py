"""The networks around GrCAN's forest.

Tables and signals run as images of height 1, and all in the channels-last layout: both torch's CPU convolutions
and tensor cores are fastest there.
"""

from collections.abc import Iterable
from itertools import chain, pairwise, repeat
from typing import Any

import torch
from torch import Tensor, nn

from neuroforest.models.grcan.presets import ACTIVATIONS, Architecture


class Encoder(nn.Sequential):
    """Rows [B, *input_shape] to a code [B, channels, height, width]. Each stage halves the size, rounding up."""

    def __init__(self, input_shape: tuple[int, ...], settings: Architecture, **factory: Any) -> None:
        super().__init__()
        self.image_shape = _image_shape(input_shape)
        kernel = _window(input_shape, settings.kernel_size)
        before = self.image_shape[0]
        for channels in settings.stage_channels:
            for step in range(settings.repeats):
                self.append(
                    nn.Conv2d(before, channels, kernel, padding="same", bias=not settings.batch_norm, **factory)
                )
                if step == settings.repeats - 1:  # pooling first leaves less to normalise and activate
                    self.append(nn.MaxPool2d(_window(input_shape, 2), ceil_mode=True))
                if settings.batch_norm:
                    self.append(nn.BatchNorm2d(channels, **factory))
                self.append(ACTIVATIONS[settings.activation]())
                before = channels

    def forward(self, x: Tensor) -> Tensor:
        images = x.reshape(x.shape[0], *self.image_shape)
        return super().forward(images.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1))


class Decoder(nn.Sequential):
    """The encoder's code back to rows [B, *input_shape]."""

    def __init__(self, input_shape: tuple[int, ...], settings: Architecture, **factory: Any) -> None:
        super().__init__()
        self.input_shape = input_shape
        kernel, stride = _window(input_shape, 4), _window(input_shape, 2)
        padding = (stride[0] - 1, 1)
        for before, channels in pairwise([*reversed(settings.stage_channels), _image_shape(input_shape)[0]]):
            if len(self):
                self.append(ACTIVATIONS[settings.activation]())
            self.append(nn.ConvTranspose2d(before, channels, kernel, stride, padding, **factory))

    def forward(self, code: Tensor) -> Tensor:
        _, height, width = _image_shape(self.input_shape)
        return super().forward(code)[..., :height, :width].reshape(code.shape[0], *self.input_shape)


def dense_network(in_features: int, settings: Architecture, **factory: Any) -> nn.Sequential:
    network = nn.Sequential(nn.Dropout(settings.dropout))
    for before, width in pairwise(chain([in_features], repeat(settings.width, settings.dense_layers))):
        network.append(nn.Linear(before, width, bias=not settings.batch_norm, **factory))
        if settings.batch_norm:
            network.append(nn.BatchNorm1d(width, **factory))
        network.append(ACTIVATIONS[settings.activation]())
    return network


@torch.no_grad()
def initialize_for_sigmoids(layers: Iterable[nn.Module]) -> None:
    """A sigmoid has slope 1/4 and mean 1/2. Weights four times the usual size and centring biases undo both."""
    weighted = (layer for layer in layers if isinstance(layer, nn.Conv2d | nn.Linear))
    for index, layer in enumerate(weighted):
        nn.init.normal_(layer.weight, std=4 * layer.weight[0].numel() ** -0.5)
        if layer.bias is not None:
            layer.bias.copy_(layer.weight.flatten(1).sum(1) * (-0.5 if index else 0))


def _image_shape(input_shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(input_shape) == 3:
        return input_shape
    return (input_shape[0] if len(input_shape) == 2 else 1, 1, input_shape[-1])


def _window(input_shape: tuple[int, ...], size: int) -> tuple[int, int]:
    return (size if len(input_shape) == 3 else 1, size)
