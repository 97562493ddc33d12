"""Optimisers that suit the device, and the learning-rate schedule."""

import inspect
import math
from typing import Any

import torch
from torch.optim import Optimizer


def make_optimizer(kind: type[Optimizer], groups: list[dict[str, Any]], **settings: Any) -> Optimizer:
    """`kind(groups, **settings)`, fused where torch offers that, and fit for a CUDA graph on a GPU.

    Every group gives its own peak rate as "lr".
    """
    groups = [{**group, "params": list(group["params"]), "peak_lr": group["lr"]} for group in groups]
    groups = [group for group in groups if group["params"]]
    device = groups[0]["params"][0].device
    if device.type in ("cpu", "cuda") and "fused" in inspect.signature(kind).parameters:
        settings["fused"] = True
    if device.type == "cuda":
        settings["capturable"] = True
        for group in groups:  # a graph would freeze a Python number
            group["lr"] = torch.tensor(float(group["lr"]), device=device)
    return kind(groups, **settings)


def scale_rates(optimizer: Optimizer, factor: float) -> None:
    """Set every group's rate to `factor` times its peak."""
    for group in optimizer.param_groups:
        if isinstance(group["lr"], torch.Tensor):
            group["lr"].fill_(factor * group["peak_lr"])
        else:
            group["lr"] = factor * group["peak_lr"]


def warm_cosine(progress: float, warm_up: float = 0.05) -> float:
    """Rise in a line from 0 to 1 over `warm_up`, then fall to 0 along half a cosine."""
    if progress < warm_up:
        return progress / warm_up
    return 0.5 + 0.5 * math.cos(math.pi * (progress - warm_up) / (1 - warm_up))
