"""Records for tests of the pure judging and of the history, which need no measurement."""

from datetime import UTC, datetime, timedelta
from uuid import uuid4

from ortwatch.db.database import Database
from ortwatch.db.writes import save_run
from ortwatch.records.case import Case
from ortwatch.records.environment import Build
from ortwatch.records.measurement import LogRatio, PairRatio
from ortwatch.records.run import Result, Run


def a_result(model="m", provider="cpu", batch=1, status="ok", **fields):
    fields = {"p50_ms": 1.0, "passed": True, **fields} if status == "ok" else fields
    return Result(Case("suite", model, provider, batch), status, **fields)


def a_run(*results, **fields):
    now = datetime.now(UTC)
    defaults = {
        "uuid": str(uuid4()),
        "started": now,
        "finished": now,
        "purpose": "tracked",
        "suite": "suite",
        "target": "local",
        "track": "track",
        "host": "host",
        "verdict": "pass",
        "build": Build("sha256:" + "a" * 64),
    }
    return Run(**defaults | fields, results=results)


def save_nights(database, times, model="m", first=0, **fields):
    """A run a night from 2026-01-01, with one result each. A field's value may be a function of the night."""
    saved = []
    for night, ms in enumerate(times, first):
        given = {name: value(night) if callable(value) else value for name, value in fields.items()}
        of_result = {name: given.pop(name) for name in list(given) if name not in Run.__annotations__}
        started = datetime(2026, 1, 1, 12, tzinfo=UTC) + timedelta(days=night)
        given = {"started": started, "finished": started, "build": Build("sha256:" + "a" * 64, f"n{night}"), **given}
        saved.append(save_run(database, a_run(a_result(model, p50_ms=ms, **of_result), **given)))
    return saved


def save_one(location):
    return save_run(Database(location), a_run(a_result())).number


def a_pair(log_ratio, error=0.0, mean=None, turns=50):
    """`error` is that of the ratio, by the pair's own turns."""
    mean = log_ratio if mean is None else mean
    return PairRatio(LogRatio(log_ratio, error**2), LogRatio(mean, error**2), mean, turns)
