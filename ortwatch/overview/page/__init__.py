"""Render the history as one HTML file that works offline."""

import gzip
import hashlib
import json
from base64 import b64encode
from functools import cache
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from ortwatch.overview.page.payload import payload
from ortwatch.overview.records import Overview

_STYLES = ("theme", "frame", "parts", "views")
_SCRIPTS = (
    *("dom", "words", "unpack", "history", "address", "filters", "parts", "theme", "plot"),
    *("steps", "overview", "latency", "latency_chart", "throughput", "speedup"),
    *("builds", "compare", "runs", "run", "main"),
)
"""They share one module's scope, in this order."""
_COMPRESSION = 4
"""Higher levels take several times as long on noise, and save little."""


def overview_html(overview: Overview, opens_on: int | None = None, live_script: str = "") -> str:
    """Render the page. `opens_on` is the number of the run to show first.

    `live_script` runs after the page's own. Only a page that has one may send requests, and only to its own server.
    """
    document, columns = payload(overview)
    script = "\n".join(_asset(f"script/{name}.js") for name in _SCRIPTS) + live_script
    plotly, plotly_hash = _plotly()
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(_asset("page.html.jinja"))
    return template.render(
        style="\n".join(_asset(f"style/{name}.css") for name in _STYLES),
        script=script,
        script_hashes=[_hash(script.encode()), plotly_hash],
        packed={
            "document": _packed(json.dumps(document, separators=(",", ":"), allow_nan=False).encode()),
            "columns": _packed(columns),
            "plotly": plotly,
        },
        opens_on=opens_on,
        is_live=bool(live_script),
    )


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


@cache
def _plotly() -> tuple[str, str]:
    """Return Plotly packed, and its hash. It is then a third of the size, and views without charts needn't wait."""
    source = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js"))).read_bytes()
    return _packed(source), _hash(source)


def _packed(data: bytes) -> str:
    return b64encode(gzip.compress(data, _COMPRESSION, mtime=0)).decode()


def _hash(script: bytes) -> str:
    return "sha256-" + b64encode(hashlib.sha256(script).digest()).decode()
