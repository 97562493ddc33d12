import torch

from neuroforest.models.table_forest import LearnedWarp


def test_the_warp_starts_as_the_identity_and_adds_centred_ramps():
    x = torch.tensor([[0.0, 5], [1, 5], [1, 5], [3, 5]])
    warp = LearnedWarp(2, ramps=4)
    warp.initialize_from(x)
    assert warp(x).equal(x)
    torch.nn.init.ones_(warp.heights)
    torch.testing.assert_close(warp(x) - x, torch.tensor([[-1.0, 0], [0, 0], [0, 0], [1, 0]]))
