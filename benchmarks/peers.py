"""Each peer's layer before and after `neuroforest.accelerate`: python -m benchmarks.peers

A step is zero_grad, forward, loss, backward and Adam. Inference is eval() under no_grad. The two models take turns in
one process, and each time is the least CPU time of one call.
"""

import argparse
import copy
import math
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import neuroforest

FEATURES = 108  # of Adult, one-hot
DEEPTAB_DEPTHS = (5, 6, 7, 8, 8, 9, 10, 11, 11, 12, 13, 14)


class Case(NamedTuple):
    model: nn.Module
    x: Tensor
    loss: Callable[[Any, Tensor], Tensor] = lambda model, x: model(x).square().mean()
    infer: Callable[[Any, Tensor], Tensor] = lambda model, x: model(x)


def odst(tiny: bool, selector: str, gate: str) -> Case:
    from pytorch_tabular.models.common.layers import ODST, activations

    functions = {"choice_function": getattr(activations, selector), "bin_function": getattr(activations, gate)}
    layer = ODST(FEATURES, 4 if tiny else 2048, depth=6, **functions)
    layer.initialize(torch.randn(1000, FEATURES))  # a first call would also run the peer's forward on all those rows
    layer._is_initialized_tensor.data.fill_(1)
    return Case(layer, torch.randn(64, FEATURES))


def deeptab(tiny: bool) -> Case:
    from deeptab.nn.blocks.node import NeuralDecisionTree

    # As in its NDTF, the first tree sees every feature and each other a random number of them.
    widths = [FEATURES, *torch.randint(1, FEATURES, (len(DEEPTAB_DEPTHS) - 1,)).tolist()]
    sizes = zip(widths, DEEPTAB_DEPTHS[: 2 if tiny else None])
    trees = nn.ModuleList(NeuralDecisionTree(width, depth, lamda=0.3, temperature=0.15) for width, depth in sizes)

    def loss(trees: nn.ModuleList, x: Tensor) -> Tensor:
        outputs, penalties = zip(*(tree(x[:, :width], return_penalty=True) for tree, width in zip(trees, widths)))
        return torch.stack(outputs).mean(0).square().mean() + 1e-8 * torch.stack(penalties).sum()

    def infer(trees: nn.ModuleList, x: Tensor) -> Tensor:
        return torch.stack([tree(x[:, :width]) for tree, width in zip(trees, widths)])

    return Case(trees, torch.randn(128, FEATURES), loss, infer)


def torchensemble(tiny: bool, penalty: bool) -> Case:
    from torchensemble._base import BaseTree

    def infer(trees: nn.ModuleList, x: Tensor) -> Tensor:
        return torch.stack([tree(x) for tree in trees]).mean(0)

    def loss(trees: nn.ModuleList, x: Tensor) -> Tensor:
        if not penalty:  # as in its own fit
            return infer(trees, x).square().mean()
        outputs, penalties = zip(*(tree(x, is_training_data=True) for tree in trees))
        return torch.stack(outputs).mean(0).square().mean() + torch.stack(penalties).sum()

    trees = nn.ModuleList(BaseTree(FEATURES, 2, depth=5) for _ in range(1 if tiny else 10))
    return Case(trees, torch.randn(128, FEATURES), loss, infer)


def fff(tiny: bool) -> Case:
    from fastfeedforward import FFF

    return Case(FFF(256, 32, 256, depth=1 if tiny else 6), torch.randn(8 if tiny else 512, 256))


CASES: dict[str, Callable[[bool], Case]] = {
    "ODST, entmax and entmoid": lambda tiny: odst(tiny, "entmax15", "entmoid15"),
    "ODST, sparsemax and sparsemoid": lambda tiny: odst(tiny, "sparsemax", "sparsemoid"),
    "DeepTab, with penalty": deeptab,
    "torchensemble": lambda tiny: torchensemble(tiny, penalty=False),
    "torchensemble, with penalty": lambda tiny: torchensemble(tiny, penalty=True),
    "FFF": fff,
}


def step(case: Case, model: nn.Module, fused_adam: bool) -> Callable[[], None]:
    optimizer = torch.optim.Adam([p for p in model.train().parameters() if p.requires_grad], fused=fused_adam or None)

    def run() -> None:
        optimizer.zero_grad()
        case.loss(model, case.x).backward()
        optimizer.step()

    return run


def inference(case: Case, model: nn.Module, rows: int | None) -> Callable[[], Tensor]:
    model.eval()
    x = case.x[:rows]
    return torch.no_grad()(lambda: case.infer(model, x))


def results(case: Case, model: nn.Module) -> list[Tensor]:
    torch.manual_seed(1)
    x = case.x.clone().requires_grad_()
    loss = case.loss(model.train(), x)
    grads = torch.autograd.grad(loss, [x, *(p for p in model.parameters() if p.requires_grad)])
    return [loss.detach(), *grads, inference(case, model, None)()]


def largest_difference(theirs: list[Tensor], ours: list[Tensor]) -> float:
    """Of the loss, every gradient and the output in eval(), each as a share of its largest value."""
    return max(((a - b).abs().max() / a.abs().max()).item() for a, b in zip(theirs, ours))


def least_seconds(runs: Sequence[Callable[[], object]], turns: int, turn_seconds: float = 0.3) -> list[float]:
    least = [math.inf] * len(runs)
    for _ in range(turns):
        for place, run in enumerate(runs):
            seconds: list[float] = []
            while len(seconds) < 2 or sum(seconds) < turn_seconds:  # the first finds the other's data in the caches
                start = time.process_time()
                run()
                seconds.append(time.process_time() - start)
            least[place] = min(least[place], *seconds)
    return least


def cell(before: float, after: float) -> str:
    theirs, ours = (f"{ms:,.0f}" if ms >= 10 else f"{ms:.2g}" for ms in (before * 1e3, after * 1e3))
    return f"{theirs} → {ours} (**{before / after:.1f}x**)"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the cases whose names start so")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--fused-adam", action="store_true", help="Adam(fused=True) for both, in place of the default")
    parser.add_argument("--tiny", action="store_true", help="shrink every size, to see that it runs")
    options = parser.parse_args(arguments)
    turns = (1, 0) if options.tiny else (options.turns,)
    print("| ms | step | inference | one row | largest difference |\n|---|---|---|---|---|")
    for name, make in CASES.items():
        if not name.startswith(options.only):
            continue
        torch.manual_seed(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            case = make(options.tiny)
        models = case.model, neuroforest.accelerate(copy.deepcopy(case.model), quiet=True)
        difference = largest_difference(*(results(case, model) for model in models))
        cells = [cell(*least_seconds([step(case, model, options.fused_adam) for model in models], *turns))]
        for rows in (None, 1):
            cells.append(cell(*least_seconds([inference(case, model, rows) for model in models], *turns)))
        print(f"| {name} | {' | '.join(cells)} | {difference:.0e} |", flush=True)


if __name__ == "__main__":
    main()
