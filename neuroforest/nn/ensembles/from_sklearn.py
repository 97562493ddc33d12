"""scikit-learn's trees, forests and boosting. treelite is given a shallow copy, less whatever it would misread."""

import copy
from numbers import Real
from typing import Any

import numpy as np

from neuroforest.nn.ensembles.arrays import Ensemble, import_treelite, just_below, read_treelite


def read_sklearn(fitted: Any) -> Ensemble:
    from sklearn import ensemble, tree
    from sklearn.utils.validation import check_is_fitted

    readers = {
        (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor): _one_tree,
        (ensemble.RandomForestClassifier, ensemble.RandomForestRegressor): _forest,
        (ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor): _forest,
        (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor): _boosting,
        (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor): _histogram_boosting,
    }
    for kinds, read in readers.items():
        if isinstance(fitted, kinds):
            check_is_fitted(fitted)
            return read(copy.copy(fitted))
    raise TypeError(
        f"{type(fitted).__name__} cannot be reproduced. Of scikit-learn's models, from_ensemble takes decision trees, "
        "random forests, extra trees, gradient boosting and histogram gradient boosting."
    )


def _one_tree(tree: Any) -> Ensemble:
    from sklearn import base, ensemble

    forest = ensemble.RandomForestClassifier() if base.is_classifier(tree) else ensemble.RandomForestRegressor()
    forest.estimators_, forest.n_features_in_, forest.n_outputs_ = [tree], tree.n_features_in_, tree.n_outputs_
    forest.n_classes_ = getattr(tree, "n_classes_", None)
    return _forest(forest)


def _forest(model: Any) -> Ensemble:
    # treelite reads as many trees as were asked for, and early stopping leaves fewer.
    model.n_estimators = len(model.estimators_)
    return read_treelite(import_treelite().sklearn.import_model(model), fp32_input=True)


def _boosting(model: Any) -> Ensemble:
    from sklearn.dummy import DummyClassifier, DummyRegressor

    start = model.init_
    is_dummy = isinstance(start, DummyClassifier | DummyRegressor) and start.strategy != "stratified"
    if not is_dummy and not isinstance(start, str):
        raise ValueError(f"init={start!r} cannot be reproduced: the trees must start from a constant")
    bias = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0]
    model.init_ = "zero"
    ensemble = _forest(model)
    ensemble.bias = bias
    return ensemble


def _histogram_boosting(model: Any) -> Ensemble:
    # Its trees see the categorical columns first, each as a position among the categories that fitting met.
    preprocessor, model._preprocessor = model._preprocessor, None
    if len(getattr(model, "classes_", ())) == 1:  # it is fitted as two
        model.classes_ = np.arange(2)
    ensemble = read_treelite(import_treelite().sklearn.import_model(model))
    if preprocessor is not None:
        order = np.argsort(~model.is_categorical_, kind="stable")
        ensemble.feature = order[ensemble.feature]
        for column, known in zip(order, preprocessor.named_transformers_["encoder"].categories_):
            ensemble.recoding += [(column, *entry) for entry in _positions(known)]
    return ensemble


def _positions(known: np.ndarray) -> list[tuple[float, float, float]]:
    """Ranges that turn each known category into its position, and every other number into a gap."""
    labels = [label for label in known.tolist() if label is not None and label == label]
    # x can hold no text, so there it holds the positions themselves.
    values = np.array(labels if all(isinstance(label, Real) for label in labels) else range(len(labels)), np.float64)
    if (np.diff(values) <= 0).any():
        raise ValueError("categories that float64 cannot tell apart cannot be reproduced")
    lows, highs = [-np.inf, *-just_below(-values)], [*just_below(values), np.inf]
    unknown = [(low, high, np.nan) for low, high in zip(lows, highs) if low <= high]
    return unknown + [(value, value, position) for position, value in enumerate(values)]
