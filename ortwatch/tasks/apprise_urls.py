"""Delivers notices to the Apprise URLs in `ORTWATCH_NOTIFY`.

A URL is a credential in every part, so it is named only by its place in the list, and nothing that Apprise says about
it is passed on.
"""

import os
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ortwatch.records.notice import Kind, Messenger, Notice
from ortwatch.records.secrets import no_logging
from ortwatch.report.message import body, title

if TYPE_CHECKING:
    from apprise import Apprise

_TYPES: dict[Kind, str] = {"recovered": "success", "unmeasured": "warning", "unjudged": "warning"}


def url_messengers() -> dict[str, Messenger | None]:
    """By name. None stands for a URL that Apprise can't use."""
    urls = os.environ.get("ORTWATCH_NOTIFY", "").split()
    return {f"URL {place} of ORTWATCH_NOTIFY": _messenger(url) for place, url in enumerate(urls, 1)}


def _messenger(url: str) -> Messenger | None:
    from apprise import Apprise  # Slow to import.

    with no_logging(), suppress(Exception):
        if service := Apprise.instantiate(url):
            return partial(_send, Apprise(service))
    return None


def _send(services: "Apprise", notice: Notice) -> None:
    text, heading, sent = body(notice), title(notice), False
    with no_logging(), suppress(Exception):
        sent = bool(services.notify(text, heading, notify_type=_TYPES.get(notice.kind, "failure"), body_format="text"))
    if not sent:
        raise ConnectionError("the service refused it, or didn't answer")
