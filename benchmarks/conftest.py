"""The benchmarks' options and fixtures. `pytest benchmarks` ends with the ratio table."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pytest
import torch
from pytest_benchmark.fixture import BenchmarkFixture

import neuroforest
from benchmarks import hardware, table
from benchmarks.harness import OURS, Bench
from benchmarks.shapes import DTYPES, SHAPES

SECTION_PARAMETERS = ("mode", "dtype", "launch")
RESULTS = pytest.StashKey[list[table.Result]]()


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
    add("--shapes", type=_names, default=",".join(SHAPES), help="which named shapes")
    add("--contenders", type=_names, default="", help="those whose names start so, such as ours,compiled")
    add("--compiler", default="inductor", help="torch.compile's back end for the baselines")
    add("--tiny", action="store_true", help="shrink every size, to see that the benchmarks run")
    add("--results", type=Path, help="a JSON-lines file that gains each result as it comes")
    add("--random-shapes", type=int, default=12, help="how many of each kind")
    add("--first-seed", type=int, default=0, help="of the random shapes")
    add("--peak-gflops", type=float, help="the hardware's limit; by default, the rate of torch's large product")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "wide: left out unless --wide is given")
    config.stash[RESULTS] = []
    if "graph" in config.option.launches and torch.device(config.option.device).type != "cuda":
        raise pytest.UsageError("--launches graph needs a CUDA device")
    if unknown := {*config.option.shapes} - {*SHAPES} | {*config.option.dtypes} - {*DTYPES}:
        raise pytest.UsageError(f"no such shape or dtype: {', '.join(sorted(unknown))}")
    if (device := torch.device(config.option.device)).type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # graphs are captured on the current one


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    option = metafunc.config.option
    choices = {"mode": option.modes, "dtype": option.dtypes, "backend": option.backends, "launch": option.launches}
    for name, values in choices.items():
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, values, indirect=name == "dtype")
    if "shape_name" in metafunc.fixturenames:
        metafunc.parametrize("shape_name", option.shapes)
    if "shape_seed" in metafunc.fixturenames:
        metafunc.parametrize("shape_seed", range(option.first_seed, option.first_seed + option.random_shapes))


def _is_wanted(item: pytest.Function) -> bool:
    option, parameters = item.config.option, item.callspec.params
    contender = parameters.get("contender", OURS)
    if item.get_closest_marker("wide") and not option.wide:
        return False
    # A baseline is the same beside every back end.
    is_repeat = contender != OURS and parameters["backend"] != option.backends[0]
    return contender.startswith(tuple(option.contenders)) and not is_repeat


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    config.hook.pytest_deselected(items=[item for item in items if not _is_wanted(item)])
    items[:] = filter(_is_wanted, items)


@pytest.fixture
def dtype(request: pytest.FixtureRequest) -> torch.dtype:
    return DTYPES[request.param]


@pytest.fixture
def bench(request: pytest.FixtureRequest, benchmark: BenchmarkFixture, backend: str, launch: str) -> Iterator[Bench]:
    option = request.config.option
    parameters = dict(request.node.callspec.params)
    contender = parameters.pop("contender", OURS)
    mode = parameters.get("mode")
    del parameters["backend"]
    settings = [option.device, *(str(parameters.pop(name)) for name in SECTION_PARAMETERS if name in parameters)]
    section = f"{request.node.originalname.removeprefix('test_')} ({', '.join(settings)})"
    benchmark.extra_info.update(section=section, row=" ".join(map(str, parameters.values())), contender=contender)
    if contender == OURS:
        benchmark.extra_info["backend"] = backend
    peak_flops = option.peak_gflops and option.peak_gflops * 1e9

    torch.manual_seed(0)
    device, as_graph = torch.device(option.device), launch == "graph"
    with neuroforest.use_backend(backend), torch.cuda.stream(hardware.capture_stream()) if as_graph else nullcontext():
        yield Bench(benchmark, contender, mode, device, as_graph, peak_flops, option.compiler, option.tiny)
    if benchmark.stats and not benchmark.has_error:
        result = (benchmark.extra_info, benchmark.stats.stats.median)
        request.config.stash[RESULTS].append(result)
        if option.results:
            with option.results.open("a", encoding="utf-8") as file:
                print(json.dumps(result), file=file)


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if results := config.stash[RESULTS]:
        terminalreporter.section(f"medians, torch {torch.__version__}, {torch.get_num_threads()} threads")
        terminalreporter.write_line(table.render(table.collect(results)))
