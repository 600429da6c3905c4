"""Turns a target as it was typed into a `Target`."""

import os
from dataclasses import fields

from ortwatch.records.finding import InputError
from ortwatch.records.known_secrets import learn_arguments, learn_names, learn_text, learn_variables
from ortwatch.records.request import TargetOptions
from ortwatch.records.secrets import redact
from ortwatch.targets import python, words
from ortwatch.targets.command import CommandTarget
from ortwatch.targets.engine import ENGINES
from ortwatch.targets.image import ImageTarget
from ortwatch.targets.library import LibraryTarget
from ortwatch.targets.pip import PipTarget
from ortwatch.targets.target import Target
from ortwatch.targets.trtexec import TrtexecTarget, is_trtexec

_KINDS = "local, python:PATH, pip:REQUIREMENTS, docker:IMAGE, podman:IMAGE, lib:PATH, exec:COMMAND or trtexec:VERSION"


def parse_target(text: str, options: TargetOptions) -> Target:
    """Check a target's spelling, and remember the secrets that it will be given and so might print."""
    learn_variables(os.environ.items())
    learn_text(text)
    learn_names([redact(text)])
    learn_arguments(options.engine_args)
    kind, _, rest = text.partition(":")
    if kind in ENGINES and rest.strip():
        return ImageTarget(kind, rest.strip(), options)
    if is_trtexec(text):
        return TrtexecTarget(text, options)
    target = _without_image(text, kind, rest.strip())
    if given := [field.name for field in fields(options) if getattr(options, field.name)]:
        flag = "--" + given[0].replace("_", "-").replace("args", "arg")
        message = f"{flag} is for docker: and podman: targets, and {target.name} is neither."
        raise InputError("bad-target", message, "Leave it out.")
    return target


def engine_of(text: str) -> str | None:
    """For a target that is an image."""
    kind = text.partition(":")[0]
    return kind if kind in ENGINES else None


def _without_image(text: str, kind: str, rest: str) -> Target:
    if text == "local":
        return python.local(text)
    match kind if rest and "\0" not in rest else None:
        case "python" | "venv":
            return python.by_path(text, rest, pip_libraries=kind == "venv")
        case "pip":
            return PipTarget(text, rest)
        case "lib":
            return LibraryTarget(text, rest)
        case "exec":
            learn_arguments(words.split(rest))
            return CommandTarget(text, rest)
    raise InputError("bad-target", f"{redact(text)!r} is not a target.", f"Use {_KINDS}.")
