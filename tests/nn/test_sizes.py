import pytest
import torch

from neuroforest import models, nn


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.GroupedLinear(-1, 2, groups=2), ValueError, "in_features must be at least 0"),
        (lambda: nn.GroupedLinear(2, 2.5, groups=2), TypeError, "out_features must be an integer"),
        (lambda: nn.BoostedForest(4, 2, heads=1.5), TypeError, "heads must be an integer"),
        (lambda: models.NeuralDecisionTree(4, 2, depth=1.5), TypeError, "depth must be an integer"),
        (lambda: models.TableForest(4, 2, numbers=5), ValueError, "numbers must be at most in_features"),
        (lambda: models.TableForest(4, 2, numbers=-1), ValueError, "numbers must be at least 0"),
        (lambda: nn.NeuralForest(4, 2).balance_penalty(torch.ones(3, 4), smoothing=torch.inf), ValueError, "finite"),
    ],
)
def test_a_bad_size_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_boosted_forest_takes_classes_of_any_integer_type():
    torch.manual_seed(0)
    model, x, target = nn.BoostedForest(4, 2, trees=2, depth=2), torch.randn(6, 4), torch.arange(6) % 2
    assert model.loss(x, target.int()).equal(model.loss(x, target))
