"""The machinery of the GPU scripts: the step runner, the plans, and pytest's workers after a fault on the device."""

import importlib
import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def steps(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / ".ci")
    return importlib.import_module("steps")


@pytest.fixture
def run(steps, tmp_path):
    """Takes each step as its name, shell script and settings. Gives whether all passed, and the summary's lines."""

    def run_scripts(*scripts):
        defaults = {"until": 60, "log": "log"}
        plan = [steps.Step(name, ["sh", "-c", script], **defaults | settings) for name, script, settings in scripts]
        passed = steps.run(plan, tmp_path, tmp_path, grace=0.5)
        return passed, (tmp_path / steps.SUMMARY).read_text().splitlines()

    return run_scripts


def has_ended(pid):
    for _ in range(100):
        try:
            if Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z":
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.05)
    return False


def test_a_failing_step_fails_the_run_and_stops_no_other(run):
    passed, (first, second) = run(("first", "echo broken >&2; exit 3", {}), ("second", "echo fine", {}))
    assert not passed
    assert "FAILED" in first and first.endswith("broken")
    assert "passed" in second and second.endswith("fine")
    assert run(("only", "true", {}))[0]


def test_a_step_must_itself_print_what_is_expected(run):
    _, (first, second) = run(("first", "echo done", {"expects": "done"}), ("second", ": done", {"expects": "done"}))
    assert "passed" in first and "FAILED" in second


def test_a_missing_program_is_a_failing_step(steps, tmp_path):
    assert not steps.run([steps.Step("absent", [tmp_path / "absent"], "log", 60)], tmp_path, tmp_path)
    assert "No such file" in (tmp_path / "log").read_text()


def test_a_hanging_step_keeps_its_output_and_ends_with_its_children(run, tmp_path):
    hang = "trap '' INT; sleep 100 & echo $! > child; echo so far; wait"
    passed, (first, second) = run(("hangs", hang, {"until": 1}), ("next", "true", {}))
    assert not passed and "TIMED OUT" in first and first.endswith("so far") and "passed" in second
    assert has_ended(int((tmp_path / "child").read_text()))


def test_the_deadline_interrupts_one_step_and_starts_no_more(run, tmp_path):
    sums_up = "trap 'echo summed up; exit 0' INT; sleep 100"
    passed, (first, second) = run(("slow", sums_up, {"until": 1}), ("late", "touch ran", {"until": 1}))
    assert not passed and "TIMED OUT" in first and first.endswith("summed up")
    assert "NOT RUN" in second and not (tmp_path / "ran").exists()


def test_steps_run_side_by_side_but_for_the_order_that_they_ask_for(run, tmp_path):
    passed, _ = run(
        ("waits", "until [ -e order ]; do sleep 0.05; done; sleep 0.1; echo 2 >> order", {"log": "a"}),
        ("beside", "echo 1 >> order", {"log": "b"}),
        ("after", "echo 3 >> order; sleep 0.1; echo 4 >> order", {"log": "c", "after": ("waits",)}),
        ("alone", "echo 5 >> order; sleep 0.1; echo 6 >> order", {"log": "d", "alone": True}),
        ("last", "echo 7 >> order; grep -q 'alone *passed' summary.txt", {"log": "e"}),
    )
    assert passed and (tmp_path / "order").read_text().split() == list("1234567")


@pytest.mark.parametrize("script", ["gpu", "gpu-sanitize", "gpu-sweep"])
def test_a_real_plan_ends_within_nine_minutes(script, steps, tmp_path):
    gpu_run = importlib.import_module("gpu_run")
    real = gpu_run.Run(tmp_path, tmp_path, rehearsal=False)
    plan = [*real.install(), *runpy.run_path(str(ROOT / ".ci" / script))["plan"](real)]
    assert max(step.until for step in gpu_run.fitted(plan, None, 9)) + steps.GRACE_SECONDS < 9 * 60
    for index, step in enumerate(plan):
        assert set(step.after) <= {earlier.name for earlier in plan[:index]}
        assert all(earlier.until <= step.until for earlier in plan[:index] if step.waits_for(earlier))
    assert gpu_run.fitted(plan, [plan[-1].name], 9)[2:] == gpu_run.fitted(plan, None, 9)[-1:]


FAULTY_TESTS = """
import pytest, torch

def fault():
    raise RuntimeError("CUDA error: an illegal memory access was encountered")

torch.cuda.is_available = torch.cuda.is_initialized = lambda: True
torch.cuda.synchronize = lambda: None
pytestmark = pytest.mark.gpu

def test_poisons():
    torch.cuda.synchronize = fault
    torch.cuda.synchronize()

def test_later():
    torch.cuda.synchronize()

def test_captures():
    torch.cuda.CUDAGraph()
"""


def test_a_fault_on_the_device_fails_one_test_and_shows_at_once(tmp_path):
    (tmp_path / "test_faulty.py").write_text(FAULTY_TESTS)
    command = [sys.executable, "-m", "pytest", "-v", "-n", "1", "-p", "tests.gpu_workers", "--failures-at-once"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stdout.index("illegal memory access") < done.stdout.index("PASSED test_faulty.py::test_later")
    assert "SKIPPED test_faulty.py::test_captures" in done.stdout


def test_the_gpu_run_needs_only_stock_packages():
    """Machines with a GPU often have no network, and a stock set of packages."""
    absent = ["chardet", "duckdb", "entmax", "polars", "python_calamine", "xlsxwriter"]
    absent += ["lightgbm", "treelite", "xgboost"]
    program = f"import sys, pytest; sys.modules.update(dict.fromkeys({absent})); import neuroforest.cli.train; "
    program += "sys.exit(pytest.main(['-m', 'gpu', '--collect-only', '-qq']))"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
