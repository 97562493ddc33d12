"""Plain PyTorch: the oracle in tests, and the path for other devices, higher derivatives and torch.func."""

import torch


def why_unavailable(device: torch.device) -> str | None:
    return None
