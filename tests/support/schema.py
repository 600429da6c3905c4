"""Holds what `--json` prints to the published schema. That allows added keys, and here one is a failure."""

import json
from functools import cache
from importlib.resources import files

from jsonschema_rs import Draft202012Validator

SCHEMA = json.loads((files("ortwatch") / "schema.json").read_text())


def keys_of(node):
    """An object's own, and those of the one that it extends."""
    base = keys_of(SCHEMA["$defs"][node["$ref"].rpartition("/")[2]]) if "$ref" in node else {}
    return base | node["properties"]


def _closed(node):
    if isinstance(node, list):
        return list(map(_closed, node))
    if not isinstance(node, dict):
        return node
    if "properties" in node:
        keys = keys_of(node)
        node = {"type": node["type"], "properties": keys, "required": list(keys), "additionalProperties": False}
    return {key: _closed(value) for key, value in node.items()}


@cache
def _validator(name):
    whole = _closed(SCHEMA)
    schema = {"$defs": whole["$defs"], "$ref": f"#/$defs/{name}"} if name else whole
    return Draft202012Validator(schema, validate_formats=True)


def checked(text, command=None):
    """The document. Where the command isn't known, any command's will do."""
    document = json.loads(text)
    if not _validator("error").is_valid(document):
        errors = [
            f"{error.instance_path}: {error.message[:300]}" for error in _validator(command).iter_errors(document)
        ]
        assert not errors, f"ortwatch/schema.json doesn't describe what {command or 'a command'} printed: {errors[:5]}"
    return document
