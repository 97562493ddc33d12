"""What the GPU scripts share: their options, the install, pytest's command line, and what a rehearsal changes."""

import argparse
import os
import signal
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import steps
from steps import Step

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[1]
PYTHON = sys.executable
# Tests that force no back end, such as training's, go with the CUDA kernels'.
GPU_MARKERS = {"cuda": "gpu and not triton", "triton": "gpu and triton"}
STAND_INS = {"cuda": "emulator", "triton": "interpreter"}
INSTALL = "install"
# The scripts share out 16 cores and these seconds. Both are scaled to what is there.
PLANNED_CORES = 16
LAST_SECOND = 530
# Triton compiles a hundred kernels in the longest test.
TEST_SECONDS = 240
# pytest is content when every test skips, and compute-sanitizer when it could not start pytest.
SOME_PASSED = r"(?m)^=+ \d+ passed"
REHEARSED_TESTS = "tests/test_targets.py"


@dataclass(frozen=True)
class Run:
    folder: Path
    scratch: Path
    rehearsal: bool

    def pick(self, real: T, rehearsed: T) -> T:
        """Every way in which a rehearsal differs goes through here."""
        return rehearsed if self.rehearsal else real

    @property
    def device(self) -> str:
        return self.pick("cuda", "cpu")

    @property
    def site(self) -> Path:
        return self.scratch / "site"

    def workers(self, planned: int) -> int:
        return max(1, planned * len(os.sched_getaffinity(0)) // PLANNED_CORES)

    def environment(self, simulated: str | None = None) -> dict[str, str]:
        """The checkout follows the install on the path, so Triton's steps run even if the build fails."""
        emulator = self.pick([], [ROOT / "tests/emulator/startup"] if simulated == "cuda" else [])
        # The tools beside this Python, such as cmake, and the toolkit's, as setup.py looks for them.
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
        programs = [self.site / "bin", sysconfig.get_path("scripts"), os.environ["PATH"], toolkit / "bin"]
        return {
            "PYTHONPATH": os.pathsep.join(map(str, [*emulator, self.site, ROOT])),
            "PATH": os.pathsep.join(map(str, programs)),
            "NEUROFOREST_BACKEND": self.pick("auto", simulated or "auto"),
            "NEUROFOREST_TRACEBACK": "1",
            "OMP_NUM_THREADS": "1",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            **self.pick({"TRITON_INTERPRET": "0"}, {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}),
        }

    def forcing(self, backend: str) -> dict[str, str]:
        return self.environment(backend) | {"NEUROFOREST_BACKEND": backend}

    def install(self) -> list[Step]:
        """For the cards present alone, since a preset list of architectures could take all the time there is."""
        pip = [PYTHON, "-m", "pip", "install", "-v", "--no-index", "--no-build-isolation", "--no-deps"]
        build = self.environment() | {"TORCH_CUDA_ARCH_LIST": "", "NEUROFOREST_BUILD_CUDA": self.pick("1", "0")}
        probe = f"from neuroforest import backends as b; print(b.describe()); print(b.backend_for({self.device!r}))"
        return [
            Step(INSTALL, [*pip, "--target", self.site, ROOT], "install.log", 200, environment=build),
            Step("find the GPU", [PYTHON, "-c", probe], "install.log", 230, environment=self.forcing("cuda")),
        ]

    def pytest(self, *arguments: object) -> list[object]:
        """It leaves the path to `environment`, and so takes the installed package."""
        return [PYTHON, "-m", "pytest", "-o", "pythonpath=", "-p", "no:cacheprovider", "--tb=short", *arguments]

    def gpu_tests(self, backend: str, workers: int, paths: list[str], but: str | None = None) -> list[object]:
        markers = GPU_MARKERS[backend] + self.pick("", f" or {STAND_INS[backend]}")
        markers = f"({markers}) and not {but}" if but else markers
        return self.pytest(
            *("-m", markers, "-v", "--failures-at-once", "--continue-on-collection-errors"),
            *("-n", self.workers(workers), "--maxschedchunk=1", "--max-worker-restart=100"),
            # A signal cannot end a wait for the device.
            *(f"--timeout={TEST_SECONDS}", "--timeout-method=thread"),
            *(ROOT / path for path in self.pick(paths, [REHEARSED_TESTS])),
        )


def _options(purpose: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=purpose)
    parser.add_argument("folder", type=Path, help="for the logs and the summary")
    parser.add_argument("--rehearse", action="store_true", help="run tiny, on the emulator and Triton's interpreter")
    parser.add_argument("--minutes", type=float, default=9, help="the time limit (default: 9)")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the install, and the steps whose names start so")
    return parser.parse_args()


def fitted(plan: list[Step], only: list[str] | None, minutes: float) -> list[Step]:
    """The chosen steps, with their deadlines stretched so that the last one meets the time limit."""
    for name in only or ():
        if not any(step.name.startswith(name) for step in plan):
            sys.exit(f"no step starts with {name!r}. The steps: {', '.join(step.name for step in plan)}")
    chosen = [step for step in plan if not only or step.log == plan[0].log or step.name.startswith(tuple(only))]
    scale = (60 * minutes - 2 * steps.GRACE_SECONDS) / max(step.until for step in chosen)
    return [replace(step, until=scale * step.until) for step in chosen]


def main(purpose: str | None, plan: Callable[[Run], list[Step]], results: Callable[[Run], str] | None = None) -> None:
    """Runs the install and `plan`, prints the summary with `results` below it, and exits with 1 unless all passed."""
    options = _options(purpose)
    options.folder.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the steps end with this process
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        run = Run(options.folder.resolve(), Path(scratch), options.rehearse)
        passed = steps.run(fitted([*run.install(), *plan(run)], options.only, options.minutes), run.folder, run.scratch)
    summary = run.folder / steps.SUMMARY
    verdict = run.pick("", "Rehearsal, with no GPU: ") + ("all steps passed" if passed else "NOT all steps passed")
    with summary.open("a") as file:
        print(verdict, results(run) if results else "", sep="\n", file=file)
    print("\n" + summary.read_text().rstrip())
    sys.exit(not passed)
