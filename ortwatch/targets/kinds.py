"""Turn a target as it was typed into a `Target`, and say what its kind can do. This is the registry of targets."""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, replace

from ortwatch.data.text_files import replacing
from ortwatch.records.finding import InputError, MeasureError, OrtwatchError
from ortwatch.records.home import home
from ortwatch.records.request import KUBERNETES, Request, TargetOptions, is_pod
from ortwatch.secrets.forms import redact
from ortwatch.secrets.known import learn_arguments, learn_names, learn_text, learn_variables
from ortwatch.targets import python
from ortwatch.targets.container.engine import ENGINES
from ortwatch.targets.container.image import ImageTarget
from ortwatch.targets.container.trtexec import TrtexecTarget, is_trtexec
from ortwatch.targets.kubernetes.pod_target import PodTarget
from ortwatch.targets.pip import PipTarget
from ortwatch.targets.python import CommandTarget, LibraryTarget
from ortwatch.targets.target import Target, split_words

_KINDS = (
    "local, python:PATH, pip:REQUIREMENTS, docker:IMAGE, podman:IMAGE, k8s:IMAGE, lib:PATH, exec:COMMAND or "
    "trtexec:VERSION"
)
_ONLY_FOR_PODS = ("namespace", "pod_template")


def parse_target(text: str, options: TargetOptions) -> Target:
    """Check a target's spelling, and remember the secrets that it will be given and so might print."""
    learn_variables(os.environ.items())
    learn_text(text)
    learn_names([redact(text)])
    learn_arguments(options.engine_args)
    kind, _, rest = text.partition(":")
    if kind == KUBERNETES and rest.strip():
        if options.engine_args:
            fix = "Give the pod its limits and variables with --pod-template."
            raise InputError("bad-target", "--engine-arg is for docker: and podman: targets, and not for k8s:.", fix)
        return PodTarget(rest.strip(), options)
    if given := [name for name in _ONLY_FOR_PODS if getattr(options, name) is not None]:
        message = f"--{given[0].replace('_', '-')} is for k8s:IMAGE targets, and {redact(text)} is none."
        raise InputError("bad-target", message, "Leave it out.")
    if kind in ENGINES and rest.strip():
        return ImageTarget(kind, rest.strip(), options)
    if is_trtexec(text):
        return TrtexecTarget(text, options)
    target = _without_image(text, kind, rest.strip())
    if given := [field.name for field in fields(options) if getattr(options, field.name)]:
        flag = "--" + given[0].replace("_", "-").replace("args", "arg")
        message = f"{flag} is for docker: and podman: targets and other images, and {target.name} is none."
        raise InputError("bad-target", message, "Leave it out.")
    return target


def runner_name(text: str) -> str:
    return "trtexec" if is_trtexec(text) else "onnxruntime"


def engine_of(text: str) -> str | None:
    """Return the container engine of a `docker:` or `podman:` target, or None for any other."""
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


def targets_of(request: Request) -> list[Target]:
    """Return a request's target and any `--against` target. The flags for images go to whichever is an image."""
    texts = [request.target, *([] if request.against is None else [request.against])]
    if len(set(map(is_trtexec, texts))) > 1:
        message = "--against times two targets in turns, and trtexec can't take turns with ONNX Runtime."
        raise InputError("bad-flag", message, "Run each by itself, or both with `ortwatch matrix`.")
    if request.trtexec_args and not is_trtexec(request.target):
        message = f"What follows -- is for trtexec: targets, and {redact(request.target)} is none."
        raise InputError("bad-flag", message, "Leave it out. Name models before the --.")
    _require_one_machine(texts)
    images = [text for text in texts if engine_of(text)] or texts
    return [parse_target(text, request.options if text in images else TargetOptions()) for text in texts]


def requests_for(requests: Sequence[Request]) -> list[Request]:
    """Keep in each request only the flags for its kind of target. Flags that fit none stay, and are refused."""
    _require_one_machine([request.target for request in requests])
    by_trtexec = [request for request in requests if is_trtexec(request.target)]
    images = [request for request in requests if is_trtexec(request.target) or engine_of(request.target)]
    return [
        replace(
            request,
            options=request.options if request in (images or requests) else TargetOptions(),
            trtexec_args=request.trtexec_args if request in (by_trtexec or requests) else (),
        )
        for request in requests
    ]


def _require_one_machine(texts: Sequence[str]) -> None:
    if len(set(map(is_pod, texts))) > 1:
        message = "A k8s: target runs on another machine than a target of any other kind, so they can't be compared."
        raise InputError("bad-flag", message, "Name every target as k8s:IMAGE, or none.")


def place_of(target: Target) -> str | None:
    """Return the id of a local environment, which is a hash of the target that starts it again."""
    return hashlib.sha256(target.restart_as.encode(errors="replace")).hexdigest()[:16] if target.restart_as else None


def note_place(target: Target) -> str | None:
    """Save how to start a local environment again, in a file that is named by its id, and return the id.

    The history holds only the id, so that no text from the history is ever executed.
    """
    if not (place := place_of(target)):
        return None
    with suppress(OSError, MeasureError):  # With a read-only home, its baselines are judged from history.
        (home() / "places").mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(home() / "places" / place, "utf-8") as note:
            note.write(target.restart_as or "")
    return place


def target_at(place: str) -> Target | None:
    """Return the local environment that `note_place` saved under this id, or None."""
    with suppress(OSError, ValueError, OrtwatchError):
        if re.fullmatch(r"[0-9a-f]{16}", place):
            return parse_target((home() / "places" / place).read_text(encoding="utf-8"), TargetOptions())
    return None
