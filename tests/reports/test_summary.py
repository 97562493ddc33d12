from neuroforest.reports.summary import summarize_result


def test_scores_keep_four_decimals_and_counts_none():
    metrics = {"epochs": 1, "train_seconds": 1, "backend": "cpu", "best_epoch": 1, "test_rows": 9}
    lines = dict(summarize_result(metrics, {"auc": 0.99999, "accuracy": 0.5, "empty_leaves": 2}, None))
    assert [lines[name] for name in ("auc", "accuracy", "empty_leaves")] == ["1.0000", "0.5000", "2"]
