"""A matrix file: axes, and the target or the Dockerfile that their values go into."""

import difflib
import math
import os
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ortwatch.data.toml_file import line_of, read_toml, suggest
from ortwatch.records.finding import InputError
from ortwatch.records.request import Recipe

MOST_COMBINATIONS = 256
_BUILD_KEYS = ["context", "engine", "build_flags"]
_KEYS = ["target", "dockerfile", *_BUILD_KEYS, "axes"]
_ENGINES = ["docker", "podman"]
_PLACEHOLDER = re.compile(r"\{\s*(\w+)\s*\}")
_AXES = 'Write [axes], and below it a line for each, like ort = ["1.20.1", "1.22.0"].'


@dataclass(frozen=True)
class MatrixFile:
    source: str | Recipe
    """A target with `{axis}` in it, or a Dockerfile whose build arguments are the axes."""
    combinations: list[dict[str, str]]
    """The first axis changes slowest."""


def fill(template: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: values[match[1]], template)


def read_matrix_file(typed: str) -> MatrixFile:
    path = Path(os.path.expanduser(typed))
    if not os.path.exists(path):
        raise InputError("bad-suite", f"There is no matrix file at {path}.", "Check the path.")
    return _Reader(path).read()


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._text, self._table = read_toml(path, parse_float=str)  # As a number, 1.20 would become 1.2.

    def read(self) -> MatrixFile:
        if "models" in self._table:
            raise self._wrong("models", "this is a suite, not a matrix file.", "Name it before the flags.")
        for key in self._table:
            if key not in _KEYS:
                is_axis = isinstance(self._table[key], list) and "axes" not in self._table
                raise self._wrong(key, f"unknown key {key!r}.", _AXES if is_axis else suggest(key, _KEYS))
        axes = self._axes()
        if ("target" in self._table) == ("dockerfile" in self._table):
            fix = 'Write one of them at the top: target = "pip:onnxruntime=={ort}", or dockerfile = "Dockerfile".'
            raise self._wrong("dockerfile", "it needs either 'target' or 'dockerfile'.", fix)
        source = self._template(axes) if "target" in self._table else self._recipe(axes)
        return MatrixFile(source, [dict(zip(axes, values, strict=True)) for values in product(*axes.values())])

    def _axes(self) -> dict[str, list[str]]:
        table = self._table.get("axes")
        if not table or not isinstance(table, dict):
            raise self._wrong("axes", "it has no table of axes.", _AXES)
        for name in table:
            if name in _KEYS and name not in self._table and not isinstance(table[name], list):
                raise self._wrong(name, f"{name!r} is among the axes.", "Move it to the top, above [axes].")
            if not re.fullmatch(r"\w+", name, re.ASCII):
                raise self._wrong(name, f"an axis can't be called {name!r}.", "Use letters, digits and underscores.")
        axes = {name: list(dict.fromkeys(self._texts(name, values))) for name, values in table.items()}
        for name, values in axes.items():
            if not values:
                raise self._wrong(name, f"the axis {name!r} has no values.", "Give it some, or remove it.")
        if (count := math.prod(map(len, axes.values()))) > MOST_COMBINATIONS:
            raise self._wrong("axes", f"{count:,} combinations are over {MOST_COMBINATIONS}.", "List fewer values.")
        return axes

    def _template(self, axes: dict[str, list[str]]) -> str:
        template = self._one("target")
        for key in _BUILD_KEYS:
            if key in self._table:
                raise self._wrong(key, f"{key!r} is only for a 'dockerfile'.", "Remove it.")
        used = _PLACEHOLDER.findall(template)
        for name in used:
            if name not in axes:
                raise self._wrong("target", f"there is no axis {name!r}.", _nearest(name, list(axes)))
        for name in axes:
            if name not in used:
                raise self._wrong(name, f"the target doesn't use {name!r}.", f"Put {{{name}}} in it, or remove it.")
        return template

    def _recipe(self, axes: dict[str, list[str]]) -> Recipe:
        dockerfile = self._place("dockerfile")
        try:
            # An engine only warns of an argument that nothing takes, and would build the same image every time.
            declared = _arguments(dockerfile.read_text(encoding="utf-8-sig", errors="replace"))
        except OSError as error:
            message = f"{dockerfile} can't be read: {error.strerror}."
            raise self._wrong("dockerfile", message, "Paths are relative to the matrix file.") from None
        for name in axes:
            if name not in declared:
                fix = _nearest(name, declared) if declared else f"Add the line: ARG {name}"
                raise self._wrong(name, f"{dockerfile} has no ARG {name}.", fix)
        context = self._place("context") if "context" in self._table else dockerfile.parent
        if not context.is_dir():
            raise self._wrong("context", f"there is no folder {context}.", "Paths are relative to the matrix file.")
        engine = self._one("engine").lower() if "engine" in self._table else None
        if engine and engine not in _ENGINES:
            raise self._wrong("engine", f"there is no engine {engine!r}.", suggest(engine, _ENGINES))
        flags = self._texts("build_flags", self._table.get("build_flags", []))
        return Recipe(str(dockerfile), str(context), engine, tuple(flags))

    def _place(self, key: str) -> Path:
        return Path(os.path.abspath(self._path.parent / os.path.expanduser(self._one(key).replace("\\", "/"))))

    def _one(self, key: str) -> str:
        if not isinstance(value := self._table[key], str) or not value.strip():
            raise self._wrong(key, f"{key!r} can't be {value!r:.80}.", 'It should be one text, in "quotes".')
        return self._texts(key, " ".join(value.splitlines()))[0]

    def _texts(self, key: str, given: Any) -> list[str]:
        values = given if isinstance(given, list) else [given]
        for value in values:
            if type(value) not in (str, int) or re.search(r"[\x00-\x1f]", str(value).strip()):
                raise self._wrong(key, f"{key!r} can't hold {value!r:.80}.", 'It should be plain text, in "quotes".')
        return [str(value).strip() for value in values]

    def _wrong(self, key: str, message: str, fix: str) -> InputError:
        return InputError("bad-suite", f"{self._path}{line_of(self._text, (key,), key)}: {message}", fix)


def _nearest(name: str, known: list[str]) -> str:
    """`suggest` is for names in lower case, and a build argument's is usually in upper."""
    spellings = {each.upper(): each for each in known}
    close = difflib.get_close_matches(name.upper(), spellings, n=1)
    return f"Did you mean {spellings[close[0]]!r}?" if close else suggest(name, known)


def _arguments(dockerfile: str) -> list[str]:
    lines = re.findall(r"(?im)^[ \t]*ARG[ \t]+(.*)", re.sub(r"\\[ \t]*\n", " ", dockerfile))
    return list(dict.fromkeys(word.partition("=")[0] for line in lines for word in line.split()))
