"""Saves a run, in one transaction."""

import hashlib
import json
from dataclasses import asdict, replace
from typing import Any

from sqlalchemy import Column, Connection, insert, select

from ortwatch.db import schema
from ortwatch.db.database import Database
from ortwatch.records.run import Result, Run


def save_run(database: Database, run: Run) -> Run:
    """The run with its number. Saving it again changes nothing."""
    with database.writing() as connection:
        number = connection.scalar(select(schema.runs.c.number).where(schema.runs.c.uuid == run.uuid))
        return replace(run, number=number or _insert_run(connection, run))


def _insert_run(connection: Connection, run: Run) -> int:
    environment = asdict(run.environment)
    digest = hashlib.sha256(json.dumps(environment, sort_keys=True).encode()).hexdigest()
    _store_once(connection, schema.environments.c.digest, digest, document=environment)
    row = {name: value for name, value in vars(run).items() if name in schema.runs.c and name != "number"}
    row |= {
        "build_id": run.build.id,
        "label": run.build.label,
        "image": run.build.image and asdict(run.build.image),
        "place": run.build.place,
        "environment": digest,
        "changes": [asdict(change) for change in run.changes],
    }
    number: int = connection.execute(insert(schema.runs).returning(schema.runs.c.number), row).scalar_one()
    for result in run.results:
        _insert_result(connection, number, run.track, result)
    for finding in run.findings:
        connection.execute(insert(schema.findings), {"run": number, **asdict(finding)})
    return number


def _insert_result(connection: Connection, number: int, track: str, result: Result) -> None:
    digest = hashlib.sha256(result.sketch).hexdigest() if result.sketch else None
    if digest:
        _store_once(connection, schema.outputs.c.digest, digest, sketch=result.sketch)
    low, high = result.ratio_interval or (None, None)
    row = {name: value for name, value in vars(result).items() if name in schema.results.c}
    row |= {
        "run": number,
        "track": track,
        "case_id": _store_once(connection, schema.cases.c.key, result.case.key, **asdict(result.case)),
        "outputs_digest": digest,
        "ratio_low": low,
        "ratio_high": high,
        "operators": [asdict(operator) for operator in result.operators],
    }
    result_id = connection.execute(insert(schema.results).returning(schema.results.c.id), row).scalar_one()
    if result.samples:
        connection.execute(insert(schema.samples), {"result": result_id, "milliseconds": result.samples})


def _store_once(connection: Connection, unique: Column[str], value: str, **others: object) -> Any:
    """The primary key of the row that has this unique value, which is added if there is none."""
    (primary,) = unique.table.primary_key
    found = connection.scalar(select(primary).where(unique == value))
    return found or connection.scalar(insert(unique.table).returning(primary), {unique.name: value, **others})
