"""Define the flags that several commands share."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import reduce, wraps
from typing import TYPE_CHECKING, Any, cast, get_args

import click

from ortwatch.cli.command import complete_path
from ortwatch.records.case import PROVIDERS
from ortwatch.records.finding import InputError
from ortwatch.records.request import EVERYTHING, Pull, Selection, TargetOptions
from ortwatch.secrets.forms import flag_values, redact, redact_words

if TYPE_CHECKING:
    from ortwatch.db.database import Database
    from ortwatch.records.run import Run


_TARGET_HELP = (
    "local (default), python:PATH, pip:REQUIREMENTS, docker:IMAGE, podman:IMAGE, k8s:IMAGE, lib:PATH, exec:COMMAND "
    "or trtexec:VERSION|IMAGE."
)

target_option = click.option("--target", default="local", metavar="T", help=_TARGET_HELP)
label_option = click.option(
    "--label", metavar="TEXT", callback=lambda ctx, param, text: text and redact(text), help="A name for this build."
)
candidate_option = click.option(
    "--candidate", is_flag=True, help="Judge and save the run, and let it touch no baseline or trend."
)
strict_option = click.option(
    "--strict", is_flag=True, help="Exit 3 if anything is inconclusive, unchecked or without a baseline."
)
direct_option = click.option(
    "--direct", is_flag=True, help="Run the same steps without Prefect, which is quicker to start."
)
app_option = click.option(
    "--app", metavar="COMMAND", help="Run this in the target, and measure the sessions that it opens, on its inputs."
)
reproduce_option = click.option(
    "--reproduce",
    type=click.Path(file_okay=False),
    metavar="DIR",
    help="Write a small model and a script that show what got worse.",
)
log_option = click.option("--log", is_flag=True, help="Show the last 20 lines of each of trtexec's logs.")


def complete_provider(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    return [name for name in PROVIDERS if name.startswith(typed.lower())]


def parse_batches(ctx: click.Context, param: click.Parameter, typed: tuple[str, ...]) -> tuple[int, ...]:
    parts = [part.strip() for text in typed for part in text.split(",")]
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise click.BadParameter(f"{','.join(typed)!r} is not a list of positive numbers, like 1,8,32.")
    return tuple(map(int, parts))


def stacked(*options: Callable[..., Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Combine several decorators into one, in the order in which `--help` lists them."""
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


case_options = stacked(
    click.argument("suites", nargs=-1, metavar="[MODEL|FOLDER|SUITE]...", shell_complete=complete_path),
    click.option(
        "--provider",
        "providers",
        multiple=True,
        metavar="P",
        shell_complete=complete_provider,
        help="cpu, cuda, tensorrt, webgpu or openvino; repeatable. Default: cpu, and cuda where there is a GPU.",
    ),
    app_option,
    click.option("--batch", "batches", multiple=True, callback=parse_batches, metavar="1,8,32", help="Batch sizes."),
    click.option("--threads", type=click.IntRange(1, 1024), metavar="N", help="Intra-op threads. Default: ORT's own."),
)
suite_options = stacked(
    case_options,
    target_option,
    click.option("--track", metavar="NAME", help="The line of builds. Default: the image's repository, or the target."),
)
_image_flags = stacked(
    click.option("--pull", type=click.Choice(get_args(Pull)), help="Default: always, unless it was built here."),
    click.option("--gpus", metavar="all|none|0,1", help="The GPUs to grant to an image. Default: all that there are."),
    click.option("--python", metavar="PATH", help="The image's Python that has ONNX Runtime. Default: look for it."),
    click.option("--keep-entry-point", is_flag=True, help="Start the image's Python through its entry point."),
    click.option("--engine-arg", "engine_args", multiple=True, metavar="ARG", help="A flag for the engine's `run`."),
    click.option("--namespace", metavar="N", help="For k8s: pods. Default: the template's, else kubectl's."),
    click.option(
        "--pod-template",
        metavar="FILE",
        shell_complete=complete_path,
        help="A Pod or Deployment whose limits, variables and placement k8s: pods get.",
    ),
)


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags for images to a command, which receives them as one argument, `options`."""

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        given = {field.name: arguments.pop(field.name) for field in fields(TargetOptions)}
        command(options=TargetOptions(**given), **arguments)

    return _image_flags(with_options)


def refuse_stored_secrets(target: str, words: Sequence[str]) -> None:
    """Refuse a target or flags that hold a secret. Prefect stores a deployment's parameters as they are."""
    flags = [word for word, flag, _ in flag_values(words) if flag not in ("-u", "--user")]  # An engine's is USER:GROUP.
    if redact(target) != target or redact_words(flags) != flags:
        message = (
            f"The target, {redact(target)}, or a flag holds a value that may be a secret, which Prefect would store "
            "with the deployment."
        )
        fix = (
            "Set it in the environment: a command inherits it, and --engine-arg=--env=NAME hands it to an image. "
            "Or put the command in a script, and use exec:/PATH/TO/SCRIPT."
        )
        raise InputError("bad-flag", message, fix)


def check_log_flag(targets: Iterable[str]) -> None:
    from ortwatch.targets.container.trtexec import is_trtexec

    if not any(map(is_trtexec, targets)):
        raise InputError("bad-flag", "--log is for trtexec: targets, which alone keep logs.", "Leave it out.")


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
    """Find a run by the name that the user typed. A label with a secret also finds its redacted form."""
    from ortwatch.db.queries import find_run

    if redact(name) != name:
        with suppress(InputError):
            return find_run(database, name, selection)
    return find_run(database, redact(name), selection)


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the history's filters to a command, which receives them as one argument, `selection`."""

    @wraps(command)
    def with_selection(**arguments: Any) -> None:
        from ortwatch.data.selection import Filters, make_selection

        given = {name: arguments.pop(name) for name in _FILTERS}
        filters = cast(Filters, {name: value for name, value in given.items() if value != ()})
        command(selection=make_selection(filters), **arguments)

    return stacked(*(click.option(f"--{name}", **settings) for name, settings in _FILTERS.items()))(with_selection)
