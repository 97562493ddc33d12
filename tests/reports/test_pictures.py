import numpy as np
import pytest
import torch

from neuroforest.models import GrCAN
from neuroforest.reports.pictures import model_figures
from neuroforest.training.data import Rows


@pytest.mark.parametrize("shape", [(5,), (1, 5, 6), (3, 5, 6)])
def test_the_picture_shows_a_row_of_each_class_and_its_reconstruction(shape):
    model = GrCAN(shape, 2, preset="paper", trees=4, depth=2, width=16, channels=4).eval().requires_grad_(False)
    x = torch.rand(4, *shape)
    rows = Rows(x, torch.tensor([1, 1, 0, 0]), torch.ones(4), x.device)
    axes = model_figures(model, rows, ["$a", "b"])["reconstructions"].axes
    rebuilt = model.reconstruct(x)[2]
    if len(shape) == 1:
        drawn, expected = axes[0].lines[1].get_ydata(), rebuilt
    else:
        drawn, expected = axes[2].images[0].get_array(), rebuilt.clamp(0, 1).movedim(0, -1).squeeze(-1)
    np.testing.assert_allclose(drawn, expected, atol=1e-6)
