import pytest
import torch
import torch.nn.functional as F

from neuroforest.training import augment
from neuroforest.training.data import Rows


def rows_of(x, y):
    return Rows(x, y, torch.ones(len(y)), x.device)


def matches(changed, candidates):
    """For each changed row, which one of the candidates it is."""
    same = (changed[:, None] == torch.stack(candidates)).flatten(2).all(2)
    assert (same.sum(1) == 1).all()
    return same.int().argmax(1)


@pytest.mark.parametrize("shape", [(2, 7), (3, 5, 7)])
def test_about_half_of_the_rows_are_flipped(shape):
    row = torch.randn(shape)
    found = matches(augment.flip_at_random(row.expand(400, *shape)), [row, row.flip(-1) if len(shape) == 3 else -row])
    assert found.float().mean().item() == pytest.approx(0.5, abs=0.1)


def test_signals_roll_by_every_amount():
    row = torch.randn(2, 7)
    found = matches(augment.shift_at_random(row.expand(200, 2, 7)), [row.roll(steps, -1) for steps in range(7)])
    assert len(found.unique()) == 7


def test_images_move_in_proportion_to_each_side():
    image = torch.randn(2, 14, 28)
    crops = [F.pad(image, (2, 2, 1, 1))[:, top : top + 14, left : left + 28] for top in range(3) for left in range(5)]
    assert len(matches(augment.shift_at_random(image.expand(200, 2, 14, 28)), crops).unique()) == 15


@pytest.mark.parametrize(("classes_differ_in", "survive"), [("row", True), ("column", False)])
def test_mirroring_is_refused_where_it_swaps_classes(classes_differ_in, survive):
    x, y = torch.rand(200, 1, 6, 6), torch.arange(200) % 2
    x[torch.arange(200), 0, 5 * y] += 1
    assert augment.labels_survive_flips(rows_of(x if classes_differ_in == "row" else x.mT, y)) == survive


def test_rolls_and_negation_suit_tones_but_not_peaks():
    y, time = torch.arange(200) % 2, torch.arange(32)
    tones = torch.sin((2 + 2 * y[:, None]) * time * torch.pi / 16 + 7 * torch.rand(200, 1))
    peaks = 3.0 * ((time - 8 - 16 * y[:, None]).abs() < 3)
    levels = (2.0 * y - 1)[:, None].expand(-1, 32)
    tones, peaks, levels = (rows_of((x + 0.2 * torch.randn(200, 32))[:, None], y) for x in (tones, peaks, levels))
    assert augment.labels_survive_rolls(tones) and augment.labels_survive_flips(tones)
    assert not augment.labels_survive_rolls(peaks)
    assert not augment.labels_survive_flips(levels)
