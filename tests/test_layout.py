"""The package's imports point down docs/development.md's table, and make no circle."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import neuroforest

# From the top. "" is the package's own __init__.py.
LAYERS = ["__main__", "cli", "sklearn", "reading", "reports", "training", "", "peers", "models", "nn", "ops"]
LAYERS += ["backends", "_torch", "_version"]


def enclosing(module):
    """The module and the packages around it, all of which run when it is imported."""
    parts = module.split(".")
    return {".".join(parts[:count]) for count in range(1, len(parts) + 1)}


def named_in(source, package):
    """Every dotted name that is imported, wherever: in a function and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                start = [package.rsplit(".", node.level - 1)[0]] if node.level else []
                yield from (".".join(filter(None, [*start, node.module, alias.name])) for alias in node.names)
            case ast.Call(
                func=ast.Name("import_module") | ast.Attribute(attr="import_module"), args=[ast.Constant(name)]
            ):
                yield name


def import_graph(root):
    """The package's modules that each of its modules needs."""
    paths = {".".join(path.relative_to(root.parent).with_suffix("").parts): path for path in root.rglob("*.py")}
    modules = {name.removesuffix(".__init__") for name in paths}
    graph = {}
    for file, path in paths.items():
        module = file.removesuffix(".__init__")
        graph[module] = set()
        for name in named_in(path.read_text(encoding="utf-8"), package=file.rpartition(".")[0]):
            if run := enclosing(name) & modules:
                # The packages around this module have started already, and count only if something is taken from them.
                graph[module] |= (run - enclosing(module)) | ({max(run, key=len)} - {module})
    return graph


def upward_imports(graph):
    depth = {module: LAYERS.index(f"{module}.".split(".")[1]) for module in graph}
    return sorted((module, needed) for module in graph for needed in graph[module] if depth[needed] < depth[module])


def circle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return set(error.args[1])
    return set()


def test_imports_point_down_and_make_no_circle():
    graph = import_graph(Path(neuroforest.__file__).parent)
    assert "neuroforest.cli.train" in graph["neuroforest.cli"]
    assert upward_imports(graph) == []
    assert circle(graph) == set()


def made_up(folder, files):
    for name, source in ({"__init__.py": "", "ops/__init__.py": "", "nn/__init__.py": ""} | files).items():
        (folder / "made" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "made" / name).write_text(source)
    return import_graph(folder / "made")


@pytest.mark.parametrize(
    "source",
    [
        "import made.nn",
        "from made import nn",
        "from ..nn import Layer",
        "def late():\n    from made.nn import Layer",
        "if TYPE_CHECKING:\n    from made.nn import Layer",
        "importlib.import_module('made.nn')",
    ],
)
def test_an_upward_import_is_found(source, tmp_path):
    assert upward_imports(made_up(tmp_path, {"ops/a.py": source})) == [("made.ops.a", "made.nn")]


@pytest.mark.parametrize(
    ("files", "members"),
    [
        ({"nn/a.py": "from . import b", "nn/b.py": "def late():\n    import made.nn.a"}, {"a", "b"}),
        ({"nn/__init__.py": "from made.nn.a import A", "nn/a.py": "from made.nn import B"}, {"nn", "a"}),
        ({"nn/a.py": "import made.nn.b.c", "nn/b/c.py": "", "nn/b/__init__.py": "import made.nn.a"}, {"a", "b"}),
        ({"nn/__init__.py": "from made.nn.a import A", "nn/a.py": "from made.nn import b", "nn/b.py": ""}, set()),
    ],
)
def test_a_circle_is_found(files, members, tmp_path):
    assert {module.rpartition(".")[2] for module in circle(made_up(tmp_path, files))} == members
