"""GrCAN's formulas in plain PyTorch, on the parameters of our modules. The tests and the benchmark compare with it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.baselines import reach_by_level
from neuroforest.models import GrCAN
from neuroforest.nn import BoostedForest


def leaf_reach(z: Tensor, weight: Tensor) -> Tensor:
    return reach_by_level(F.linear(z, weight.flatten(0, 1)).unflatten(1, weight.shape[:2]))


def boosted_forest(forest: BoostedForest, z: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The final scores and the loss."""
    base = forest.base
    reach = leaf_reach(z, base.weight)
    if base.leaf_kind == "logit":
        trained = mean = (torch.einsum("btl,tlc->bc", reach, base.leaves) / base.trees**0.5).softmax(-1)
    else:
        trees = torch.einsum("btl,tlc->btc", reach, base.leaves.softmax(-1))
        mean = trees.mean(1)
        trained = trees if forest.per_tree_loss else mean
    loss = -trained[torch.arange(len(y), device=y.device), ..., y].log().mean()

    scores = mean if forest.boost_from == "probability" else mean.log()
    for head in forest.heads:
        residual = (F.one_hot(y, base.out_features) - scores.softmax(-1)).detach()
        output = leaf_reach(z.detach(), head.weight).flatten(1) @ head.leaves.flatten(0, 1) / base.trees
        loss = loss + (residual - output).square().sum(-1).mean()
        scores = scores + forest.rho * output
    return scores, loss


def paper_loss(model: GrCAN, x: Tensor, y: Tensor) -> Tensor:
    """The loss of the `paper` preset, on images, signals or a table."""
    is_image = x.dim() == 4
    convolve, pool, expand = (
        (F.conv2d, F.max_pool2d, F.conv_transpose2d) if is_image else (F.conv1d, F.max_pool1d, F.conv_transpose1d)
    )

    def kernels(network: nn.Module) -> list[tuple[Tensor, Tensor]]:
        layers = [layer for layer in network.children() if hasattr(layer, "weight")]
        return [(layer.weight if is_image else layer.weight[:, :, 0], layer.bias) for layer in layers]

    x = x[:, None] if x.dim() == 2 else x
    code = x * model.architecture.input_scale
    for weight, bias in kernels(model.encoder):
        code = pool(convolve(code, weight, bias, padding=weight.shape[-1] // 2), 2, ceil_mode=True).sigmoid()

    rebuilt = code
    for index, (weight, bias) in enumerate(kernels(model.decoder)):
        rebuilt = expand(rebuilt.sigmoid() if index else rebuilt, weight, bias, stride=2, padding=1)
    rebuilt = rebuilt[..., : x.shape[-2], : x.shape[-1]]

    z = F.dropout(code.movedim(1, -1).flatten(1), model.architecture.dropout, model.training)
    for layer in model.dense:
        if isinstance(layer, nn.Linear):
            z = F.linear(z, layer.weight, layer.bias).sigmoid()
    return boosted_forest(model.forest, z, y)[1] + (x - rebuilt).square().mean()
