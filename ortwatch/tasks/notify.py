"""Tells each channel what it has yet to hear of the run's track."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from ortwatch.db.database import Database
from ortwatch.db.retries import retried
from ortwatch.db.track_states import claim_notice, move_told, settle_notice
from ortwatch.records.finding import Finding
from ortwatch.records.notice import Messenger
from ortwatch.records.run import Run
from ortwatch.tasks.apprise_urls import url_messengers
from ortwatch.tasks.context import Context


def notify(context: Context, run: Run, station: str | None, messengers: Sequence[Messenger]) -> Iterator[Finding]:
    """Whatever goes wrong is a warning, and keeps no other channel from being told."""
    if run.purpose != "tracked":
        return
    channels = url_messengers() | {f"messenger {place}": each for place, each in enumerate(messengers, 1)}
    for channel, messenger in channels.items():
        if messenger is None:
            fix = "Check it with `apprise --dry-run URL`. URLs are separated by white space."
            yield Finding("notify-bad-url", "warning", f"{channel} is no URL that Apprise can use.", fix)
            continue
        try:
            _tell(_states(context, run), run, station, channel, messenger)
        except Exception as error:
            message = f"Notifying {channel} failed: {str(error).rstrip('.') or type(error).__name__}."
            yield Finding("notify-failed", "warning", message, "The track's next run tries again.")


def _states(context: Context, run: Run) -> Database:
    """The history, or while that can't take runs, a file on this host. Its outage is then announced once."""
    stand_in = context.waiting / "notices.db"
    if run.number is None:
        return Database(str(stand_in))
    if stand_in.exists():
        retried(lambda: move_told(Database(str(stand_in)), context.database))
    return context.database


def _tell(database: Database, run: Run, station: str | None, channel: str, messenger: Messenger) -> None:
    if not (notice := retried(lambda: claim_notice(database, run, station, channel, datetime.now(UTC)))):
        return
    delivered = False
    try:
        messenger(notice)
        delivered = True
    finally:
        retried(lambda: settle_notice(database, notice, channel, delivered))
