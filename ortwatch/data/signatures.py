"""Reads the failure signatures that ship with ortwatch."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from ortwatch.verdicts.logs import Signature


@cache
def load_signatures() -> tuple[Signature, ...]:
    """Every signature, root causes first."""
    document = tomllib.loads(files("ortwatch.data").joinpath("signatures.toml").read_text(encoding="utf-8"))
    return tuple(_signature(entry, document) for entry in document["signature"])


def _signature(entry: dict[str, Any], document: dict[str, Any]) -> Signature:
    patterns = entry.pop("patterns", [])
    for key, forms in document["forms"].items():
        if value := entry.pop(key, None):
            patterns += [form.replace("@", f"(?:{value})") for form in forms]
    entry["patterns"] = patterns
    return Signature(**{key: _expand(value, document["terms"]) for key, value in entry.items()})


def _expand(value: Any, terms: dict[str, str]) -> Any:
    if isinstance(value, list):
        return tuple(_expand(item, terms) for item in value)
    return re.sub(r"<<(\w+)>>", lambda term: terms[term[1]], value) if isinstance(value, str) else value
