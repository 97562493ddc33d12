"""The scripts in benchmarks/, at a tiny size. `pytest benchmarks --wide --tiny` runs the rest."""

import json
import sys
from importlib.util import find_spec

from sklearn.datasets import load_iris

from benchmarks import chart, grcan_paper, skipping, table, tables


def result(row, contender, seconds, **more):
    return {"section": "named_shapes (step)", "row": row, "contender": contender, **more}, seconds


def test_back_ends_share_the_fastest_baseline_and_the_headline_needs_every_shape(tmp_path):
    results = [result("paper", "ours", 1, backend="cuda"), result("paper", "compiled a", 1000)]
    for row, baseline in zip(table.HEADLINE_SHAPES, (2, 4, 8)):
        results += [result(row, "compiled a", 100), result(row, "compiled b", baseline), result(row, "eager", 1)]
        results.append(result(row, "ours", 5, backend="cuda", repeats=10))
    results.append(result("many", "ours", 2, backend="triton"))
    (tmp_path / "results").write_text("".join(json.dumps(line) + "\n" for line in results))
    sections = table.read([tmp_path / "results"])
    assert sections["named_shapes (step) on triton"]["many"].speedup("compiled") == 2
    assert table.render(sections).splitlines()[-2:] == [
        "named_shapes (step) on cuda: 8.00x the best of 2 compiled forms",
        "named_shapes (step) on triton: not all were timed",
    ]


def test_the_chart_shows_each_ratio(tmp_path, monkeypatch):
    timed = [result("many", "ours", 1, backend="auto"), result("many", "compiled a", 7.5)]
    timed += [result("many", "jax a", 9), result("many", "jax b", 6.5), result("many", "looped a", 2.5)]
    runs = [{"extra_info": info, "stats": {"median": seconds}} for info, seconds in timed]
    (tmp_path / "runs").write_text(json.dumps({"benchmarks": runs, "machine_info": {"cpu": {"brand_raw": "Z80"}}}))
    monkeypatch.setattr(sys, "argv", ["chart", str(tmp_path / "runs"), str(tmp_path / "speed.svg")])
    chart.main()
    picture = (tmp_path / "speed.svg").read_text()
    assert all(text in picture for text in ("7.5x", "6.5x", "2.5x", "Z80")) and "9.0x" not in picture


def test_every_model_gets_a_score_on_a_folders_table(tmp_path, capsys):
    iris = load_iris(as_frame=True).frame.sample(frac=1, random_state=0)
    (tmp_path / "suite").mkdir()
    iris.assign(is_test=iris.index % 3 == 0, half=iris.index.astype(str).str[-1]).to_parquet(
        tmp_path / "suite/iris.parquet"
    )
    models = [name for name in tables.MODELS if name == "Forest" or find_spec(name.lower())]
    tables.main([str(tmp_path), str(tmp_path / "results"), "--only", "iris", "--models", *models, "--tiny"])
    fits = [json.loads(line) for line in (tmp_path / "results").read_text().splitlines()]
    assert [fit["model"] for fit in fits] == models
    assert min(fit["accuracy"] for fit in fits) > 80
    assert f"| iris | {fits[0]['error']:.4g} " in capsys.readouterr().out.replace("*", "")


def test_every_model_of_grcans_paper_gets_a_row(tmp_path, capsys):
    load_iris(as_frame=True).frame.to_csv(tmp_path / "iris.data", header=False, index=False)
    grcan_paper.main([str(tmp_path), "--data", "iris", "--runs", "1", "--set", "epochs=1", "trees=2"])
    printed = capsys.readouterr().out
    assert all(f"| iris | {model} | 1 | 1 |" in printed for model in grcan_paper.MODELS)


def test_skipping_is_timed_beside_the_dense_kernels(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["skipping", "--tiny", "--no-named", "--forced", "--random-shapes", "3"])
    skipping.main()
    assert capsys.readouterr().out.count("| step") == 3
