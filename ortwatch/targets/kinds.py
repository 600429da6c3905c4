"""Turns a target as it was typed into a `Target`."""

import os
from dataclasses import fields

from ortwatch.data.suite_file import provider_name
from ortwatch.records.finding import InputError
from ortwatch.records.request import Request, TargetOptions
from ortwatch.runners.trtexec.flags import check_flags
from ortwatch.secrets.forms import redact
from ortwatch.secrets.known import learn_arguments, learn_names, learn_text, learn_variables
from ortwatch.targets import python
from ortwatch.targets.container.engine import ENGINES
from ortwatch.targets.container.image import ImageTarget
from ortwatch.targets.container.trtexec import TrtexecTarget, is_trtexec
from ortwatch.targets.pip import PipTarget
from ortwatch.targets.python import CommandTarget, LibraryTarget
from ortwatch.targets.target import Target, split_words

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
            learn_arguments(split_words(rest))
            return CommandTarget(text, rest)
    raise InputError("bad-target", f"{redact(text)!r} is not a target.", f"Use {_KINDS}.")


# The targets that a request names. It starts nothing and opens no history, so a command can ask it first.


def targets_of(request: Request) -> list[Target]:
    """The flags for images go to whichever of the two is one. If neither is, the target refuses them."""
    texts = [request.target, *([] if request.against is None else [request.against])]
    if len(texts) > 1 and any(map(is_trtexec, texts)):
        message = "--against times two targets in turns, and trtexec can't take turns."
        raise InputError("bad-flag", message, "Run each by itself, or both with `ortwatch matrix`.")
    if request.trtexec_args and not is_trtexec(request.target):
        message = f"What follows -- is for trtexec: targets, and {redact(request.target)} is none."
        raise InputError("bad-flag", message, "Leave it out. Name models before the --.")
    check_flags(request.trtexec_args)
    images = [text for text in texts if engine_of(text)] or texts
    return [parse_target(text, request.options if text in images else TargetOptions()) for text in texts]


def refuse_what_trtexec_ignores(request: Request) -> None:
    """For a lone run, whose exit 0 would say that they had been tried. In a matrix they are for the other targets."""
    if not is_trtexec(request.target):
        return
    providers = {provider_name(name, "--provider") for names in request.providers for name in names.split(",")}
    if request.threads or providers - {"tensorrt"}:
        message = f"{'--threads' if request.threads else '--provider'} is for ONNX Runtime, which trtexec doesn't use."
        raise InputError("bad-flag", message, "Leave it out.")
