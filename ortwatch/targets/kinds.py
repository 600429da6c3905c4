"""Turns a target as it was typed into a `Target`."""

from ortwatch.records.finding import InputError
from ortwatch.records.request import TargetOptions
from ortwatch.records.secrets import redact
from ortwatch.targets import python
from ortwatch.targets.target import Target


def parse_target(text: str, options: TargetOptions) -> Target:
    kind, _, rest = text.partition(":")
    if text == "local":
        return python.local(text)
    if kind == "python" and rest.strip():
        return python.by_path(text, rest)
    raise InputError("bad-target", f"{redact(text)!r} is not a target.", "Use `local` or `python:PATH`.")
