import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from signal import SIGINT, SIGTERM
from types import SimpleNamespace

import pytest

from neuroforest.training import checkpoint
from neuroforest.training import fit as fitting
from neuroforest.training.processes import Processes
from tests.training.samples import QUICK, assert_same_run, flats_dataset, quick, signalled

fit = partial(fitting.fit, flats_dataset(), processes=Processes.alone("cpu"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint"


@pytest.fixture
def disk(monkeypatch):
    """Notes the epochs that are written, on a clock that only epochs and writes move."""
    disk = SimpleNamespace(written=[], now=0.0, epoch_seconds=1, write_seconds=0, during_write=lambda: None)
    save, run_epoch = checkpoint.save_checkpoint, checkpoint.Trainer._run_epoch

    def timed_save(path, trainer, identity):
        disk.during_write()
        save(path, trainer, identity)
        disk.written.append(trainer.epochs_done)
        disk.now += disk.write_seconds

    def timed_epoch(*arguments):
        run_epoch(*arguments)
        disk.now += disk.epoch_seconds

    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(monotonic=lambda: disk.now))
    monkeypatch.setattr(checkpoint, "save_checkpoint", timed_save)
    monkeypatch.setattr(checkpoint.Trainer, "_run_epoch", timed_epoch)
    return disk


@pytest.mark.parametrize(
    ("epoch_seconds", "write_seconds", "written"),
    [(1, 0, [1, 8]), (7, 0, [1, 4, 7, 8]), (30, 1, [1, 2, 3, 4, 5, 6, 7, 8]), (30, 10, [1, 5, 8])],
)
def test_elapsed_time_decides_which_epochs_are_written(disk, path, epoch_seconds, write_seconds, written):
    disk.epoch_seconds, disk.write_seconds = epoch_seconds, write_seconds
    fit(quick(epochs=8, batch_size=100), checkpoint=path)
    assert disk.written == written


@pytest.mark.parametrize("model", QUICK)
def test_a_resumed_run_equals_an_unbroken_one(model, disk, path):
    options = quick(model, epochs=5, validation=0.2)
    with signalled(options, SIGINT, after_epochs=2.5), pytest.raises(KeyboardInterrupt):
        fit(options, checkpoint=path)
    with pytest.raises(ValueError, match="started with epochs 5, not 6"):
        fit(replace(options, epochs=6), checkpoint=path)
    with pytest.raises(ValueError, match="started with other data"):
        fitting.fit(flats_dataset(seed=1), options, checkpoint=path)
    assert_same_run(fit(options, checkpoint=path), fit(options))
    assert disk.written == [1, 3, 4, 5]


@pytest.mark.parametrize(
    ("signals", "after_epochs", "written", "waits"),
    [
        ([SIGTERM], 2.5, [1, 3], True),
        ([SIGTERM, SIGTERM], 2.5, [1, 3], True),
        ([SIGINT], 3.5, [1, 4], True),
        ([SIGINT, SIGINT], 2.5, [1], False),
        ([SIGTERM], 1.5, [1], False),
        ([SIGINT], 0.5, [], False),
    ],
)
def test_a_signal_waits_for_the_epoch_if_earlier_ones_are_unsaved(
    disk, path, capfd, signals, after_epochs, written, waits
):
    options = quick(epochs=4)
    with signalled(options, *signals, after_epochs=after_epochs) as reached:
        with pytest.raises(KeyboardInterrupt if SIGINT in signals else SystemExit) as stopped:
            fit(options, checkpoint=path, show_progress=True)
        assert [signal.getsignal(SIGINT), signal.getsignal(SIGTERM)] == [signal.default_int_handler, signal.SIG_DFL]
    assert stopped.value.args == (() if SIGINT in signals else (143,))
    assert reached[-1] == pytest.approx(written[-1] if waits else after_epochs, abs=0.1)
    assert disk.written == written
    assert capfd.readouterr().err.count("stopping after this epoch") == (after_epochs > 2)
    assert_same_run(fit(options, checkpoint=path), fit(options))


def test_a_signal_lets_a_write_finish(disk, path):
    disk.during_write = lambda: signal.raise_signal(SIGTERM)
    with pytest.raises(SystemExit):
        fit(quick(), checkpoint=path)
    assert disk.written == [1]


def test_a_programs_own_handler_is_left_alone(disk, path):
    options, received = quick(epochs=4), []
    default = signal.signal(SIGTERM, lambda number, frame: received.append(number))
    try:
        with signalled(options, SIGTERM, after_epochs=2.5):
            fit(options, checkpoint=path)
    finally:
        signal.signal(SIGTERM, default)
    assert (received, disk.written) == ([SIGTERM], [1, 4])


def test_a_thread_that_gets_no_signals_writes_checkpoints(disk, path):
    with ThreadPoolExecutor() as pool:
        pool.submit(fit, quick(epochs=3), checkpoint=path).result()
    assert disk.written == [1, 3]
