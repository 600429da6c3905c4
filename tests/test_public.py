"""What users may rely on is recorded in tests/public.txt, a line for each promise. Lines are only ever added."""

import inspect
import sqlite3
from contextlib import closing
from pathlib import Path

import click
import pytest

import ortwatch
from ortwatch.cli.group import cli
from ortwatch.data.selection import Filters
from ortwatch.db.database import Database

RECORD = Path(__file__).with_name("public.txt")
MADE_FOR_YOU = ("BuildFailed", "Check", "ExecutionContext", "Graph", "GraphError", "OrtwatchError")
TABLES = ("runs", "results", "trends", "changes")


def call_lines(name, function, skip=0):
    """A line for each parameter, so that a new one at the end changes no other."""
    yield f"python {name}()"
    for place, each in enumerate(list(inspect.signature(function).parameters.values())[skip:], 1):
        where = f"#{place} " if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) else ""
        shown = str(each.replace(annotation=each.empty))
        yield f"python {name}() {where}{shown}" + ", by position only" * (each.kind == each.POSITIONAL_ONLY)


def python_lines():
    for name in ortwatch.__all__:
        value = getattr(ortwatch, name)
        if not inspect.isclass(value):
            yield from call_lines(name, getattr(value, "fn", value))
            continue
        yield f"python {name}, a kind of {value.__base__.__name__}"
        if name not in MADE_FOR_YOU:
            yield from call_lines(name, value)
        for method, function in vars(value).items():
            if inspect.isfunction(function) and (method[0] != "_" or method in ("__enter__", "__exit__")):
                yield from call_lines(f"{name}.{method}", function, skip=1)
    for error in (ortwatch.BuildFailed("", {}, 1), ortwatch.OrtwatchError("", "")):
        names = [name for name in dir(error) if name[0] != "_" and not hasattr(Exception, name)]
        yield from (f"python {type(error).__name__}.{name}" for name in names)
    check = ortwatch.Check("", "", "", None, None, "null")
    yield from (f"python Check.{name}" for name in dir(check) if name[0] != "_")
    yield from (f"python History filter {name}" for name in Filters.__annotations__)


def table_lines(path):
    Database(str(path))
    for table in TABLES:
        for column, kind in getattr(ortwatch.History(path), table)().dtypes.items():
            yield f"column {table}() {column}: {kind}"
    with closing(sqlite3.connect(path)) as connection:
        for column, *_ in connection.execute("SELECT * FROM ortwatch_results").description:
            yield f"column ortwatch_results {column}"


def command_lines():
    for name, command in cli.commands.items():
        yield f"command {name}"
        for place, argument in enumerate((each for each in command.params if isinstance(each, click.Argument)), 1):
            yield f"command {name} #{place}" + " any number" * (argument.nargs < 0) + " required" * argument.required
        for flag in (each.to_info_dict() for each in command.params if isinstance(each, click.Option)):
            traits = [] if flag["is_flag"] else [flag["type"]["name"].split()[0]]
            traits += ["repeatable"] * flag["multiple"] + ["required"] * flag["required"]
            traits += [f"default {flag['default']}"] if flag["default"] else []
            for spelling in flag["opts"]:
                yield f"command {name} {spelling} {', '.join(traits)}".strip()
                yield from (f"command {name} {spelling}={choice}" for choice in flag["type"].get("choices", ()))


@pytest.fixture(scope="module")
def surface(tmp_path_factory):
    return [*python_lines(), *table_lines(tmp_path_factory.mktemp("public") / "history.db"), *command_lines()]


def test_nothing_that_was_promised_is_gone_or_changed(surface):
    gone = [line for line in RECORD.read_text().splitlines() if line not in surface]
    assert not gone, "Users rely on these. Bring them back:\n" + "\n".join(gone)


def test_nothing_is_offered_without_being_recorded(surface):
    recorded = RECORD.read_text().splitlines()
    new = [line for line in surface if line not in recorded]
    assert not new, f"If these are to be kept for ever, add them to {RECORD}:\n" + "\n".join(new)


def test_the_manual_names_every_python_name_and_flag():
    manual = " ".join(page.read_text() for page in (RECORD.parents[1] / "docs").glob("*.md"))
    flags = {spelling for each in cli.commands.values() for flag in each.params for spelling in flag.opts}
    names = {*(f"`{name}" for name in ortwatch.__all__), *(flag for flag in flags if flag.startswith("--"))}
    assert [name for name in names if name not in manual] == []
