"""Read a matrix file: its axes, and the target or the Dockerfile that their values go into."""

import math
import os
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from ortwatch.data.suite_file import OneOrMore, Table, listed, lowered
from ortwatch.data.text_files import decode
from ortwatch.data.toml_file import line_of, read_toml, suggest
from ortwatch.records.finding import InputError
from ortwatch.records.request import Recipe

MOST_COMBINATIONS = 256
_PLACEHOLDER = re.compile(r"\{\s*(\w+)\s*\}")
_AXES = 'Write [axes], and below it a line for each, like ort = ["1.20.1", "1.22.0"].'
_RELATIVE = "Paths are relative to the matrix file."


@dataclass(frozen=True)
class MatrixFile:
    source: str | Recipe
    """A target with `{axis}` in it, or a Dockerfile whose build arguments are the axes."""
    combinations: list[dict[str, str]]
    """The first axis changes slowest."""


def _as_line(value: object) -> object:
    return " ".join(str(value).splitlines()).strip() if type(value) in (str, int) else value


_Value = Annotated[str, Field(pattern=r"^[^\x00-\x1f]*$"), BeforeValidator(_as_line)]
_Text = Annotated[_Value, Field(min_length=1)]


class _MatrixTable(Table):
    target: _Text | None = None
    dockerfile: _Text | None = None
    context: _Text | None = None
    engine: Annotated[Literal["docker", "podman"], BeforeValidator(lowered)] | None = None
    build_flags: Annotated[list[_Value], BeforeValidator(listed)] = Field(default_factory=list)
    axes: Annotated[dict[Annotated[str, Field(pattern="^[A-Za-z0-9_]+$")], OneOrMore[_Value]], Field(min_length=1)]


class _Mistake(Exception):
    """A mistake in the file. Its arguments are the key, the problem and the fix."""


def fill(template: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: values[match[1]], template)


def read_matrix_file(typed: str) -> MatrixFile:
    path = Path(os.path.expanduser(typed))
    if not os.path.exists(path):
        raise InputError("bad-suite", f"There is no matrix file at {path}.", "Check the path.")
    text, document = read_toml(path, parse_float=str)  # As a number, 1.20 would become 1.2.
    try:
        table = _validate(document)
        source = _template(table.target, table) if table.target else _recipe(path.parent, table)
        axes = {name: dict.fromkeys(values) for name, values in table.axes.items()}
        if (count := math.prod(map(len, axes.values()))) > MOST_COMBINATIONS:
            raise _Mistake("axes", f"{count:,} combinations are over {MOST_COMBINATIONS}.", "List fewer values.")
    except _Mistake as mistake:
        key, problem, fix = mistake.args
        raise InputError("bad-suite", f"{path}{line_of(text, (key,), key)}: {problem}", fix) from None
    return MatrixFile(source, [dict(zip(axes, values, strict=True)) for values in product(*axes.values())])


def _validate(document: dict[str, Any]) -> _MatrixTable:
    keys = list(_MatrixTable.model_fields)
    if "models" in document:
        raise _Mistake("models", "this is a suite, not a matrix file.", "Name it before the flags.")
    try:
        table = _MatrixTable.model_validate(document)
    except ValidationError as error:
        # A misspelt key also makes the right one seem missing, so it goes first.
        detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        key, value = str(detail["loc"][:2][-1] if detail["loc"][0] == "axes" else detail["loc"][0]), detail["input"]
        if detail["type"] == "extra_forbidden":
            is_axis = isinstance(value, list) and "axes" not in document
            raise _Mistake(key, f"unknown key {key!r}.", _AXES if is_axis else suggest(key, keys)) from None
        if key == "axes":
            raise _Mistake(key, "it has no table of axes.", _AXES) from None
        if detail["loc"][-1] == "[key]":
            raise _Mistake(key, f"an axis can't be called {key!r}.", "Use letters, digits and underscores.") from None
        fixes = {"literal_error": "Use docker or podman.", "too_short": "Give it a value, or remove it."}
        fix = fixes.get(detail["type"], 'It should be one plain text, in "quotes".')
        raise _Mistake(key, f"{key!r} can't be {value!r:.80}.", fix) from None
    for name, values in document["axes"].items():
        if name in keys and name not in document and not isinstance(values, list):
            raise _Mistake(name, f"{name!r} is among the axes.", "Move it to the top, above [axes].")
    if bool(table.target) == bool(table.dockerfile):
        fix = 'Write one of them at the top: target = "pip:onnxruntime=={ort}", or dockerfile = "Dockerfile".'
        raise _Mistake("dockerfile", "it needs either 'target' or 'dockerfile'.", fix)
    return table


def _template(target: str, table: _MatrixTable) -> str:
    if key := min(table.model_fields_set - {"target", "axes"}, default=None):
        raise _Mistake(key, f"{key!r} is only for a 'dockerfile'.", "Remove it.")
    used = _PLACEHOLDER.findall(target)
    for name in used:
        if name not in table.axes:
            raise _Mistake("target", f"there is no axis {name!r}.", suggest(name, list(table.axes)))
    for name in table.axes:
        if name not in used:
            raise _Mistake(name, f"the target doesn't use {name!r}.", f"Put {{{name}}} in it, or remove it.")
    return target


def _recipe(folder: Path, table: _MatrixTable) -> Recipe:
    dockerfile = _absolute(folder, table.dockerfile or "")
    try:
        declared = _arguments(decode(dockerfile.read_bytes()))
    except OSError as error:
        raise _Mistake("dockerfile", f"{dockerfile} can't be read: {error.strerror}.", _RELATIVE) from None
    for name in table.axes:
        if name not in declared:  # An engine would only warn, and build the same image every time.
            fix = suggest(name, declared) if declared else f"Add the line: ARG {name}"
            raise _Mistake(name, f"{dockerfile} has no ARG {name}.", fix)
    context = _absolute(folder, table.context) if table.context else dockerfile.parent
    if not context.is_dir():
        raise _Mistake("context", f"there is no folder {context}.", _RELATIVE)
    return Recipe(str(dockerfile), str(context), table.engine, tuple(table.build_flags))


def _absolute(folder: Path, typed: str) -> Path:
    return Path(os.path.abspath(folder / os.path.expanduser(typed.replace("\\", "/"))))


def _arguments(dockerfile: str) -> list[str]:
    lines = re.findall(r"(?im)^[ \t]*ARG[ \t]+(.*)", re.sub(r"\\[ \t]*\n", " ", dockerfile))
    return list(dict.fromkeys(word.partition("=")[0] for line in lines for word in line.split()))
