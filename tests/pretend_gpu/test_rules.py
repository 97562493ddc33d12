"""The pretend GPU refuses what a real one does, and is gone afterwards."""

import pytest
import torch

from neuroforest.backends import backend_for
from tests.pretend_gpu import pretend_gpus

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + torch.ones(3), "same device"),
        (lambda x: x + x.to("cuda:1"), "same device"),
        (lambda x: torch.ones(3)[x.long()], "same device"),
        (lambda x: x[1:].numpy(), "numpy"),
        (lambda x: x.normal_(generator=torch.Generator()), "generator"),
    ],
)
def test_devices_do_not_mix(mistake, message):
    with pretend_gpus(), pytest.raises((RuntimeError, TypeError), match=message):
        mistake(torch.ones(3, device="cuda"))


@pytest.mark.parametrize("wait", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x.cpu(), lambda x: x[0] or 1])
def test_a_capture_refuses_a_wait(wait):
    with pretend_gpus(), pytest.raises(RuntimeError, match="not permitted"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        wait(torch.ones(3, device="cuda"))


def test_a_graph_runs_only_when_replayed_with_frozen_python_values_and_fresh_random_numbers():
    with pretend_gpus():
        total, amounts, graph, draws = torch.zeros((), device="cuda"), [1], torch.cuda.CUDAGraph(), set()
        cpu_state = torch.get_rng_state()
        with torch.cuda.graph(graph):
            draw = torch.rand_like(total.add_(amounts[0]))
        amounts[0] = 100
        for _ in range(3):
            graph.replay()
            draws.add(draw.item())
        assert total.item() == len(draws) == 3
        assert torch.get_rng_state().equal(cpu_state)


def test_nothing_is_left_behind():
    before = dict(vars(torch.cuda)), backend_for("cpu"), backend_for("cuda")
    with pytest.raises(ZeroDivisionError), pretend_gpus():
        x = torch.ones(1, device="cuda")
        assert (x.is_cuda, backend_for("cuda")) == (True, "cpu")
        raise ZeroDivisionError
    assert (dict(vars(torch.cuda)), backend_for("cpu"), backend_for("cuda")) == before
    assert not (x.is_cuda or torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack())
