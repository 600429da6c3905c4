"""The filters that the commands on the history share."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import click

from ortwatch.cli.command import parse_batches
from ortwatch.cli.completion import complete_provider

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


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as one argument, `selection`."""

    @wraps(command)
    def with_selection(**arguments: Any) -> None:
        from ortwatch.data.selection import Filters, make_selection

        given = {name: arguments.pop(name) for name in _FILTERS}
        filters = cast(Filters, {name: value for name, value in given.items() if value != ()})
        command(selection=make_selection(filters), **arguments)

    decorated: Callable[..., None] = with_selection
    for name, settings in reversed(_FILTERS.items()):
        decorated = click.option(f"--{name}", **settings)(decorated)
    return decorated
