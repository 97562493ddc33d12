"""An imported model gives its source's raw output on every row, or is refused."""

import copy
import sys
from functools import partial

import numpy as np
import pytest
import torch
from sklearn import dummy, ensemble, linear_model, tree

from neuroforest.nn import AxisForest

treelite = pytest.importorskip("treelite")
lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost")
pd = pytest.importorskip("pandas")

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

ROWS, CODES = 400, [1, 4]
draw = np.random.default_rng(0)
FULL = np.column_stack(
    [
        draw.normal(size=ROWS),
        draw.integers(0, 40, ROWS),
        draw.integers(-2, 3, ROWS),
        1e6 + draw.lognormal(size=ROWS),
        draw.integers(0, 5, ROWS),
        draw.normal(size=ROWS) * (draw.random(ROWS) < 0.5),
    ]
)
GAPS = (draw.random(FULL.shape) < 0.1) & (np.arange(6) != 2)
X = np.where(GAPS, np.nan, FULL)
Y = np.sin(FULL * [2, 7, 1, 1, 5, 3]).sum(1) + (FULL[:, 2] < 0) + 3 * GAPS[:, 0] + 2 * (FULL[:, 5] == 0)
TWO, THREE = (np.quantile(Y, 0.7) < Y).astype(int), np.digitize(Y, np.quantile(Y, [0.2, 0.6]))
ODD_VALUES = [0, -0.0, 1e-36, -1e-36, 1e-35, -1e-35, -0.5, -1, 0.5, 1.5, 41, 64, 1e9, -999, 1e30, -1e30]


def awkward_rows(forest, x, dtype, gaps):
    """Rows of x, and rows made of odd values and of those on and beside each threshold, in both precisions."""
    draw, columns = np.random.default_rng(1), []
    for column in range(x.shape[1]):
        exact = forest.origin[forest.feature == column].numpy()
        exact = exact[np.abs(exact) < 1e38]
        if column in CODES:  # one step in float64 below a whole number is no category
            exact = exact[exact != 0]
        both = (exact, exact.astype(np.float32))
        near = [np.nextafter(values, values.dtype.type(to)) for values in both for to in (-np.inf, np.inf)]
        kinds = [x[:, column], np.concatenate([*both, *near, [0]]), ODD_VALUES + [np.nan] * (4 * gaps)]
        columns.append(
            np.choose(draw.choice(3, 1000, p=[0.4, 0.45, 0.15]), [draw.choice(kind, 1000) for kind in kinds])
        )
    return np.concatenate([x, np.column_stack(columns)]).astype(dtype)


def assert_output(forest, rows, expected):
    found = forest(torch.from_numpy(rows)).detach().numpy()
    expected = expected.reshape(len(rows), -1)
    np.testing.assert_allclose(
        found, expected, rtol=0, atol=1e-5 * np.abs(expected).max(), equal_nan=False, strict=False
    )
    assert found.shape == expected.shape


def assert_reproduces(fitted, raw, x=X):
    forest = AxisForest.from_state_dict(AxisForest.from_ensemble(fitted).state_dict())
    for layer, dtype in [(forest, np.float32), (copy.deepcopy(forest).double(), np.float64)]:
        rows = awkward_rows(forest, x, dtype, gaps=np.isnan(x).any())
        assert_output(layer, rows, raw(rows))
    return forest


def sklearn_raw(model):
    method = next(
        filter(None, (getattr(model, name, None) for name in ("decision_function", "predict_proba", "predict")))
    )
    return lambda rows: np.hstack(out) if isinstance(out := method(rows), list) else out


FOREST = {"n_estimators": 3, "max_leaf_nodes": 40}
STOPS = {"n_estimators": 100, "n_iter_no_change": 1, "tol": 0.2}
HISTOGRAM = {"max_iter": 4, "min_samples_leaf": 5}
SKLEARN = {
    "tree": (tree.DecisionTreeRegressor(), X, Y),
    "extra tree": (tree.ExtraTreeClassifier(), X, THREE),
    "one leaf": (tree.DecisionTreeRegressor(), X, 0 * Y + 3),
    "forest": (ensemble.RandomForestRegressor(**FOREST), X, Y),
    "forest, two targets": (ensemble.RandomForestRegressor(**FOREST), X, np.c_[Y, TWO]),
    "forest, two classes": (ensemble.RandomForestClassifier(**FOREST, class_weight="balanced"), FULL, TWO),
    "forest, one class": (ensemble.RandomForestClassifier(**FOREST), X, 0 * TWO),
    "forest, unlike targets": (ensemble.RandomForestClassifier(**FOREST), X, np.c_[TWO, THREE, TWO]),
    "extra trees": (ensemble.ExtraTreesClassifier(**FOREST), X, THREE),
    "boosting": (ensemble.GradientBoostingRegressor(n_estimators=5, loss="huber"), FULL, Y),
    "boosting, stopped": (ensemble.GradientBoostingRegressor(**STOPS), FULL, Y),
    "boosting, classes": (ensemble.GradientBoostingClassifier(**STOPS), FULL, THREE),
    "boosting, exponential": (ensemble.GradientBoostingClassifier(n_estimators=5, loss="exponential"), FULL, TWO),
    "boosting from zero": (ensemble.GradientBoostingClassifier(n_estimators=5, init="zero"), FULL, TWO),
    "boosting from a dummy": (
        ensemble.GradientBoostingClassifier(n_estimators=3, init=dummy.DummyClassifier(strategy="most_frequent")),
        FULL,
        THREE,
    ),
    "histogram": (ensemble.HistGradientBoostingRegressor(**HISTOGRAM), X, Y),
    "histogram, infinities": (
        ensemble.HistGradientBoostingRegressor(**HISTOGRAM),
        np.where(GAPS, np.copysign(np.inf, FULL), FULL),
        Y,
    ),
    "histogram, one class": (ensemble.HistGradientBoostingClassifier(**HISTOGRAM), X, 0 * TWO),
    "histogram, stopped": (ensemble.HistGradientBoostingClassifier(early_stopping=True, tol=1), X, TWO),
    "histogram, codes": (ensemble.HistGradientBoostingClassifier(**HISTOGRAM, categorical_features=CODES), X, THREE),
    "histogram, any numbers as categories": (
        ensemble.HistGradientBoostingRegressor(**HISTOGRAM, categorical_features=[1, 2, 4]),
        X * [1, 2**30, 1, 1, 0.1, 1],
        Y,
    ),
}


@pytest.mark.parametrize("name", SKLEARN)
def test_sklearn(name):
    model, x, y = SKLEARN[name]
    model = copy.deepcopy(model).set_params(random_state=0).fit(x, y)
    before = dict(vars(model))
    assert_reproduces(model, sklearn_raw(model), x)
    assert all(value is before[key] for key, value in vars(model).items())


@pytest.mark.parametrize("loss", ["poisson", "gamma", "quantile"])
def test_histogram_boosting_gives_its_margin(loss):
    model = ensemble.HistGradientBoostingRegressor(**HISTOGRAM, loss=loss, quantile=0.8).fit(X, np.exp(Y / 3))
    assert_reproduces(model, model.predict if loss == "quantile" else lambda rows: np.log(model.predict(rows)))


def test_no_row_passes_a_threshold_of_nan():
    model = ensemble.HistGradientBoostingRegressor(**HISTOGRAM).fit(X, Y)
    model._predictors[0][0].nodes["num_threshold"][0] = np.nan  # as binning infinite values can leave it
    assert_reproduces(model, model.predict, np.where(FULL < -1, -np.inf, X))


def squared_error(scores, data):
    target = data.get_label()
    return scores - (target if scores.ndim == 1 else np.eye(3)[target.astype(int)]), np.ones_like(scores)


LIGHTGBM = {
    "default": ({}, Y),
    "no gaps": ({"use_missing": False}, Y),
    "zero as missing": ({"zero_as_missing": True}, Y),
    "one leaf": ({"min_data_in_leaf": ROWS}, Y),
    "subnormal gains": ({}, Y * 1e-20),
    "dart": ({"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0}, Y),
    "goss": ({"data_sample_strategy": "goss", "learning_rate": 0.5}, Y),
    "square root": ({"reg_sqrt": True}, Y),
    "poisson": ({"objective": "poisson"}, THREE),
    "binary": ({"objective": "binary", "sigmoid": 2}, TWO),
    "classes": ({"objective": "multiclass", "num_class": 3}, THREE),
    "one against all": ({"objective": "multiclassova", "num_class": 3}, THREE),
    "own objective": ({"objective": squared_error}, Y),
    "own objective, classes": ({"objective": squared_error, "num_class": 3}, THREE),
}
QUIET = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 5, "min_data_per_group": 5, "cat_smooth": 1}


def lightgbm_booster(options, y, x=X, codes=CODES, rounds=4, **more):
    return lightgbm.train(QUIET | options, lightgbm.Dataset(x, y, categorical_feature=codes), rounds, **more)


@pytest.mark.parametrize("name", LIGHTGBM)
def test_lightgbm(name):
    booster = lightgbm_booster(*LIGHTGBM[name])
    assert_reproduces(booster, partial(booster.predict, raw_score=True))


@pytest.mark.parametrize("name", ["threshold", "leaf_value", "left_child", "split_feature", "Tree", "colour=red"])
def test_lightgbm_columns_may_be_named_like_the_fields_of_its_text(name):
    booster = lightgbm_booster({}, Y, pd.DataFrame(X, columns=[name, *"bcdef"]))
    assert_reproduces(booster, booster.predict)


def test_lightgbm_random_forest_gives_the_mean():
    booster = lightgbm_booster({"boosting": "rf", "bagging_fraction": 0.5, "bagging_freq": 1}, Y)
    assert_reproduces(booster, booster.predict)


def test_lightgbm_stops_at_its_best_iteration():
    held_out = {"valid_sets": [lightgbm.Dataset(X, -Y)], "callbacks": [lightgbm.early_stopping(2, verbose=False)]}
    booster = lightgbm_booster({}, Y, codes="auto", keep_training_booster=True, **held_out)
    assert assert_reproduces(booster, booster.predict).trees < booster.num_trees()


def test_depth_over_forty():
    x = np.arange(70.0)[:, None]
    y = (-1.6) ** x[:, 0]
    one_row_leaves = {"min_data_in_leaf": 1, "min_data_in_bin": 1, "num_leaves": 70, "boost_from_average": False}
    models = [
        lightgbm_booster(one_row_leaves, y, x, "auto", rounds=1),
        xgboost.XGBRegressor(n_estimators=1, max_depth=0, base_score=0, reg_lambda=0, n_jobs=1).fit(x, y),
        tree.DecisionTreeRegressor().fit(x, y),
    ]
    for model in models:
        forest = AxisForest.from_ensemble(model)
        assert forest.depth > 40
        assert sum(tensor.nbytes for tensor in [*forest.parameters(), *forest.buffers()]) < 100 * 70
        np.testing.assert_allclose(forest(torch.tensor(x).float()).detach()[:, 0], model.predict(x), rtol=1e-5)


KINDS = {"enable_categorical": True, "feature_types": ["c" if column in CODES else "q" for column in range(6)]}
VECTORS = {"multi_strategy": "multi_output_tree"}
XGBOOST = {
    "default": (xgboost.XGBRegressor, {}, Y),
    "pruned": (xgboost.XGBRegressor, {"tree_method": "exact", "gamma": 10}, Y),
    "one leaf": (xgboost.XGBRegressor, {"gamma": 1e9}, Y),
    "categories": (xgboost.XGBRegressor, KINDS | {"max_cat_to_onehot": 6}, Y),
    "dart": (xgboost.XGBRegressor, {"booster": "dart", "rate_drop": 0.5}, Y),
    "missing is -999": (xgboost.XGBRegressor, {"missing": -999}, Y),
    "missing is 0": (xgboost.XGBRegressor, {"missing": 0}, Y),
    "two targets": (xgboost.XGBRegressor, {"num_parallel_tree": 2}, np.c_[Y, TWO]),
    "two targets in a leaf": (xgboost.XGBRegressor, VECTORS, np.c_[Y, TWO]),
    "quantiles": (xgboost.XGBRegressor, {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, Y),
    "poisson": (xgboost.XGBRegressor, {"objective": "count:poisson"}, THREE),
    "gamma": (xgboost.XGBRegressor, {"objective": "reg:gamma", "base_score": 3}, THREE + 1),
    "binary": (xgboost.XGBClassifier, {}, TWO),
    "a label that never occurs": (xgboost.XGBClassifier, {}, np.c_[TWO, 0 * TWO]),
    "a base score near 0": (xgboost.XGBClassifier, {"base_score": 1e-8}, TWO),
    "raw logit": (xgboost.XGBClassifier, {"objective": "binary:logitraw"}, TWO),
    "classes": (xgboost.XGBClassifier, {"num_parallel_tree": 2, "subsample": 0.5}, THREE),
    "classes in a leaf": (xgboost.XGBClassifier, VECTORS, THREE),
    "forest": (xgboost.XGBRFClassifier, {}, THREE),
}


@pytest.mark.parametrize("name", XGBOOST)
def test_xgboost(name):
    kind, options, y = XGBOOST[name]
    model = kind(n_estimators=3, max_depth=5, n_jobs=1, **options).fit(X, y)
    assert_reproduces(model, partial(model.predict, output_margin=True))


@pytest.mark.parametrize("options", [{}, {"booster": "dart", "rate_drop": 0.5, "one_drop": True}, VECTORS])
def test_xgboost_stops_where_its_predict_does(options):
    model = xgboost.XGBClassifier(max_depth=3, early_stopping_rounds=2, n_jobs=1, **options)
    booster = model.fit(X, THREE, eval_set=[(X, 2 - THREE)], verbose=False).get_booster()
    best = assert_reproduces(model, partial(model.predict, output_margin=True))
    whole = assert_reproduces(booster, lambda rows: booster.predict(xgboost.DMatrix(rows), output_margin=True))
    assert best.trees < whole.trees


@pytest.mark.parametrize(
    ("model", "order"),
    [
        (lightgbm.LGBMRegressor(n_estimators=4, **QUIET), "caebd"),
        (xgboost.XGBRegressor(n_estimators=4, enable_categorical=True, n_jobs=1), "caebd"),
        (ensemble.HistGradientBoostingRegressor(**HISTOGRAM), "abcde"),
    ],
    ids=["lightgbm", "xgboost", "sklearn"],
)
def test_pandas_categories_go_in_as_their_codes(model, order):
    table = pd.DataFrame(X, columns=list("uvwxyz"))
    table["y"] = pd.Categorical.from_codes(np.nan_to_num(X[:, 4], nan=-1).astype(int), list(order))
    forest = AxisForest.from_ensemble(model.fit(table, Y), dtype=torch.float64)
    assert 4 in forest.feature[forest.category_counts[:, 0]]
    assert_output(forest, X, model.predict(table))


def test_a_split_at_zero_is_imported_with_subnormals_off():
    x = np.array([[-1], [0]] * 20, np.float32)
    model = xgboost.XGBRegressor(n_estimators=1, n_jobs=1).fit(x, x[:, 0])
    try:
        torch.set_flush_denormal(True)
        forest = AxisForest.from_ensemble(model)
    finally:
        torch.set_flush_denormal(False)
    assert_output(forest, x, model.predict(x))


def built(comparison):
    from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

    metadata = Metadata(6, "kRegressor", False, 1, [1], (1, 1))
    builder = ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=metadata,
        tree_annotation=TreeAnnotation(1, [0], [0]),
        postprocessor=PostProcessorFunc("identity"),
        base_scores=[0.5],
    )
    builder.start_tree()
    for node in range(5):
        builder.start_node(node)
        if node == 0:
            builder.numerical_test(0, 0.1, default_left=True, opname=comparison, left_child_key=1, right_child_key=2)
        elif node == 1:
            keys = {"left_child_key": 3, "right_child_key": 4}
            builder.categorical_test(
                1, default_left=True, category_list=[0, 33], category_list_right_child=True, **keys
            )
        else:
            builder.leaf(float(node))
        builder.end_node()
    builder.end_tree()
    return builder.commit()


@pytest.mark.parametrize("comparison", ["<", "<=", ">", ">="])
def test_treelite(comparison):
    model = built(comparison)
    assert_reproduces(model, partial(treelite.gtil.predict, model, pred_margin=True, nthread=1))


def test_rules_name_categories_and_thresholds_as_the_source_does():
    x = np.array([[10.0], [70], [-3]] * 20)
    model = ensemble.HistGradientBoostingRegressor(max_iter=1, categorical_features=[0]).fit(x, x[:, 0] != 70)
    assert AxisForest.from_ensemble(model).rules().startswith(("if x[0] in {70}", "if x[0] in {-3, 10}"))
    model = xgboost.XGBRegressor(n_estimators=1, n_jobs=1).fit(x, x[:, 0] > 20)
    assert AxisForest.from_ensemble(model).rules(names=["age"]).startswith("if age < 70")


def partly(options, codes):
    return lightgbm_booster(options, Y, codes=codes, init_model=lightgbm_booster({}, Y, codes="auto", rounds=1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lightgbm_booster({"linear_tree": True}, Y), "linear leaves"),
        (lambda: partly({"zero_as_missing": True}, "auto"), "zero_as_missing in only some"),
        (lambda: partly({}, CODES), "categorical in only some"),
        (lambda: xgboost.XGBRegressor(booster="gblinear", n_estimators=1).fit(X, Y), "gblinear"),
        (lambda: built("=="), "x == threshold"),
        (
            lambda: ensemble.GradientBoostingRegressor(n_estimators=1, init=linear_model.Ridge()).fit(FULL, Y),
            r"init=Ridge\(\) cannot",
        ),
        (ensemble.AdaBoostRegressor, "AdaBoostRegressor cannot"),
        (ensemble.IsolationForest, "IsolationForest cannot"),
        (ensemble.RandomForestRegressor, "not fitted"),
        (lightgbm.LGBMRegressor, "call fit"),
        (xgboost.XGBRegressor, "call fit"),
        (lambda: lightgbm.Dataset(X), "got Dataset"),
        (lambda: "model.txt", "got str"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(make, message):
    model = make()
    with pytest.raises((TypeError, ValueError), match=message):
        AxisForest.from_ensemble(model)


def test_without_treelite_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "treelite", None)
    with pytest.raises(ImportError, match=r"neuroforest\[ensembles\]"):
        AxisForest.from_ensemble(tree.DecisionTreeRegressor().fit(X, Y))
