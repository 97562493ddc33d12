"""one_path and initialize_forests, and initialisation under DistributedDataParallel."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.testing import assert_close

from neuroforest.backends.gates import GATES
from neuroforest.nn import NeuralForest, ObliviousForest, initialize_forests, one_path


def stack(gate="sigmoid"):
    first = ObliviousForest(5, 6, trees=4, depth=3, gate=gate)
    return nn.Sequential(first, NeuralForest(6, 2, trees=4, depth=7, gate=gate, features_per_tree=3))


@pytest.mark.parametrize("gate", GATES)
def test_one_path_equals_the_saturated_forest_and_leaves_the_model_alone(gate):
    model, x = stack(gate).double(), torch.randn(20, 5, dtype=torch.float64)
    found = one_path(model)(x)
    assert not found.requires_grad
    assert all(layer.gate == gate and layer.training and layer.leaves.requires_grad for layer in model)
    with torch.no_grad():
        model[0].log_temperature -= 30
        model[1].weight *= 1e12
    assert_close(found, model(x))


def test_one_path_hardens_before_a_model_prepares_for_inference():
    class Prepared(nn.Sequential):
        def train(self, mode=True):
            self.prepared_for = self[0].gate
            return super().train(mode)

    assert one_path(Prepared(*stack())).prepared_for == "hard"


def test_initialize_forests_gives_each_layer_its_own_input():
    model, by_hand, x = stack(), stack(), 50 + torch.randn(20, 5)
    by_hand.load_state_dict(model.state_dict())
    torch.manual_seed(1)
    initialize_forests(model, x)
    torch.manual_seed(1)
    by_hand[0].initialize_from(x)
    by_hand[1].initialize_from(by_hand[0](x))
    model(torch.randn(20, 5))
    assert_close(model.state_dict(), by_hand.state_dict())


def test_a_model_with_no_forest_is_refused():
    with pytest.raises(ValueError, match="no forest layer in Linear"):
        one_path(nn.Linear(2, 2))
    with pytest.raises(ValueError, match="no forest with biases or thresholds in NeuralForest"):
        initialize_forests(NeuralForest(2, 2, bias=False), torch.randn(3, 2))


def train_one_rank(rank, folder):
    dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=2)
    torch.manual_seed(rank)
    model, x = stack(), rank + torch.randn(20, 5)
    initialize_forests(model, x)
    torch.save(model.state_dict(), folder / f"initialised{rank}.pt")
    wrapped = nn.parallel.DistributedDataParallel(model)
    (wrapped(x) * wrapped(-x)).sum().backward()
    gradients = [parameter.grad for parameter in model.parameters()]
    torch.save([model.state_dict(), gradients], folder / f"trained{rank}.pt")
    dist.destroy_process_group()


def test_every_rank_trains_from_the_first_ranks_initialisation(tmp_path):
    torch.multiprocessing.spawn(train_one_rank, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"trained{rank}.pt") for rank in range(2))
    assert_close(first, second, rtol=0, atol=0)
    assert_close(second[0], torch.load(tmp_path / "initialised0.pt"), rtol=0, atol=0)
