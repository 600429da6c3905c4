"""Send each channel the notice that it is due about a run's track.

An Apprise URL in `ORTWATCH_NOTIFY` is a credential in every part, so it is named only by its place in the list, and
nothing that Apprise says about it is passed on.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from ortwatch.db.database import Database, retried
from ortwatch.db.writes import waiting_folder
from ortwatch.notify.claims import claim_notice, move_notified, settle_notice
from ortwatch.notify.message import body, title
from ortwatch.overview.records import Kind, Messenger, Notice
from ortwatch.records.finding import Finding
from ortwatch.records.run import Run
from ortwatch.secrets.hiding import no_logging

_TYPES: dict[Kind, str] = {"recovered": "success", "unmeasured": "warning", "unjudged": "warning"}


def _messenger(url: str) -> Messenger | None:
    """Return the messenger for a URL, or None if Apprise can't use it."""
    from apprise import Apprise  # Slow to import.

    def send(notice: Notice) -> None:
        text, heading, kind = body(notice), title(notice), _TYPES.get(notice.kind, "failure")
        with no_logging(), suppress(Exception):
            if Apprise(service).notify(text, heading, notify_type=kind, body_format="text"):
                return
        raise ConnectionError("the service refused it, or didn't answer")

    with no_logging(), suppress(Exception):
        if service := Apprise.instantiate(url):
            return send
    return None


def notify(db: str | None, run: Run, work_pool: str | None, messengers: Sequence[Messenger]) -> Iterator[Finding]:
    """Notify every channel. A failure is a warning, and doesn't stop the other channels."""
    urls = os.environ.get("ORTWATCH_NOTIFY", "").split()
    channels = {f"URL {place} of ORTWATCH_NOTIFY": _messenger(url) for place, url in enumerate(urls, 1)}
    channels |= {f"messenger {place}": send for place, send in enumerate(messengers, 1)}
    for channel, messenger in channels.items():
        if messenger is None:
            fix = "Check it with `apprise --dry-run URL`. URLs are separated by white space."
            yield Finding("notify-bad-url", "warning", f"{channel} is no URL that Apprise can use.", fix)
            continue
        try:
            _notify_channel(_states(db, run), run, work_pool, channel, messenger)
        except Exception as error:
            message = f"Notifying {channel} failed: {str(error).rstrip('.') or type(error).__name__}."
            yield Finding("notify-failed", "warning", message, "The track's next run tries again.")


def _states(db: str | None, run: Run) -> Database:
    """Open the history, or a file on this host while the history is down, so that an outage is announced once."""
    stand_in = waiting_folder(db) / "notices.db"
    if run.number is None:
        return Database(str(stand_in))
    database = retried(lambda: Database(db))
    if stand_in.exists():
        retried(lambda: move_notified(Database(str(stand_in)), database))
    return database


def _notify_channel(database: Database, run: Run, work_pool: str | None, channel: str, messenger: Messenger) -> None:
    if not (notice := retried(lambda: claim_notice(database, run, work_pool, channel, datetime.now(UTC)))):
        return
    delivered = False
    try:
        messenger(notice)
        delivered = True
    finally:
        retried(lambda: settle_notice(database, notice, channel, delivered))
