"""Add a file's runs and decisions to a history in one transaction, and report what was added."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from rich.console import Console
from sqlalchemy import Connection, delete, func, select

from ortwatch.db import schema
from ortwatch.db.baselines import baseline_runs, passes
from ortwatch.db.database import Database
from ortwatch.db.decisions import DecisionRow, merge_decisions
from ortwatch.db.queries import read_cases
from ortwatch.db.writes import Writer
from ortwatch.records.case import Case
from ortwatch.records.finding import Finding, Refused
from ortwatch.records.run import Result, Run
from ortwatch.report.console import say, show_findings
from ortwatch.report.document import Document, findings_document
from ortwatch.report.wording import counted
from ortwatch.secrets.forms import redact
from ortwatch.transfer.records import Imported, PortableDecision, PortableEntry, PortableRun, Sketch
from ortwatch.transfer.validation import flaw_in

_DAMAGED = "Export the history again, and leave the file as it is written."
_WITHOUT_OUTPUTS = Finding(
    "outputs-not-imported",
    "info",
    "These runs came without their outputs, so they show in trends but can't be baselines.",
    "To bring baselines along, export and import a .jsonl file.",
)
_WITHOUT_BASELINES = Finding(
    "baselines-not-imported",
    "warning",
    "The file leaves out runs that were baselines, so a later run may take their place and forgive a drift.",
    "Import an export without filters into an empty history, or accept the run that should be the baseline.",
)
_WithOutputs = tuple[Result, str | None]


class _Stored(NamedTuple):
    number: int
    track: str
    imported: bool


def import_entries(database: Database, entries: Iterable[tuple[int, PortableEntry]]) -> Imported:
    """Import entries, each of which comes with its line number."""
    with database.writing() as connection:
        importer = Importer(connection)
        for line, entry in entries:
            importer.take(line, entry)
        return importer.finish()


class Importer:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._writer = connection, Writer(connection)
        runs = schema.runs.c
        rows = connection.execute(select(runs.uuid, runs.number, runs.track, runs.imported))
        self._stored = {uuid: _Stored(*rest) for uuid, *rest in rows}
        self._last = max((stored.number for stored in self._stored.values()), default=0)
        self._last_own = self._last
        self._own_tracks = {stored.track for stored in self._stored.values()}
        self._baselines_before: dict[str, dict[int, int]] = {}
        self._sketches: set[str | None] = {None}
        self._decisions: list[DecisionRow] = []
        self._starts: list[datetime] = []
        self._results = self._known = self._renumbered = 0
        self._lacks_outputs = self._lacks_baselines = False

    def take(self, line: int, entry: PortableEntry) -> None:
        if flaw := flaw_in(entry) or self._loose_end(entry):
            raise Refused(line, flaw, _DAMAGED)
        match entry:
            case Sketch():
                self._sketches.update(self._writer.add_sketches([entry.data]))
            case PortableRun():
                self._take_run(entry)
            case PortableDecision():
                stored = self._stored[entry.run]
                self._remember_baselines(stored.track)
                case_id = self._writer.case_ids([entry.case])[0] if entry.case else None
                self._decisions.append(DecisionRow(run=stored.number, case_id=case_id, **vars(entry.decision)))

    def finish(self) -> Imported:
        decided = merge_decisions(self._connection, self._decisions)
        if self._starts and self._connection.dialect.name == "postgresql":  # SQLite notes given numbers by itself.
            self._connection.execute(select(func.setval(func.pg_get_serial_sequence("runs", "number"), self._last)))
        findings = [finding for track in self._baselines_before for finding in self._moved_baselines(track)]
        if self._renumbered:
            message = f"New numbers were given to {self._renumbered:,} of the runs, to follow this history's own."
            findings.append(Finding("runs-renumbered", "info", message, "Their UUIDs and labels still name them."))
        findings += [_WITHOUT_OUTPUTS] if self._lacks_outputs else [_WITHOUT_BASELINES] if self._lacks_baselines else []
        span = (min(self._starts), max(self._starts)) if self._starts else None
        return Imported(len(self._starts), self._results, decided, self._known, span, tuple(findings))

    def _loose_end(self, entry: PortableEntry) -> str | None:
        if isinstance(entry, PortableRun) and not self._sketches.issuperset(entry.outputs):
            return "the run names stored outputs that no earlier line holds"
        if isinstance(entry, PortableDecision) and entry.run not in self._stored:
            return "the decision is about a run that no earlier line holds"
        return None

    def _take_run(self, portable: PortableRun) -> None:
        run = portable.run
        stored = self._stored.get(run.uuid)
        self._remember_baselines(stored.track if stored else run.track)
        results = list(zip(run.results, portable.outputs, strict=True))
        if stored is None:
            stored = self._add_run(run)
        elif stored.imported:
            results = self._complete(stored.number, run, results)
        else:
            results = []
        numbers = {
            theirs: self._stored[uuid].number for theirs, uuid in portable.baselines.items() if uuid in self._stored
        }
        lost = {result.baseline_run for result, _ in results} - {None, *numbers}
        self._lacks_baselines |= run.purpose == "tracked" and bool(lost) and run.track not in self._own_tracks
        mapped = [_held_against(result, numbers.get(result.baseline_run or 0)) for result, _ in results]
        self._writer.add_results(stored.number, stored.track, mapped, [digest for _, digest in results])
        self._lacks_outputs |= run.purpose == "tracked" and any(
            result.passed and not digest for result, digest in results
        )
        self._results += len(results)
        self._known += len(run.results) - len(results)

    def _add_run(self, run: Run) -> _Stored:
        # A gap is never filled: the lower number would take the place of a first pass that is a baseline here.
        self._last = max(self._last + 1, run.number or 0)
        self._renumbered += run.number not in (None, self._last)
        self._writer.add_run(replace(run, imported=True), self._last)
        self._writer.add_findings(self._last, run)
        self._starts.append(run.started)
        self._stored[run.uuid] = _Stored(self._last, run.track, imported=True)
        return self._stored[run.uuid]

    def _complete(self, number: int, run: Run, offered: Sequence[_WithOutputs]) -> list[_WithOutputs]:
        """Return the results that an earlier import lacked or had without outputs, and delete the latter."""
        results, findings = schema.results, schema.findings
        query = select(results.c.case_id, results.c.id, results.c.outputs_digest).where(results.c.run == number)
        stored = {row.case_id: row for row in self._connection.execute(query)}
        wanted, outdone = [], []
        for (result, digest), case_id in zip(
            offered, self._writer.case_ids([r.case for r in run.results]), strict=True
        ):
            if (row := stored.get(case_id)) is None or (digest and not row.outputs_digest):
                wanted.append((result, digest))
                outdone += [row.id] if row else []
        if outdone:
            self._connection.execute(delete(schema.samples).where(schema.samples.c.result.in_(outdone)))
            self._connection.execute(delete(results).where(results.c.id.in_(outdone)))
        if run.findings and not self._connection.scalar(select(findings.c.id).filter_by(run=number).limit(1)):
            self._writer.add_findings(number, run)
        return wanted

    def _remember_baselines(self, track: str) -> None:
        if track in self._own_tracks and track not in self._baselines_before:
            self._baselines_before[track] = dict(baseline_runs(self._connection, track))

    def _moved_baselines(self, track: str) -> Iterator[Finding]:
        before, after = self._baselines_before[track], dict(baseline_runs(self._connection, track))
        moves: dict[tuple[int | None, int | None], list[Case]] = {}
        outdated: dict[tuple[int, int], list[Case]] = {}
        for case_id, case in read_cases(self._connection).items():
            if (old := before.get(case_id)) != (new := after.get(case_id)):
                moves.setdefault((old, new), []).append(case)
            elif old and (older := self._older_pass(track, case_id, old)):
                outdated.setdefault((old, older), []).append(case)
        name = redact(track)
        for (ours, theirs), cases in outdated.items():
            message = f"On the track {name}, the baseline is still run {ours}, though the file has an older pass."
            fix = f"If this history was begun after that one was lost: {_accepting(theirs, cases)}"
            yield Finding("baseline-kept", "warning", message, fix).about(cases)
        for (old, new), cases in moves.items():
            was, now = (f"run {number}" if number else "none" for number in (old, new))
            message = f"On the track {name}, the baseline was {was} and is now {now}."
            fix = f"To go back: {_accepting(old, cases)}" if old else "If it shouldn't be, accept another run."
            yield Finding("baseline-moved", "warning", message, fix).about(cases)

    def _older_pass(self, track: str, case_id: int, baseline: int) -> int | None:
        """Return the file's first pass, if it came before a baseline that nobody chose."""
        runs = schema.runs.c
        if self._connection.scalar(select(schema.decisions.c.id).filter_by(run=baseline, action="accept").limit(1)):
            return None
        began = self._connection.scalar(select(runs.started).where(runs.number == baseline))
        older = passes(track, case_id).where(runs.number > self._last_own, runs.started < began)
        return self._connection.scalar(older.order_by(runs.started).limit(1))


def _accepting(number: int, cases: Sequence[Case]) -> str:
    models = [f"--model={model}" for model in dict.fromkeys(case.model for case in cases)]
    return shlex.join(["ortwatch", "accept", f"#{number}", *models])


def _held_against(result: Result, baseline_run: int | None) -> Result:
    return result if result.baseline_run == baseline_run else replace(result, baseline_run=baseline_run)


def imported_document(imported: Imported) -> Document:
    added = {"runs": imported.runs, "results": imported.results, "decisions": imported.decisions}
    return findings_document(imported.findings) | {"added": added, "known_results": imported.known}


def show_imported(console: Console, imported: Imported, history: str) -> None:
    counts = {"run": imported.runs, "result": imported.results, "decision": imported.decisions}
    added = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    say(console, f"Added {added or 'nothing'} to {history}.")
    if imported.span:  # It shows how the file's dates were read.
        first, last = (f"{time.astimezone():%-d %b %Y %H:%M %Z}" for time in imported.span)
        say(console, f"From {first} to {last}." if first != last else f"From {first}.")
    if imported.known:
        say(console, f"It had {imported.known} of the file's results already.")
    if imported.ignored_columns:  # One of them may name the hardware.
        say(console, f"These columns were ignored: {', '.join(imported.ignored_columns)}.")
    show_findings(console, imported.findings)
