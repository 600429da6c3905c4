"""Serialise records, to keep on disk or to hand to another process. Unlike `--json`, it loses nothing."""

import json
from base64 import urlsafe_b64encode
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ortwatch.records.run import Run

T = TypeVar("T")


def dump(record: object) -> str:
    # pydantic's own JSON refuses the surrogates that stand for a file name's odd bytes, and loses infinities.
    return json.dumps(record, default=_as_plain, separators=(",", ":"))


def load_run(text: str) -> Run:
    """Parse a run that `dump` wrote. Raise ValueError if the text isn't one."""
    run: Run = _adapter(Run, True).validate_python([json.loads(text)])[0]
    return run


def record_of(kind: type[T], data: object) -> T:
    """Build a record from parsed JSON with finite numbers. Raise a ValueError that names the first wrong field."""
    try:
        record: T = _adapter(kind, False).validate_python([data])[0]  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"][1:])) or "it"
        raise ValueError(f"{field} is wrong: {first['msg'][0].lower()}{first['msg'][1:]}") from None
    return record


def _as_plain(value: object) -> object:
    if isinstance(value, bytes):
        return urlsafe_b64encode(value).decode()
    return value.isoformat() if isinstance(value, datetime) else vars(value)


@cache
def _adapter(kind: Any, infinite: bool) -> TypeAdapter[Any]:
    # pydantic takes no settings for a dataclass itself, only for a type around one.
    return TypeAdapter(tuple[kind], config=ConfigDict(val_json_bytes="base64", allow_inf_nan=infinite))
