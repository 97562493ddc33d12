"""The task that most examples share: scikit-learn's 8 x 8 digits, and a plain training loop."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import Tensor

pixels, labels = load_digits(return_X_y=True)
x, y = torch.tensor(pixels, dtype=torch.float32) / 8 - 0.6, torch.tensor(labels)


def split_rows(seed: int = 0) -> tuple[Tensor, ...]:
    """The numbers of the training rows and of the test rows. It seeds torch too."""
    torch.manual_seed(seed)
    return torch.randperm(len(x)).split([1400, len(x) - 1400])


def fit(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    rows: Tensor,
    epochs: int,
    batch_size: int = 64,
    loss: Callable[..., Tensor] = F.cross_entropy,
) -> None:
    """Lowers loss(the model's output, the labels), and leaves the model in eval()."""
    for _ in range(epochs):
        for batch in rows[torch.randperm(len(rows))].split(batch_size):
            optimizer.zero_grad()
            loss(model(x[batch]), y[batch]).backward()
            optimizer.step()
    model.eval()


def accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(-1) == labels).float().mean()
