import numpy as np
import pytest

from neuroforest.training import explanations
from neuroforest.training.explanations import Background

COLUMN_OF = np.array([0, 1, 2, 3, 4, 4, 4])  # the last column is one-hot
random = np.random.default_rng(0)
X = np.column_stack([random.normal(size=(2000, 4)), np.eye(3)[random.integers(0, 3, 2000)]]).astype(np.float32)


def additive_terms(x):
    """A line, a hard step, a wave, nothing, and a category's effect."""
    return np.stack([2 * x[:, 0], x[:, 1] > 0.5, np.sin(3 * x[:, 2]), 0 * x[:, 3], x[:, 4:] @ [0, 1, -2]], axis=1)


def additive(x):
    return additive_terms(x).sum(axis=1, keepdims=True)


def entangled(x):
    return np.stack([(x[:, 0] > 0) ^ (x[:, 1] > 0) ^ (x[:, 5] > 0), x[:, 0] * x[:, 2].astype(float)], axis=1)


def background_for(raw):
    return Background.like(X, raw, COLUMN_OF)


def test_each_term_of_a_sum_gets_its_distance_from_its_mean():
    background, terms = background_for(additive), additive_terms(X)
    expected = terms - terms.mean(axis=0)
    np.testing.assert_allclose(background.shares(additive, X[:50], COLUMN_OF)[..., 0], expected[:50], atol=0.1)
    np.testing.assert_allclose(background.mean_sizes(additive, COLUMN_OF)[:, 0], abs(expected).mean(axis=0), atol=0.05)


def test_shares_add_up_across_hard_splits_and_leave_unused_columns_out():
    background = background_for(entangled)
    x = np.concatenate([X[:50], background.references])
    shares = background.shares(entangled, x, COLUMN_OF)
    baseline = entangled(background.references).mean(axis=0)
    np.testing.assert_allclose(shares.sum(axis=1), entangled(x) - baseline, atol=1e-12)
    assert not shares[:, [2, 3], 0].any() and not shares[:, [1, 3, 4], 1].any()


def test_two_columns_share_their_product_evenly():
    zeros = np.zeros((8, 7), np.float32)
    shares = Background(zeros, zeros).shares(entangled, X[:20], COLUMN_OF)[..., 1]
    np.testing.assert_allclose(shares[:, [0, 2]], entangled(X[:20])[:, [1, 1]] / 2)


def test_a_row_has_the_same_shares_alone_and_in_any_batch(monkeypatch):
    background = background_for(entangled)
    together = background.shares(entangled, X[:9], COLUMN_OF)
    np.testing.assert_array_equal(background.shares(entangled, X[4:5], COLUMN_OF), together[4:5])
    monkeypatch.setattr(explanations, "VALUES_AT_ONCE", 40)
    np.testing.assert_array_equal(background.shares(entangled, X[:9], COLUMN_OF), together)


def test_importances_from_fewer_chains_keep_their_order(monkeypatch):
    monkeypatch.setattr(explanations, "STEPS_FOR_IMPORTANCES", 1)
    assert background_for(additive).mean_sizes(additive, COLUMN_OF)[:, 0].argsort().tolist() == [3, 1, 2, 4, 0]


@pytest.mark.parametrize("rows", [40, 2000])
def test_the_background_has_whole_cells_and_no_training_row(rows):
    background = Background.like(X[:rows], additive, COLUMN_OF)
    for made_up in (background.references, background.sample):
        assert (made_up[:, 4:].sum(axis=1) == 1).all()
        assert not (made_up[:, None] == X).all(axis=2).any()
