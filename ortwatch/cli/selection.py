"""The filters that the commands on the history share."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, cast

import click

from ortwatch.cli.command import parse_batches
from ortwatch.cli.completion import complete_provider
from ortwatch.records.finding import InputError
from ortwatch.records.secrets import redact
from ortwatch.records.selection import EVERYTHING, Selection

if TYPE_CHECKING:
    from ortwatch.db.database import Database
    from ortwatch.records.run import Run

_FILTERS: dict[str, dict[str, Any]] = {
    "model": {"multiple": True, "metavar": "M", "help": "A model's name, or part of one. Filters are repeatable."},
    "provider": {"multiple": True, "metavar": "P", "shell_complete": complete_provider, "help": "Only this provider."},
    "batch": {"multiple": True, "metavar": "1,8,32", "callback": parse_batches, "help": "Only these batch sizes."},
    "hardware": {"multiple": True, "metavar": "TEXT", "help": "Part of a GPU's or CPU's name, such as T4."},
    "track": {"multiple": True, "metavar": "NAME", "help": "Only this track."},
    "host": {"multiple": True, "metavar": "NAME", "help": "Only runs made on this host."},
    "build": {"multiple": True, "metavar": "B", "help": "A build's label, or the start of its id."},
    "since": {"metavar": "30d|DATE", "help": "Only runs from then on."},
    "until": {"metavar": "30d|DATE", "help": "Only runs up to then."},
}


def named_run(database: "Database", name: str, selection: Selection = EVERYTHING) -> "Run":
    """Find a run as the user names it. A label that is typed with its secret finds the run that hid that secret."""
    from ortwatch.db.queries import find_run

    if redact(name) != name:
        with suppress(InputError):
            return find_run(database, name, selection)
    return find_run(database, redact(name), selection)


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as one argument, `selection`."""

    @wraps(command)
    def with_selection(**arguments: Any) -> None:
        from ortwatch.data.selection import Filters, make_selection

        given = {name: arguments.pop(name) for name in _FILTERS}
        for name in ("track", "build"):  # 0.1 stored a name as it was typed, and later releases store it redacted.
            given[name] = tuple(dict.fromkeys([*given[name], *map(redact, given[name])]))
        filters = cast(Filters, {name: value for name, value in given.items() if value != ()})
        command(selection=make_selection(filters), **arguments)

    decorated: Callable[..., None] = with_selection
    for name, settings in reversed(_FILTERS.items()):
        decorated = click.option(f"--{name}", **settings)(decorated)
    return decorated
