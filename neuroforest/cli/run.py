"""A whole run: hold out test rows, fit, score, and fill the run's folder."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from neuroforest.backends import backend_for
from neuroforest.cli.folders import CHECKPOINT_FILE, METRICS_FILE, ORIGIN_FILE, Origin, read_record
from neuroforest.reading.labels import match_labels
from neuroforest.reports.console import listed, print_lines
from neuroforest.reports.importance import importance_metrics
from neuroforest.reports.metrics import held_out_metrics
from neuroforest.reports.overlap import overlap_metrics
from neuroforest.reports.summary import summarize_data, summarize_result
from neuroforest.training.atomic_writes import as_json, write_atomically
from neuroforest.training.class_weights import with_class_weights
from neuroforest.training.data import Dataset, Rows
from neuroforest.training.encoding import Encoder
from neuroforest.training.fit import fit, fit_encoder
from neuroforest.training.holdout import split
from neuroforest.training.options import Options
from neuroforest.training.predictor import Predictor
from neuroforest.training.processes import Processes
from neuroforest.training.trainer import best_epoch


def train(
    dataset: Dataset,
    options: Options,
    *,
    seed: int = 0,
    scoring: str | None = None,
    class_weight: str | dict[Any, float] | None = None,
    test_size: float = 0.2,
    out: Path | None = None,
    origin: Origin | None = None,
    processes: Processes | None = None,
    verbose: bool = False,
) -> tuple[Predictor, dict[str, Any]]:
    """Fit a model and score it on `dataset.test` or else on `test_size` of the rows, a share or a count.

    `out` gets the model, its metrics and its pictures. An unfinished run there is resumed.
    """
    processes = processes or Processes.alone()
    test, test_set_given = dataset.test, dataset.test is not None
    if test is None:
        dataset, test = (dataset.take(index) for index in split(dataset, test_size, seed))
    dataset = with_class_weights(dataset, class_weight)
    encoder = fit_encoder(dataset, options)
    if test_size and not len(test):
        raise ValueError(
            "no row can be held out: there are too few, or each class has only one group or one row and its copies. "
            "Check the target, or pass --test-size 0"
        )
    test, label_metrics, notes = _with_known_labels(test, encoder, "test")
    if dataset.validation:
        validation, _, more_notes = _with_known_labels(dataset.validation, encoder, "--eval-set")
        dataset, notes = replace(dataset, validation=validation), notes + more_notes
    test_rows = encoder.encode(test) if len(test) else None  # now, so that bad test rows cost no training
    if verbose and processes.leads:
        print_lines(summarize_data(dataset, len(test), encoder, notes))
    record = {"origin": origin.recorded_in(out)} if origin and out else {}
    if out and processes.leads:
        out.mkdir(parents=True, exist_ok=True)
        if not (out / CHECKPOINT_FILE).exists():
            write_atomically({out / ORIGIN_FILE: as_json(record)})

    start = time.perf_counter()
    predictor = fit(
        dataset,
        options,
        seed=seed,
        scoring=scoring,
        processes=processes,
        encoder=encoder,
        checkpoint=out and out / CHECKPOINT_FILE,
        show_progress=verbose,
    )
    metrics = {
        "model": predictor.recipe.name,
        **record,
        "backend": backend_for(processes.device),
        "device": str(processes.device),
        "processes": processes.count,
        "seed": seed,
        **({"scoring": scoring} if scoring else {}),
        **({"loss": dataset.loss} if dataset.regression else {}),
        **({"quantile": dataset.quantile} if dataset.loss == "quantile" else {}),
        "train_rows": len(dataset),
        "test_rows": len(test),
        "test_set_given": test_set_given,
        "epochs": len(predictor.history),
        "best_epoch": best_epoch(predictor.history),
        "train_seconds": round(time.perf_counter() - start, 2),
        **label_metrics,
    }
    if not processes.leads:
        return predictor, metrics
    if out:
        predictor.save(out)
    test_rows = test_rows and test_rows.placed(processes.device)
    scores = held_out_metrics(predictor, test, test_rows, scoring) if test_rows else {}
    metrics |= scores | (overlap_metrics(*map(_with_one_target, (dataset, test))) if test_rows else {})
    if out:
        _finish_folder(out, predictor, test_rows, metrics)
    if verbose:
        print_lines(summarize_result(metrics, scores, out))
    return predictor, metrics


def _with_known_labels(test: Dataset, encoder: Encoder, role: str) -> tuple[Dataset, dict[str, Any], list[str]]:
    """The test rows whose labels are training's, spelt as there; and what became of the others."""
    if encoder.classes is None or encoder.multilabel or not len(test):
        return test, {}, []
    indices, matched, unknown = match_labels(test.targets, encoder.classes)
    if (indices < 0).all():
        raise ValueError(
            f"no {role} label ({listed(list(unknown))}) occurs in training ({listed([*map(str, encoder.classes)])})"
        )
    notes = [f"{role} label {label!r} is taken as {known!r}" for label, known in matched.items()]
    if unknown:
        counts = [f"{label!r} ({rows:,})" for label, rows in unknown.items()]
        notes.append(f"{role} rows are not scored where training never saw the label: {listed(counts)}")
    test = replace(test, targets=np.array(encoder.classes, dtype=object)[indices]).take(np.flatnonzero(indices >= 0))
    return test, {"matched_test_labels": matched, "unknown_test_labels": unknown}, notes


def _with_one_target(dataset: Dataset) -> Dataset:
    return dataset if dataset.targets.ndim == 1 else replace(dataset, targets=dataset.targets[:, 0])


def _finish_folder(out: Path, predictor: Predictor, test_rows: Rows | None, metrics: dict[str, Any]) -> None:
    from neuroforest.reports.pictures import save_pictures  # matplotlib is slow to import

    earlier = read_record(out / METRICS_FILE).get("pictures") or []  # of a run that this one overwrites
    metrics |= importance_metrics(predictor, test_rows)
    metrics["pictures"] = save_pictures(out, predictor, test_rows, metrics)
    write_atomically({out / METRICS_FILE: as_json(metrics)})
    for stale in out.glob("*.png"):
        if stale.name in earlier and stale.name not in metrics["pictures"]:
            stale.unlink()
    for name in (CHECKPOINT_FILE, ORIGIN_FILE):
        (out / name).unlink(missing_ok=True)
