"""Loads the version tables."""

import tomllib
from functools import cache
from importlib.resources import files

from pydantic import TypeAdapter

from ortwatch.records.versions import Versions


@cache
def load_versions() -> Versions:
    text = files("ortwatch.data").joinpath("versions.toml").read_text(encoding="utf-8")
    return TypeAdapter(Versions).validate_python(tomllib.loads(text))
