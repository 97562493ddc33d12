import numpy as np
import pytest
import torch
from sklearn import metrics

from neuroforest.training.objectives import Classes, Labels, Poisson, Quantile, SquaredError

ROWS = 400
generator = torch.Generator().manual_seed(0)
VALUES = torch.randn(ROWS, 2, generator=generator)
WEIGHTS = torch.rand(ROWS, generator=generator) + 0.5
CASES = {
    "two classes": (Classes(2), (VALUES[:, 0] > 0.5).long(), metrics.log_loss),
    "three classes": (Classes(3), (VALUES > 0).sum(dim=1), metrics.log_loss),
    "labels": (Labels(2), (VALUES > 0.5).float(), lambda y, p: 2 * metrics.log_loss(y.ravel(), p.ravel())),
    "squared": (SquaredError(2), VALUES + 1, lambda y, p: 2 * metrics.mean_squared_error(y, p)),
    "absolute": (Quantile(2, 0.5), VALUES + 1, lambda y, p: 2 * metrics.mean_absolute_error(y, p)),
    "quantile": (Quantile(2, 0.9), VALUES, lambda y, p: 4 * metrics.mean_pinball_loss(y, p, alpha=0.9)),
    "poisson": (Poisson(1), VALUES[:, :1].exp().floor(), lambda y, p: metrics.mean_poisson_deviance(y, p) / 2),
}
cases = pytest.mark.parametrize(("objective", "y", "metric"), CASES.values(), ids=CASES)


@cases
def test_the_loss_of_each_stacked_model_is_scikit_learns(objective, y, metric):
    raw = torch.randn(3, ROWS, objective.width, generator=torch.Generator().manual_seed(1))
    expected = [metric(y.numpy(), each.numpy()) for each in objective.link(raw)]
    np.testing.assert_allclose(objective.losses(raw, y).mean(dim=1), expected, rtol=1e-5)


@cases
def test_no_constant_beats_the_start(objective, y, metric):
    start, steps = objective.start(y, WEIGHTS), 0.02 * torch.eye(objective.width)
    constants = torch.cat([start[None], start + steps, start - steps])
    assert (objective.losses(constants[:, None].expand(-1, ROWS, -1), y) @ WEIGHTS).argmin() == 0


@cases
def test_newtons_steps_lead_to_the_start(objective, y, metric):
    raw = torch.zeros(ROWS, objective.width)
    for _ in range(60):
        gradients, curvatures = objective.derivatives(raw, y)
        raw = raw - 0.3 * (WEIGHTS @ gradients) / (WEIGHTS @ curvatures)
    torch.testing.assert_close(objective.link(raw[0]), objective.link(objective.start(y, WEIGHTS)), atol=0.02, rtol=0)


def test_two_classes_take_log_odds_or_a_logit_each():
    objective, y, _ = CASES["two classes"]
    odds = VALUES.diff(dim=1)
    torch.testing.assert_close(objective.link(odds), objective.link(VALUES))
    torch.testing.assert_close(objective.losses(odds, y), objective.losses(VALUES, y))


def test_members_offsets_do_not_widen_the_quantile_of_their_mean():
    y, folds = torch.linspace(0, 1, 2000)[:, None], torch.arange(2000) % 2
    raw = 10.0 * (2 * folds[:, None] - 1)
    assert Quantile(1, 0.9).correction(raw, y, torch.ones(2000), folds).item() == pytest.approx(0.9, abs=0.002)


def test_the_correction_makes_a_quantile_cover_its_level():
    objective, raw = Quantile(2, 0.9), VALUES.flip(0)
    covered = (raw + objective.correction(raw, VALUES, torch.ones(ROWS)) >= VALUES).float().mean(dim=0)
    np.testing.assert_allclose(covered, 0.9, atol=1.5 / ROWS)
