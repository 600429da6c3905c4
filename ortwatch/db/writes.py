"""Save a run in one transaction, or keep it on disk until the history can take it."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Table, insert, select, update

from ortwatch.data.text_files import remove_abandoned_parts, replacing
from ortwatch.db import schema
from ortwatch.db.database import Database, HistoryDown, name_of, url_of
from ortwatch.records.case import Case
from ortwatch.records.finding import Finding, MeasureError
from ortwatch.records.home import home
from ortwatch.records.run import Result, Run
from ortwatch.records.serial import dump, load_run
from ortwatch.secrets.hiding import hidden_for_history

_RESULT_COLUMNS = [field.name for field in fields(Result) if field.name in schema.results.c]


def save_run(database: Database, run: Run) -> Run:
    """Save a run, and return it with its number. Saving it again changes nothing."""
    run = hidden_for_history(run)
    with database.writing() as connection:
        number = connection.scalar(select(schema.runs.c.number).where(schema.runs.c.uuid == run.uuid))
        if number is None:
            writer = Writer(connection)
            number = writer.add_run(run)
            outputs = writer.add_sketches([result.sketch for result in run.results])
            writer.add_results(number, run.track, run.results, outputs)
            writer.add_findings(number, run)
        return replace(run, number=number)


def add_causes(database: Database, run: Run) -> None:
    """Add its results' causes to a saved run. A bisection knows its first bad target only after saving them all."""
    results, cases = schema.results.c, schema.cases.c
    with database.writing() as connection:
        for result in run.results:
            if result.cause:
                case = select(cases.id).where(cases.key == result.case.key).scalar_subquery()
                chosen = update(schema.results).where(results.run == run.number, results.case_id == case)
                connection.execute(chosen.values(cause=vars(result.cause)))


class Writer:
    """Adds the parts of runs, in a few statements each. What it remembers holds for one transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._case_ids: dict[str, int] = {}

    def add_run(self, run: Run, number: int | None = None) -> int:
        """Add a run without its results and findings. It gets the next number unless one is given."""
        row = {name: value for name, value in vars(run).items() if name in schema.runs.c and name != "number"}
        row |= {
            "build_id": run.build.id,
            "label": run.build.label,
            "image": run.build.image and asdict(run.build.image),
            "place": run.build.place,
            "environment": self._add_environment(run),
            "changes": [vars(change) for change in run.changes],
            **({"number": number} if number else {}),
        }
        added: int = self._connection.execute(insert(schema.runs).returning(schema.runs.c.number), row).scalar_one()
        return added

    def add_results(self, number: int, track: str, results: Sequence[Result], outputs: Sequence[str | None]) -> None:
        """Add results. `outputs` are the digests of their sketches, which must be stored already."""
        case_ids = self.case_ids([result.case for result in results])
        rows = [
            _result_row(result) | {"run": number, "track": track, "case_id": case_id, "outputs_digest": digest}
            for result, case_id, digest in zip(results, case_ids, outputs, strict=True)
        ]
        self._insert(schema.results, rows)
        if any(result.samples for result in results):
            added = select(schema.results.c.id).where(schema.results.c.run == number).order_by(schema.results.c.id)
            timed = zip(self._connection.scalars(added).all()[-len(results) :], results, strict=True)
            self._insert(
                schema.samples,
                [{"result": id, "milliseconds": timing.samples} for id, timing in timed if timing.samples],
            )

    def add_findings(self, number: int, run: Run) -> None:
        """Store each finding with its cases' titles, or with their keys where the run has a title twice."""
        titles = Counter(result.case.title for result in run.results)
        rows = []
        for finding in run.findings:
            row = {name: value for name, value in vars(finding).items() if name in schema.findings.c}
            if any(titles[title] > 1 for title in finding.cases):
                known = {result.case.key for result in run.results}
                row["cases"] = [key if key in known else title for title, key in finding.subjects]
            rows.append({"run": number, **row})
        self._insert(schema.findings, rows)

    def add_sketches(self, sketches: Sequence[bytes]) -> list[str | None]:
        """Store sketches and return their digests, with None for an empty one."""
        digests = [hashlib.sha256(sketch).hexdigest() if sketch else None for sketch in sketches]
        pairs = zip(digests, sketches, strict=True)
        self._insert_new(schema.outputs, "digest", {digest: {"sketch": sketch} for digest, sketch in pairs if digest})
        return digests

    def case_ids(self, cases: Sequence[Case]) -> list[int]:
        """Return the cases' ids, adding any that the history hasn't seen."""
        keys = [case.key for case in cases]
        if unknown := {key: case for key, case in zip(keys, cases, strict=True) if key not in self._case_ids}:
            self._insert_new(schema.cases, "key", {key: vars(case) for key, case in unknown.items()})
            query = select(schema.cases.c.key, schema.cases.c.id).where(schema.cases.c.key.in_(unknown))
            self._case_ids.update((key, id) for key, id in self._connection.execute(query))
        return [self._case_ids[key] for key in keys]

    def _add_environment(self, run: Run) -> str:
        document = vars(run.environment) | {"gpus": [vars(gpu) for gpu in run.environment.gpus]}
        digest = hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
        self._insert_new(schema.environments, "digest", {digest: {"document": document}})
        return digest

    def _insert_new(self, table: Table, column: str, rows: dict[str, dict[str, Any]]) -> None:
        """Add the rows that the table lacks. Each is given under its value of a unique column."""
        stored = set(self._connection.scalars(select(table.c[column]).where(table.c[column].in_(rows)))) if rows else ()
        self._insert(table, [{column: key, **row} for key, row in rows.items() if key not in stored])

    def _insert(self, table: Table, rows: list[dict[str, Any]]) -> None:
        if rows:
            self._connection.execute(insert(table), rows)


def _result_row(result: Result) -> dict[str, Any]:
    values = vars(result)
    row = {name: values[name] for name in _RESULT_COLUMNS}
    row["ratio_low"], row["ratio_high"] = result.ratio_interval or (None, None)
    row["operators"] = [vars(operator) for operator in result.operators]
    row["cause"] = result.cause and vars(result.cause)
    return row


def waiting_folder(location: str | None) -> Path:
    """Return the folder where runs wait for a history. Each has its own, so a run reaches only the right one."""
    return home() / "waiting" / hashlib.sha256(os.fsencode(name_of(url_of(location)))).hexdigest()[:16]


def keep_run(folder: Path, run: Run) -> Path:
    """Write a run to disk until the history can take it. The file is whole or absent, even if the power fails."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / f"{run.finished:%Y%m%dT%H%M%S.%f}-{run.uuid}.json"
    with replacing(path, "utf-8") as file:
        file.write(dump(hidden_for_history(run)))
    return path


def save_waiting(folder: Path, database: Database) -> Iterator[Finding]:
    """Save the waiting runs, oldest first. The history knows their UUIDs, so a leftover file doubles none."""
    remove_abandoned_parts(folder)
    for path in sorted(folder.glob("*.json")):
        try:
            run = save_run(database, load_run(path.read_text(encoding="utf-8")))
            path.unlink()
        except HistoryDown:
            raise
        except FileNotFoundError:
            continue  # Another process has saved it.
        except (MeasureError, OSError, ValueError) as error:
            cause = "It is damaged, or from another release." if isinstance(error, ValueError) else str(error)
            message = f"The earlier run in {path} is still waiting. {cause}"
            yield Finding("run-waiting", "warning", message, "Each run tries again. Delete the file to give it up.")
        else:
            message = f"The run of {run.started:%Y-%m-%d %H:%M} UTC had waited on disk, and is now run {run.number}."
            yield Finding("run-saved-late", "info", message)
