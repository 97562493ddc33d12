"""The ways through DeepTab's penalty that its usual sizes do not take."""

import pytest
import torch

from neuroforest.peers.deeptab_penalty import _penalty, sampled_penalty
from tests.peers import layers
from tests.pretend_gpu import pretend_gpus

OPTIONS = 0.15, 0.3, [0.3 / 2**level for level in range(9)]


@pytest.mark.parametrize("sampling", [0.3, 1.0])
def test_rows_that_crowd_into_few_nodes(sampling):
    """Deep nodes then hold sums whose order matters, in whole blocks of the samples and after them."""
    tree = layers.deeptab_tree(10, 4, node_sampling=sampling)
    layers.assert_unchanged_by_accelerate(tree, torch.randn(150, 4), return_penalty=True)


def test_a_nan_reaches_the_penalty():
    x = torch.randn(20, 5)
    x[3, 1] = torch.nan
    penalty, slopes = sampled_penalty(x, torch.randn(511, 5), *OPTIONS)
    assert penalty.isnan() and slopes.isnan().all()


def test_no_rows_give_no_slopes():
    penalty, slopes = sampled_penalty(torch.empty(0, 5), torch.randn(511, 5), *OPTIONS)
    assert penalty > 0 and not slopes.any()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
def test_a_pretend_gpu_gives_the_same():
    x, weight = torch.randn(64, 5), torch.randn(511, 5) / 3
    torch.manual_seed(1)
    expected = sampled_penalty(x, weight, *OPTIONS)
    with pretend_gpus():
        torch.manual_seed(1)
        found = _penalty(x.cuda(), weight.cuda(), *OPTIONS)  # they cannot run a registered op that draws numbers
        assert all(tensor.is_cuda for tensor in found)
        found = [tensor.cpu() for tensor in found]
    torch.testing.assert_close(found, list(expected))
