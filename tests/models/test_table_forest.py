import pytest
import torch

from neuroforest.models.table_forest import LearnedWarp, TableForest


def test_the_warp_starts_as_the_identity_and_adds_centred_ramps():
    x = torch.tensor([[0.0, 5], [1, 5], [1, 5], [3, 5]])
    warp = LearnedWarp(2, ramps=4)
    warp.initialize_from(x)
    assert warp(x).equal(x)
    torch.nn.init.ones_(warp.heights)
    torch.testing.assert_close(warp(x) - x, torch.tensor([[-1.0, 0], [0, 0], [0, 0], [1, 0]]))


@pytest.mark.parametrize("numbers", [0, 2, 4])
def test_rows_may_have_any_leading_axes(numbers):
    torch.manual_seed(0)
    model, x = TableForest(4, 2, numbers=numbers, trees=2, depth=2).eval(), torch.randn(3, 9, 4)
    model.initialize_from(x)
    torch.nn.init.normal_(model.warp.heights)
    assert model.features(x).flatten(0, 1).allclose(model.features(x.flatten(0, 1)))
    torch.testing.assert_close(model(x[1, 8]), model(x)[1, 8])
    with pytest.raises(ValueError, match="in_features"):
        model(x[..., :3])
