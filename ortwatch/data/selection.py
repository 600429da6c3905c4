"""Parse the filters on the history as people type them."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from typing import TypedDict, TypeVar

from ortwatch.data.suite_file import provider_name
from ortwatch.records.finding import InputError
from ortwatch.records.request import Selection
from ortwatch.secrets.forms import redact

T = TypeVar("T", str, int)
_HOURS = {"h": 1, "d": 24, "w": 7 * 24, "y": 365 * 24}


class Filters(TypedDict, total=False):
    """The filters by their names, in the order of the fields of `Selection`."""

    model: str | Iterable[str] | None
    provider: str | Iterable[str] | None
    batch: int | Iterable[int] | None
    hardware: str | Iterable[str] | None
    track: str | Iterable[str] | None
    host: str | Iterable[str] | None
    build: str | Iterable[str] | None
    since: str | date | None
    until: str | date | None


def make_selection(filters: Filters) -> Selection:
    if unknown := sorted(filters.keys() - Filters.__annotations__):
        raise InputError(
            "bad-flag", f"There is no filter {unknown[0]!r}.", f"Use: {', '.join(Filters.__annotations__)}."
        )
    return Selection(
        models=_several(filters.get("model"), str),
        providers=tuple(provider_name(typed, "The filter") for typed in _several(filters.get("provider"), str)),
        batches=_several(filters.get("batch"), int),
        hardware=_several(filters.get("hardware"), str),
        tracks=_with_redacted(filters.get("track")),
        hosts=_several(filters.get("host"), str),
        builds=_with_redacted(filters.get("build")),
        since=_moment(filters.get("since"), days_later=0),
        until=_moment(filters.get("until"), days_later=1),
    )


def _with_redacted(given: str | Iterable[str] | None) -> tuple[str, ...]:
    """Return each name in both forms: 0.1 stored it as it was typed, and later releases store it redacted."""
    names = _several(given, str)
    return tuple(dict.fromkeys([*names, *map(redact, names)]))


def _several(given: T | Iterable[T] | None, kind: type[T]) -> tuple[T, ...]:
    if given is None:
        return ()
    try:
        values = tuple(map(kind, given if isinstance(given, Iterable) and not isinstance(given, str) else [given]))
        if any(isinstance(value, int) and not 0 <= value < 1 << 31 for value in values):
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        raise InputError("bad-flag", f"{given!r} is no batch size.", "Give a number, or a list of them.") from None
    if not values:
        raise InputError("bad-flag", "A filter is an empty list.", "Name something in it, or pass None to have all.")
    return values


def _moment(given: str | date | None, days_later: int) -> datetime | None:
    """Parse one end of a period.

    A date means its whole day, so an end is `days_later`. A time without a zone is local, as those shown are.
    """
    if given is None:
        return None
    text = (given.isoformat() if isinstance(given, date) else str(given)).strip()
    try:
        if age := re.fullmatch(r"(\d+) ?([hdwy])", text.lower()):
            return datetime.now(UTC) - timedelta(hours=int(age[1]) * _HOURS[age[2]])
        is_day = len(text) <= len("2026-03-31")
        return (datetime.fromisoformat(text) + timedelta(days=days_later * is_day)).astimezone(UTC)
    except (ValueError, OverflowError):
        fix = "Give an age such as 12h, 30d, 8w or 1y, a date such as 2026-03-31, or a time such as 2026-03-31T02:00Z."
        raise InputError("bad-flag", f"{text!r} is no time that ortwatch can read.", fix) from None
