"""The benchmarks' options and fixtures. `pytest benchmarks` ends with the ratio table."""

from collections.abc import Iterator
from typing import Any

import pytest
import torch
from pytest_benchmark.fixture import BenchmarkFixture

import neuroforest
from benchmarks import table
from benchmarks.harness import OURS, Bench

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "fp64": torch.float64}
SECTION_PARAMETERS = ("mode", "dtype", "backend", "launch")
RESULTS = pytest.StashKey[list[tuple[dict[str, Any], float]]]()


def _names(text: str) -> list[str]:
    return text.split(",")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("neuroforest benchmarks").addoption
    add("--wide", action="store_true", help="also run the benchmarks marked wide")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--modes", type=_names, default="step", help="any of step,forward")
    add("--dtypes", type=_names, default="fp32", help=f"any of {','.join(DTYPES)}")
    add("--backends", type=_names, default="auto", help="any of auto,cuda,triton,cpu,reference")
    add("--launches", type=_names, default="python", help="any of python,graph (a replayed CUDA graph)")
    add("--random-shapes", type=int, default=12, help="how many of each kind")
    add("--first-seed", type=int, default=0, help="of the random shapes")
    add("--peak-gflops", type=float, help="the hardware's limit; by default, the rate of torch's large product")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "wide: left out unless --wide is given")
    config.stash[RESULTS] = []
    if "graph" in config.option.launches and torch.device(config.option.device).type != "cuda":
        raise pytest.UsageError("--launches graph needs a CUDA device")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    option = metafunc.config.option
    choices = {"mode": option.modes, "dtype": option.dtypes, "backend": option.backends, "launch": option.launches}
    for name, values in choices.items():
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, values, indirect=name == "dtype")
    if "shape_seed" in metafunc.fixturenames:
        metafunc.parametrize("shape_seed", range(option.first_seed, option.first_seed + option.random_shapes))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.option.wide:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("wide")])
        items[:] = [item for item in items if not item.get_closest_marker("wide")]


@pytest.fixture
def dtype(request: pytest.FixtureRequest) -> torch.dtype:
    return DTYPES[request.param]


@pytest.fixture
def bench(request: pytest.FixtureRequest, benchmark: BenchmarkFixture, backend: str, launch: str) -> Iterator[Bench]:
    option = request.config.option
    parameters = dict(request.node.callspec.params)
    contender = parameters.pop("contender", OURS)
    mode = parameters.get("mode")
    settings = [option.device, *(str(parameters.pop(name)) for name in SECTION_PARAMETERS if name in parameters)]
    section = f"{request.node.originalname.removeprefix('test_')} ({', '.join(settings)})"
    benchmark.extra_info.update(section=section, row=" ".join(map(str, parameters.values())), contender=contender)
    peak_flops = option.peak_gflops and option.peak_gflops * 1e9

    torch.manual_seed(0)
    with neuroforest.use_backend(backend):
        yield Bench(benchmark, contender, mode, torch.device(option.device), launch == "graph", peak_flops)
    if benchmark.stats:
        request.config.stash[RESULTS].append((benchmark.extra_info, benchmark.stats.stats.median))


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if results := config.stash[RESULTS]:
        terminalreporter.section(f"medians, torch {torch.__version__}, {torch.get_num_threads()} threads")
        terminalreporter.write_line(table.render(table.collect(results)))
