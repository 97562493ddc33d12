"""A whole training step of GrCAN at the paper's configuration: loss, gradients and Adam, on 200 rows."""

from collections.abc import Callable
from functools import partial

import pytest
import torch
from torch import Tensor

from benchmarks import plain_grcan
from benchmarks.harness import OURS, Bench, contenders
from neuroforest.models import GrCAN
from neuroforest.training.optimizers import make_optimizer

ROWS = 200
DATA = {"fashion": ((1, 28, 28), 10), "epileptic": ((1, 178), 5)}


def time_step(bench: Bench, data: str, dtype: torch.dtype, loss_of: Callable[[GrCAN, Tensor, Tensor], Tensor]) -> None:
    shape, classes = DATA[data]
    halved = dtype.itemsize == 2  # half precision means autocast
    factory = {"device": bench.device, "dtype": torch.float32 if halved else dtype}
    model = GrCAN(shape, classes, preset="paper", **factory)
    rows = bench.sized(ROWS)
    x, y = torch.rand(rows, *shape, **factory), torch.randint(classes, (rows,), device=bench.device)
    # A tiny rate keeps the gates soft however many rounds run, so that every contender meets the same numbers.
    optimizer = make_optimizer(torch.optim.Adam, [{"params": model.parameters(), "lr": 1e-6}])
    autocast = partial(torch.autocast, bench.device.type, dtype if halved else None, halved, cache_enabled=False)

    @torch.compiler.disable
    def update(loss: Tensor) -> None:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def step() -> None:
        with autocast():
            loss = loss_of(model, x, y)
        update(loss)

    bench(step)


@pytest.mark.wide
@contenders("eager", "compiled")
@pytest.mark.parametrize("data", DATA)
def test_grcan_step(bench: Bench, contender: str, data: str, dtype: torch.dtype) -> None:
    time_step(bench, data, dtype, GrCAN.loss if contender == OURS else plain_grcan.paper_loss)


@pytest.mark.wide
@pytest.mark.parametrize("contender", ["eager"])
@pytest.mark.parametrize("data", DATA)
def test_grcan_step_with_plain_forests(bench: Bench, contender: str, data: str, dtype: torch.dtype) -> None:
    """Our networks with the transcription's forests: this parts the kernels' gain from the memory layout's."""

    def loss_of(model: GrCAN, x: Tensor, y: Tensor) -> Tensor:
        code = model.encode(x)
        features = model.dense(code.movedim(1, -1).flatten(1))
        return plain_grcan.boosted_forest(model.forest, features, y)[1] + (model.decoder(code) - x).square().mean()

    time_step(bench, data, dtype, loss_of)
