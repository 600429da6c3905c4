"""Records for tests of the pure judging and of the history, which need no measurement."""

from datetime import UTC, datetime
from uuid import uuid4

from ortwatch.db.database import Database
from ortwatch.db.writes import save_run
from ortwatch.records.case import Case
from ortwatch.records.environment import Build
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


def save_one(location):
    return save_run(Database(location), a_run(a_result())).number
