"""The whole GrCAN model."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from neuroforest.models.grcan.networks import Decoder, Encoder, dense_network, initialize_for_sigmoids
from neuroforest.models.grcan.presets import preset_architecture
from neuroforest.nn import BoostedForest
from neuroforest.nn.boosted import row_mean
from neuroforest.ops.checks import check_shape


class GrCAN(nn.Module):
    """Maps rows [B, *input_shape] to log-probabilities [B, classes]. Train it on `loss`.

    Args:
        input_shape: (features,), (channels, length) or (channels, height, width)
        preset: "default" or "paper"; each has values for every kind of input
        encoder: a module of your own from a batch of rows to a code of any shape. Its weights are left as they are.
        decoder: a module from that code back to the rows. Your own encoder has none unless you give one.
        settings: replace the preset's values. The paper tunes `activation`, `convolutions`, `dense_layers`,
            `depth`, `trees`, `boost_modules` (0 gives its CAN) and `rho`; `Architecture` lists them all.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        classes: int,
        *,
        preset: str = "default",
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.input_shape = shape = tuple(input_shape)
        self.architecture = chosen = replace(preset_architecture(preset, shape), **settings)
        factory: dict[str, Any] = {"device": device, "dtype": dtype}
        if encoder is None and decoder is None and chosen.convolutions and chosen.reconstruction:
            decoder = Decoder(shape, chosen, **factory)
        self.encoder = Encoder(shape, chosen, **factory) if encoder is None else encoder
        self.decoder = decoder

        code_size = self._code_size(**factory)
        self.dense = dense_network(code_size, chosen, **factory)
        self.forest = BoostedForest(
            chosen.width if chosen.dense_layers else code_size,
            classes,
            trees=chosen.trees,
            depth=chosen.depth,
            heads=chosen.boost_modules,
            rho=chosen.rho,
            leaves=chosen.leaves,
            boost_from=chosen.boost_from,
            per_tree_loss=chosen.per_tree_loss,
            **factory,
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start again, but for an encoder or decoder of your own."""
        ours = [part for part in (self.encoder, self.decoder) if isinstance(part, Encoder | Decoder)]
        layers = [layer for part in (*ours, self.dense) for layer in part]
        for layer in layers:
            if reset := getattr(layer, "reset_parameters", None):
                reset()
        if self.architecture.activation == "sigmoid":
            initialize_for_sigmoids(layers)
        self.forest.reset_parameters()

    def extra_repr(self) -> str:
        return f"input_shape={self.input_shape}"

    def forward(self, x: Tensor) -> Tensor:
        return self.forest(self.features(x))

    def encode(self, x: Tensor) -> Tensor:
        """The encoder's code for rows [B, *input_shape]."""
        check_shape("x", x, (*x.shape[:1], *self.input_shape), "[batch, *input_shape]")
        scale = self.architecture.input_scale
        return self.encoder(x if scale == 1 else x * scale)

    def features(self, x: Tensor) -> Tensor:
        """What the forests see: [B, features]."""
        return self.dense(self._flatten(self.encode(x)))

    def reconstruct(self, x: Tensor) -> Tensor:
        """The rows as the decoder rebuilds them, [B, *input_shape]. A model with no decoder raises ValueError."""
        if self.decoder is None:
            raise ValueError("this GrCAN has no decoder")
        return self.decoder(self.encode(x))

    def loss(self, x: Tensor, target: Tensor, weights: Tensor | None = None) -> Tensor:
        """The boosted forest's loss plus the reconstruction's mean squared error; `weights` [B] scales each row's."""
        code = self.encode(x)
        loss = self.forest.loss(self.dense(self._flatten(code)), target, weights)
        if self.decoder is None:
            return loss
        rebuilt = self.decoder(code)
        check_shape("the decoder's output", rebuilt, x.shape, "x.shape")
        errors = (rebuilt - x).square().flatten(1).mean(1)
        return loss + self.architecture.reconstruction * row_mean(errors, weights)

    def _flatten(self, code: Tensor) -> Tensor:
        if self.architecture.global_pool and code.dim() > 2:
            return code.mean(tuple(range(2, code.dim())))
        return code.movedim(1, -1).flatten(1)  # a channels-last code needs no copy

    @torch.no_grad()
    def _code_size(self, **factory: Any) -> int:
        # A copy in eval mode runs, so that no statistic or mode of the user's encoder changes.
        code = copy.deepcopy(self.encoder).eval()(torch.zeros(1, *self.input_shape, **factory))
        return self._flatten(code).shape[1]
