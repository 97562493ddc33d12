import pytest
import torch
from torch.testing import assert_close

from neuroforest.models import TableForest
from neuroforest.models.mixed_forest import FEW_ROWS, Ranks, TableForests


@pytest.mark.parametrize("numbers", [0, 3])
def test_each_member_is_a_table_forest(numbers):
    torch.manual_seed(0)
    x, sizes = torch.randn(40, 5), {"numbers": numbers, "trees": 4, "depth": 3, "ramps": 6, "noise": 0.1}
    together, alone = TableForests(5, 2, members=3, **sizes).eval(), TableForest(5, 2, **sizes).eval()
    together.initialize_from(x)
    for parameter in together.parameters():
        parameter.data.normal_()
    last = {f"forest.{name}": value[-4:] for name, value in together.forest.state_dict().items()}
    last |= {"warp.heights": together.warp.heights[:, -1], "scale": together.scale[-1, 0]}
    alone.load_state_dict(together.state_dict() | last, strict=False)
    assert_close(together(x)[2], alone(x))
    assert_close(together(x, slice(2, 3))[0], alone(x))
    assert_close(together.mean(x[:FEW_ROWS]), together(x).mean(0)[:FEW_ROWS])


def test_ranks_spread_a_skewed_column_and_leave_flags_alone():
    steps = torch.linspace(0, 1, 1001)
    x = torch.stack([(20 * steps).exp(), (steps > 0.75).float(), torch.zeros(1001), (steps > 0.5).float()], dim=1)
    ranks = Ranks(3)
    ranks.initialize_from(x)
    assert_close(ranks(x)[:, 0], steps, atol=1e-3, rtol=0)
    assert_close(ranks(x)[:, 1].unique(), torch.tensor([0.75 / 4, 0.875 / 2 + 0.5]), atol=1e-3, rtol=0)
    assert ranks(x)[:, 3].equal(x[:, 3])
    beyond = torch.tensor([[-1e9] * 4, [1e12] * 4])
    assert ranks(beyond)[:, :3].equal(ranks(x[[0, -1]])[:, :3])
