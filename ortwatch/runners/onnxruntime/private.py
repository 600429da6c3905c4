"""Keep an application's recorded inputs out of everything that is stored, reported or sent."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import numpy as np

from ortwatch.data.arrays import Array
from ortwatch.records.case import Case
from ortwatch.records.home import home
from ortwatch.records.measurement import Failure

_FAILED_NODE = re.compile(r"while running \w+ node\. Name:'[^\n]*?'(?= Status Message:)")


def app_folder() -> Path:
    """Return the folder for what only this host may know of applications."""
    return home() / "apps"


def keep_log(name: str, text: str) -> Path | None:
    """Write text that may quote private inputs to a file on this host, and return its path if that worked."""
    path = app_folder() / f"{quote(name, safe='')}.log"
    try:
        app_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError:
        return None
    return path


def without_quotes(failure: Failure, case: Case) -> Failure:
    """Withhold what the runtime said of a call, which can quote an input, such as an index that is out of range."""
    if failure.stage != "run":
        return failure
    text, message = f"{failure.output}\n{failure.message}", failure.message
    path = keep_log(f"last-failure-of-{case.model}", text)
    where = f"The runtime's text may quote a private input, so it is {f'only in {path}' if path else 'left out'}."
    if failure.kind == "raised":
        node = _FAILED_NODE.search(message)
        return replace(failure, message=f"It failed {node[0]}. {where}" if node else where, output="", withheld=text)
    return replace(failure, output=where if failure.output.strip() else "", withheld=text)


def without_text(outputs: Mapping[str, Array]) -> dict[str, Array]:
    """Replace each string with a short hash, since a message may quote it and it may repeat a private input."""
    hashed = np.frompyfunc(lambda text: f"text {hashlib.sha256(ascii(text).encode()).hexdigest()[:12]}", 1, 1)
    return {
        name: np.asarray(hashed(values), object) if values.dtype == object else values
        for name, values in outputs.items()
    }
