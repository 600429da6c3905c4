"""Render a page for the dashboard. As a program, it writes the page of the whole history to stdout."""

import gc
import json
import os
import sys
from dataclasses import asdict, dataclass
from importlib.resources import files

from ortwatch.db.database import Database
from ortwatch.overview.page import overview_html
from ortwatch.overview.queries import read_overview
from ortwatch.overview.records import Overview
from ortwatch.records.finding import OrtwatchError
from ortwatch.records.request import EVERYTHING
from ortwatch.secrets.hiding import hidden, hidden_error


@dataclass(frozen=True)
class Stamp:
    """What a page knows about itself, so that it can tell when it is out of date."""

    version: str
    """The history's version before the page was read from it."""
    made: float
    """In seconds since the epoch."""


def asset(name: str) -> str:
    return files("ortwatch.overview.dashboard").joinpath(name).read_text("utf-8")


def render(overview: Overview, stamp: Stamp) -> bytes:
    """Render an overview's page, with the script that keeps it current."""
    since = overview.selection.since
    without_results = [run.head.number for run in overview.runs if since and run.head.started < since]
    served = json.dumps(asdict(stamp) | {"whole": not since, "withoutResults": without_results})
    script = f"{{\nconst served = {served};\n{asset('live.js')}}}"
    return overview_html(hidden(overview), live_script=script).encode()


if __name__ == "__main__":
    os.nice(10)  # Cases may be being timed on this host.
    gc.disable()  # Nearly all that is made is needed until the end, so looking for garbage only takes time.
    try:
        whole = read_overview(Database(None, read_only=True), EVERYTHING)
        sys.stdout.buffer.write(render(whole, Stamp(sys.argv[1], float(sys.argv[2]))))
    except OrtwatchError as error:
        sys.exit(hidden_error(error).message)
