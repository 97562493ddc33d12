import numpy as np

from neuroforest.reading.labels import match_labels


def test_labels_match_only_where_one_class_fits():
    labels = np.array([">50K.", "yes", "YES", "2.0", "maybe", "maybe"], object)
    indices, matched, unknown = match_labels(labels, [">50K", "yes", "Yes", 2])
    assert indices.tolist() == [0, 1, -1, 3, -1, -1]
    assert matched == {">50K.": ">50K", "2.0": "2"}
    assert unknown == {"YES": 1, "maybe": 2}
