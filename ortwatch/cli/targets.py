"""The flags that say how to start a target."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, get_args

import click

from ortwatch.records.request import Pull, TargetOptions

TARGET_HELP = (
    "local (default), python:PATH, pip:REQUIREMENTS, docker:IMAGE, podman:IMAGE, lib:PATH, exec:COMMAND or "
    "trtexec:VERSION|IMAGE."
)
log_option = click.option("--log", is_flag=True, help="Show the last 20 lines of each of trtexec's logs.")
_OPTIONS = [
    click.option("--pull", type=click.Choice(get_args(Pull)), help="Default: always, unless it was built here."),
    click.option("--gpus", metavar="all|none|0,1", help="The GPUs to grant to an image. Default: all that there are."),
    click.option("--python", metavar="PATH", help="The image's Python that has ONNX Runtime. Default: look for it."),
    click.option("--keep-entry-point", is_flag=True, help="Start the image's Python through its entry point."),
    click.option("--engine-arg", "engine_args", multiple=True, metavar="ARG", help="A flag for the engine's `run`."),
]


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def take_target_options(parameters: dict[str, Any]) -> TargetOptions:
    """Removes them from a command's parameters."""
    return TargetOptions(**{field.name: parameters.pop(field.name) for field in fields(TargetOptions)})
