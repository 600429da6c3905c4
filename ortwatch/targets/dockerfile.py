"""Builds a Dockerfile with one combination of its arguments."""

import hashlib
import shutil
from collections.abc import Mapping

from ortwatch.records.finding import MeasureError
from ortwatch.records.hiding import hidden_output
from ortwatch.records.known_secrets import learn_arguments, learn_variables
from ortwatch.records.secrets import redact_axis
from ortwatch.records.sweep import Recipe
from ortwatch.targets.engine import ENGINES, Engine

REPOSITORY = "localhost/ortwatch-matrix"
"""Nothing under `localhost/` is ever pulled."""
_BUILD_SECONDS = 6 * 3600


def built_target(recipe: Recipe, arguments: Mapping[str, str]) -> str:
    """The target that `build` makes. Building it again moves the same tag, so images don't pile up."""
    return f"{_engine(recipe).name}:{_tag(recipe, arguments)}"


def build(recipe: Recipe, arguments: Mapping[str, str]) -> None:
    engine = _engine(recipe)
    own = ["--format=docker"] if engine.name == "podman" else []  # In its own format, Podman ignores SHELL.
    values = [f"--build-arg={name}={value}" for name, value in arguments.items()]
    flags = [*own, *recipe.flags, *values, f"--file={recipe.dockerfile}", f"--tag={_tag(recipe, arguments)}"]
    learn_arguments(recipe.flags)
    learn_variables((name, value) for name, value in arguments.items() if redact_axis(name, value) != value)
    answer = engine.ask("build", *flags, recipe.context, seconds=_BUILD_SECONDS)
    if not answer.ok:
        # Podman prints a step's output on stdout, and Docker on stderr.
        printed = hidden_output(f"{answer.text.strip()}\n{answer.complaint}").strip().splitlines()[-12:]
        message = f"{engine.name} couldn't build {recipe.dockerfile} with {label_of(arguments)}."
        fix = "Mend the Dockerfile, or take that value out of the axes."
        raise MeasureError("build-failed", message, fix, "\n".join(line[:300] for line in printed))


def label_of(arguments: Mapping[str, str]) -> str:
    return " ".join(f"{name}={redact_axis(name, value)}" for name, value in arguments.items())


def _engine(recipe: Recipe) -> Engine:
    return Engine(recipe.engine or next(filter(shutil.which, ENGINES), ENGINES[0]))


def _tag(recipe: Recipe, arguments: Mapping[str, str]) -> str:
    identity = recipe.dockerfile, recipe.context, recipe.flags, sorted(arguments.items())
    return f"{REPOSITORY}:{hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]}"
