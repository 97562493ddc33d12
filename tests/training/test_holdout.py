import numpy as np

from neuroforest.training.data import Dataset
from neuroforest.training.holdout import split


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
