"""Record what people decide about runs and tracks. A decision is added, and never changed."""

import getpass
import heapq
import os
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select

from ortwatch.db.baselines import baseline_runs, excluded_runs
from ortwatch.db.database import Database
from ortwatch.db.queries import RETIRES_A_TRACK, read_runs, shown_tracks
from ortwatch.db.schema import cases, decisions, runs
from ortwatch.records.finding import InputError
from ortwatch.records.run import Action, Decision, Retirement, Run
from ortwatch.secrets.forms import redact


class DecisionRow(NamedTuple):
    time: datetime
    action: Action
    run: int
    case_id: int | None
    author: str
    reason: str | None

    @property
    def identity(self) -> tuple[datetime, Action, int, int | None]:
        return self.time, self.action, self.run, self.case_id


def accept_run(
    database: Database, run: Run, models: Collection[str], retire: bool, reason: str | None
) -> tuple[int, list[str]]:
    """Make it the baseline of the cases that ran in it.

    With `retire`, the other cases of its suites, or of `models`, lose their baselines. Returns how many cases were
    accepted, and the providers of those retired.
    """
    known = sorted({result.case.model for result in run.results})
    chosen = [result for result in run.results if not models or result.case.model in models]
    ran = [result.case for result in chosen if result.status == "ok"]
    with database.reading() as connection:
        suites = {result.case.suite for result in run.results}
        # A file that was named by itself is a suite of its own, so a model that has gone may be in another.
        absent = set(models).difference(known)
        rows = connection.execute(select(cases).where(cases.c.suite.in_(suites) | cases.c.model.in_(absent))).all()
    nameable = {*known, *(row.model for row in rows if retire)}
    if unknown := [model for model in models if model not in nameable]:
        raise InputError("bad-flag", f"Run {run.number} has no model {unknown[0]!r}.", f"It has: {', '.join(known)}.")
    if not ran and (chosen or not models):
        raise InputError(
            "nothing-to-accept", f"None of those cases ran in run {run.number}.", "Accept a run that works."
        )
    without_outputs = not all(result.sketch for result in chosen if result.status == "ok")
    if run.purpose == "imported" or (run.imported and without_outputs):
        message = f"Run {run.number} was imported without its outputs, so as a baseline it would let any numbers pass."
        raise InputError("nothing-to-accept", message, "Run that build again, and accept the new run.")
    with database.writing() as connection:
        if run.number in connection.scalars(excluded_runs()).all():
            fix = f"ortwatch exclude {run.number} --undo"
            raise InputError("nothing-to-accept", f"Run {run.number} is excluded, so it can't be a baseline.", fix)
        keys, working = {case.key for case in ran}, {case.suite for case in ran}
        _add(connection, "accept", run, [row.id for row in rows if row.key in keys], reason)
        with_baseline = dict(baseline_runs(connection, run.track)) if retire else {}
        gone = [row for row in rows if row.id in with_baseline and row.key not in keys]
        gone = [row for row in gone if (row.model in models if models else row.suite in working)]
        _add(connection, "retire", run, [row.id for row in gone], reason)
    return len(ran), sorted(row.provider for row in gone)


def exclude_run(database: Database, run: Run, undo: bool, reason: str | None) -> Counter[int | None]:
    """Exclude or include a run, and count the cases by their new baseline. None stands for no baseline."""
    with database.writing() as connection:
        before = dict(baseline_runs(connection, run.track))
        _add(connection, "include" if undo else "exclude", run, [None], reason)
        after = dict(baseline_runs(connection, run.track))
    return Counter(after.get(case) for case in before | after if before.get(case) != after.get(case))


def retire_track(database: Database, name: str, reason: str | None) -> Run:
    """Put a track away until it runs again, and return its last run. `name` is as it is stored or as it is shown."""
    with database.writing() as connection:
        shown = shown_tracks(connection)
        track = name if name in shown else next((track for track in shown if shown[track] == redact(name)), name)
        tracked = select(runs.c.number).where(runs.c.purpose == "tracked")
        newest = tracked.where(runs.c.track == track).order_by(runs.c.finished.desc(), runs.c.number.desc())
        if not (last := connection.scalar(newest.limit(1))):
            known = sorted(
                map(shown.__getitem__, connection.scalars(tracked.with_only_columns(runs.c.track).distinct()))
            )
            fix = f"Name one of these tracks: {', '.join(known)}." if known else "Only a track that has run can retire."
            raise InputError("run-not-found", f"{database.name} has no tracked run on {redact(name)!r}.", fix)
        (run,) = read_runs(connection, [last])
        _add(connection, "retire", run, [None], reason)
    return run


def read_retirement(connection: Connection, track: str, until: datetime | None) -> Retirement | None:
    """Return the latest decision to retire a track, among those made before `until`."""
    query = select(decisions, runs.c.finished).join(runs).where(runs.c.track == track, RETIRES_A_TRACK)
    query = query.where(decisions.c.time < until) if until else query
    row = connection.execute(query.order_by(decisions.c.id.desc())).first()
    return Retirement(Decision(row.action, row.time, row.author, row.reason), row.finished) if row else None


def merge_decisions(connection: Connection, theirs: Sequence[DecisionRow]) -> int:
    """Add those of another history's decisions that are new, and return how many were.

    A later row outranks an earlier one. So the two lists are merged by time, each in its own order, and our rows
    that are newer than one of theirs are written again behind it.
    """
    if not theirs:
        return 0
    query = select(decisions.c.id, *(decisions.c[name] for name in DecisionRow._fields)).order_by(decisions.c.id)
    ours = {id: DecisionRow(*row) for id, *row in connection.execute(query)}
    known = {row.identity: row for row in ours.values()}
    offered = {row.identity: known.get(row.identity, row) for row in theirs}
    if new := len(offered.keys() - known.keys()):
        only_ours = [row for row in ours.values() if row.identity not in offered]
        merged = list(heapq.merge(offered.values(), only_ours, key=lambda row: row.time))
        kept = next((at for at, row in enumerate(ours.values()) if row != merged[at]), len(ours))
        if kept < len(ours):
            connection.execute(delete(decisions).where(decisions.c.id >= list(ours)[kept]))
        connection.execute(insert(decisions), [row._asdict() for row in merged[kept:]])
    return new


def _add(connection: Connection, action: Action, run: Run, case_ids: Sequence[int | None], reason: str | None) -> None:
    row = {"action": action, "run": run.number, "time": datetime.now(UTC), "author": _author(), "reason": reason}
    for case_id in case_ids:
        connection.execute(insert(decisions), {**row, "case_id": case_id})


def _author() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"user {os.getuid()}"
