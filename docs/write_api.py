"""Writes docs/api.md from the public names' signatures and docstrings: `python -m docs.write_api`.

Signatures come from the source, without their annotations, so the text is the same under every Python and torch.
"""

import ast
import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("api.md")
# Each module's names. None stands for its __all__.
MODULES = {
    "neuroforest.ops": None,
    "neuroforest.nn": None,
    "neuroforest.models": None,
    "neuroforest.sklearn": None,
    "neuroforest.training.predictor": ["Predictor"],
    "neuroforest": ["accelerate", "use_backend"],
}
# torch.nn's own conventions, which are listed only where a docstring adds to them.
CONVENTIONAL = {"extra_repr", "forward", "reset_parameters", "train"}
# Methods that only the package calls.
INTERNAL = {
    *("check_input", "present_temperature", "reset_temperature", "sample_rows", "prepare_to_load", "in_groups"),
    *("output_batches", "outputs", "with_background"),
}
SECTIONS = {"Args:": "Argument", "Attributes:": "Attribute"}
INTRODUCTION = """\
<!-- Written by `python -m docs.write_api`. Edit the docstrings, not this page. -->

# API reference

In shapes, B is rows, F features, T trees, D depth, L leaves in a tree, C outputs and H heads. `...` is any number of
batch dimensions. `device` and `dtype` are as in `torch.nn`. The [glossary](glossary.md) explains the words."""
LINE_LENGTH = 110


def docstring(item: Any, name: str) -> str:
    text = inspect.cleandoc(item.__doc__ or "")
    # A dataclass or a named tuple makes up its own.
    if not text or text.startswith(f"{getattr(item, '__name__', '')}("):
        raise ValueError(f"{name} is public, and has no docstring")
    return text


def escaped(text: str) -> str:
    """Shapes and powers become code, and nothing else is taken for Markdown."""
    pieces = re.split(r"(`[^`]*`|\[[^\]`]*\]|\b\w+\*\*\w+)", text)
    pieces[::2] = [re.sub(r"[*<|]", r"\\\g<0>", piece) for piece in pieces[::2]]
    pieces[1::2] = [f"`{piece.strip('`')}`" for piece in pieces[1::2]]
    return "".join(pieces)


def table(heading: str, rows: list[tuple[str, str]]) -> str:
    lines = [f"| {code(names.split(', '))} | {escaped(text)} |" for names, text in rows]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *lines])


def code(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def as_markdown(text: str) -> Iterator[str]:
    for paragraph in text.split("\n\n"):
        first, _, rest = paragraph.partition("\n")
        if first in SECTIONS:
            entries = [" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", textwrap.dedent(rest))]
            yield table(SECTIONS[first], [entry.partition(": ")[::2] for entry in entries])
        elif first in ("Returns:", "Raises:"):
            yield f"{first[:-1]} {escaped(' '.join(rest.split()))}"
        elif first.startswith(" "):
            yield f"```text\n{textwrap.dedent(paragraph)}\n```"
        else:
            yield escaped(paragraph)


def signature(name: str, function: Any) -> str:
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    constants = inspect.unwrap(function).__globals__
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.Name) and isinstance(constants.get(node.id), int | float | str):
            node.id = repr(constants[node.id])
    arguments = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(definition.args)).replace("'", '"')
    return f"{name}({arguments})"


def as_block(call: str) -> str:
    return f"```py\n{textwrap.fill(call, LINE_LENGTH, subsequent_indent='    ')}\n```"


def members(kind: type) -> dict[str, Any]:
    """Its public methods and properties that are ours, as functions or properties."""
    found: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("neuroforest"):
            found |= vars(base)
    return {
        name: getattr(value, "__func__", value)
        for name, value in found.items()
        if not name.startswith("_") and name not in INTERNAL
        if inspect.isfunction(value) or isinstance(value, classmethod | staticmethod | property | cached_property)
        if value.__doc__ or name not in CONVENTIONAL
    }


class Reference:
    def __init__(self) -> None:
        self.owners: dict[int, str] = {}  # the class under which each inherited thing was described

    def not_yet_described(self, owner: str, things: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """And a sentence for each class that has described some of the others."""
        names_by_owner: dict[str, list[str]] = {}
        for name, thing in things.items():
            names_by_owner.setdefault(self.owners.setdefault(id(thing), owner), []).append(name)
        new = {name: things[name] for name in names_by_owner.pop(owner, [])}
        return new, [f"As in {link(other)}: {code(names)}." for other, names in names_by_owner.items()]

    def describe(self, name: str, item: Any) -> Iterator[str]:
        yield f"### {title(name)}"
        if not inspect.isclass(item):
            yield as_block(signature(name, item))
            yield from as_markdown(docstring(item, name))
            return
        if not dataclasses.is_dataclass(item) and "__init__" in vars(item):
            yield as_block(signature(name, item.__init__))
        # An estimator's docstring ends with a list that is made from its fields.
        text, has_options, _ = docstring(item, name).partition("\n\nParameters\n---")
        yield from as_markdown(text)
        if has_options:
            options, shared = self.not_yet_described(name, {field.name: field for field in dataclasses.fields(item)})
            yield table("Keyword", [option_row(field) for field in options.values()])
            yield from shared
        methods, shared = self.not_yet_described(name, members(item))
        for method, member in methods.items():
            is_bound = inspect.isfunction(member) and not inspect.ismethod(getattr(item, method))
            called = f".{method}" if is_bound or not callable(member) else f"{item.__name__}.{method}"
            body = "\n\n".join(as_markdown(docstring(member, f"{name}.{method}")))
            shown = signature(called, member) if callable(member) else called
            yield f"- `{shown}`\n\n{textwrap.indent(body, '  ')}"
        yield from shared


def option_row(field: dataclasses.Field) -> tuple[str, str]:
    choices = f" ({code(list(field.metadata['choices']))})" if field.metadata["choices"] else ""
    return f"{field.name}={field.default!r}".replace("'", '"').replace(", ", ","), field.metadata["help"] + choices


def title(name: str) -> str:
    """`Partition` and `partition` need anchors of their own."""
    return f"class {name}" if name[0].isupper() else name


def link(name: str) -> str:
    return f"[`{name}`](#{title(name).lower().replace(' ', '-')})"


def render() -> str:
    reference, contents, body = Reference(), ["| Module | Names |", "|---|---|"], []
    for path, names in MODULES.items():
        module = import_module(path)
        names = sorted(names or module.__all__, key=lambda name: place_in_source(getattr(module, name)))
        contents.append(f"| `{path}` | {', '.join(map(link, names))} |")
        body.append(f"## {path}")
        for name in names:
            body += reference.describe(name, getattr(module, name))
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *body]) + "\n"


def place_in_source(item: Any) -> tuple[bool, str, int]:
    """Forests come first, and what shares a file stays together."""
    return "forest" not in item.__module__.rpartition(".")[2], item.__module__, inspect.getsourcelines(item)[1]


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
