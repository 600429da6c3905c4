"""A run as text, to keep on disk or to hand to another process. Unlike `--json`, it loses nothing."""

import json
from base64 import urlsafe_b64encode
from dataclasses import asdict
from datetime import datetime
from functools import cache

from pydantic import ConfigDict, TypeAdapter

from ortwatch.records.run import Run


def dump_run(run: Run) -> str:
    # pydantic's own JSON refuses the surrogates that stand for a file name's odd bytes, and loses infinities.
    return json.dumps(asdict(run), default=_as_text)


def load_run(text: str) -> Run:
    """Raises ValueError for what is no run."""
    return _adapter().validate_python([json.loads(text)])[0]


def _as_text(value: bytes | datetime) -> str:
    return urlsafe_b64encode(value).decode() if isinstance(value, bytes) else value.isoformat()


@cache
def _adapter() -> TypeAdapter[tuple[Run]]:
    # pydantic takes no settings for a dataclass itself, only for a type around one.
    return TypeAdapter(tuple[Run], config=ConfigDict(val_json_bytes="base64"))
