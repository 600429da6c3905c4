"""The lines that bring a target into a Dockerfile."""

import json
import re
import shlex

from ortwatch.records.run import Run
from ortwatch.records.secrets import redact_credentials
from ortwatch.records.sweep import Entry
from ortwatch.report.wording import software
from ortwatch.targets import words
from ortwatch.targets.pip import take_python

_RUNTIME = re.compile(r"onnxruntime.*")
_BESIDE_IT = re.compile(r"onnxruntime.*|nvidia-.*|tensorrt.*|numpy")
_PIPS_TOO = {"--index-url", "--extra-index-url", "--find-links", "--no-index", "--no-deps", "--pre", "--requirement"}
"""A `pip:` target takes uv's flags, and pip knows only some of them."""


def dockerfile_lines(entry: Entry, run: Run) -> list[str]:
    if entry.recipe:
        return [redact_credentials(f"ARG {name}={_quoted(value)}") for name, value in entry.axes.items()]
    if image := run.build.image:
        return [f"FROM {image.digest or image.name}"]
    kind, _, rest = entry.request.target.partition(":")
    if kind == "pip":
        # As typed, since an index may hold another build under the same version. What wasn't pinned is pinned now.
        pins = {name: pin for name, pin in _pins(run, _RUNTIME).items() if not _is_pinned(name, rest)}
        typed = [word for word in take_python(words.split(rest))[1] if word not in pins]
        requirements = [*pins.values(), *typed]
    else:
        requirements = list(_pins(run, _BESIDE_IT).values())
    about = f"# {software(run.environment)}"
    flags = {word.partition("=")[0] for word in requirements if word.startswith("--")}
    install = "pip install" if flags <= _PIPS_TOO else "pip install uv && uv pip install --system"
    return [about, redact_credentials(f"RUN {install} {shlex.join(requirements)}")] if requirements else [about]


def _pins(run: Run, names: re.Pattern[str]) -> dict[str, str]:
    return {name: f"{name}=={version}" for name, version in run.environment.packages.items() if names.fullmatch(name)}


def _is_pinned(name: str, requirements: str) -> bool:
    """By its version, or by its wheel's file."""
    spelled = name.replace("-", "[-_]")
    return bool(re.search(rf"{spelled}((\[[^]]*\])?==\d+\.\d+\.\d+|-\d\S*\.whl)", requirements, re.IGNORECASE))


def _quoted(value: str) -> str:
    return value if shlex.quote(value) == value else json.dumps(value, ensure_ascii=False).replace("$", r"\$")
