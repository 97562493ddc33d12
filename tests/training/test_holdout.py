import numpy as np

from neuroforest.training.data import Dataset
from neuroforest.training.holdout import assign_folds, split


def test_a_split_is_stratified_exact_and_keeps_a_lone_class_for_training():
    targets = np.repeat([0, 1, 2], [80, 20, 1])
    kept, held = split(Dataset(np.zeros((101, 1)), targets), 25, seed=0)
    assert sorted([*kept, *held]) == list(range(101))
    assert np.bincount(targets[held], minlength=3).tolist() == [20, 5, 0]
    assert held.tolist() != split(Dataset(np.zeros((101, 1)), targets), 25, seed=1)[1].tolist()


def test_a_split_keeps_groups_whole():
    groups = np.random.default_rng(0).integers(0, 30, 300)
    kept, held = split(Dataset(np.zeros((300, 1)), groups % 3, groups=groups), 0.2, seed=0)
    assert not set(groups[kept]) & set(groups[held])
    assert 60 <= len(held) < 80


def test_folds_are_stratified_and_every_class_trains_in_each():
    targets = np.repeat([0, 1, 2, 3], [400, 100, 2, 1])
    folds = assign_folds(Dataset(np.arange(503.0)[:, None], targets), 5, 0.2, seed=0)
    assert (folds < 0).sum() == 4
    for fold in range(5):
        assert set(targets[folds != fold]) == {0, 1, 2, 3}
        np.testing.assert_allclose(np.bincount(targets[folds == fold])[:2], [80, 20], atol=4)


def test_groups_and_copies_stay_in_one_fold():
    random = np.random.default_rng(0)
    x, groups = random.normal(size=(300, 2)), random.integers(0, 100, 300)
    x[280:] = x[:20]
    folds = assign_folds(Dataset(x, x[:, 0], groups=groups, regression=True), 5, 0.2, seed=0)
    assert set(folds) >= {0, 1, 2, 3, 4}
    assert all(len(set(folds[groups == group])) == 1 for group in set(groups))
    assert folds[280:].tolist() == folds[:20].tolist()
