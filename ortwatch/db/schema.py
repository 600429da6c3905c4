"""Define the history's tables. A change here needs a migration, and `REVISION` names the last one."""

import re
from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    TypeDecorator,
    false,
    types,
)

from ortwatch.records.metric import METRICS

REVISION = "0004"
VERSION_TABLE = "ortwatch_version"


class UtcTime(TypeDecorator[datetime]):
    """A time in UTC. SQLite keeps no time zone, so both databases hold it without one."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Text(TypeDecorator[str]):
    """Text without NUL, which PostgreSQL refuses, or the surrogates for a file name's odd bytes, which both refuse."""

    impl = types.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and re.sub("[\0\ud800-\udfff]", "\ufffd", value)


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
    }
)

# Most nights repeat an environment and its outputs, so each is stored once, under its hash.
environments = Table(
    "environments",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("document", JSON, nullable=False),
)

outputs = Table(
    "outputs",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("sketch", LargeBinary, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("uuid", Text, nullable=False, unique=True),
    Column("started", UtcTime, nullable=False),
    Column("finished", UtcTime, nullable=False),
    Column("purpose", Text, nullable=False),
    Column("suite", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("track", Text, nullable=False),
    Column("host", Text, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("build_id", Text),
    Column("label", Text),
    Column("image", JSON(none_as_null=True)),
    Column("place", Text),
    Column("environment", ForeignKey("environments.digest"), nullable=False),
    Column("changes", JSON, nullable=False),
    Column("settings", JSON, nullable=False),
    Column("imported", Boolean, nullable=False, server_default=false()),
    Index("ix_runs_track", "track", "number"),
    Index("ix_runs_build", "build_id"),
    sqlite_autoincrement=True,
)

cases = Table(
    "cases",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
    Column("suite", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("provider", Text, nullable=False),
    Column("batch", Integer, nullable=False),
    Column("mode", Text, nullable=False),
    Column("threads", Integer),
    Column("optimisation", Text, nullable=False),
    Column("options", JSON, nullable=False),
    Column("dims", JSON, nullable=False),
    Column("session", JSON, nullable=False, server_default="{}"),
    Column("concurrency", Integer, nullable=False, server_default="1"),
)

results = Table(
    "results",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run", ForeignKey("runs.number"), nullable=False),
    Column("case_id", ForeignKey("cases.id"), nullable=False),
    # The run's, repeated so that one index finds a series.
    Column("track", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("passed", Boolean, nullable=False),
    Column("hardware", Text),
    Column("model_hash", Text),
    Column("inputs_hash", Text),
    *(Column(name, Double) for name in METRICS),
    Column("together", Boolean, nullable=False),
    Column("device_share", Double),
    Column("cpu_operators", JSON, nullable=False),
    Column("first_values", JSON, nullable=False),
    Column("outputs", Text, nullable=False),
    Column("max_abs_error", Double),
    Column("outputs_digest", ForeignKey("outputs.digest")),
    Column("speed", Text),
    Column("ratio", Double),
    Column("ratio_low", Double),
    Column("ratio_high", Double),
    Column("compared_by", Text),
    Column("operators", JSON, nullable=False),
    Column("baseline_run", ForeignKey("runs.number")),
    Column("baseline_p50_ms", Double),
    Column("cause", JSON(none_as_null=True)),
    Index("ix_results_run", "run"),
    Index("ix_results_series", "track", "case_id", "run"),
)

samples = Table(
    "samples",
    metadata,
    Column("result", ForeignKey("results.id"), primary_key=True),
    Column("milliseconds", LargeBinary, nullable=False),
)

findings = Table(
    "findings",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run", ForeignKey("runs.number"), nullable=False),
    Column("code", Text, nullable=False),
    Column("severity", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("fix", Text),
    # Titles, or keys where the run has a title twice.
    Column("cases", JSON, nullable=False),
    Column("evidence", Text),
    Index("ix_findings_run", "run"),
)

# What people decided. None is ever dropped. Ids follow their times, and a later one outranks an earlier one.
decisions = Table(
    "decisions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", UtcTime, nullable=False),
    Column("action", Text, nullable=False),
    Column("run", ForeignKey("runs.number"), nullable=False),
    Column("case_id", ForeignKey("cases.id")),
    Column("author", Text, nullable=False),
    Column("reason", Text),
)

# For notifications. A channel is named by its place in a list, never by its URL. `station` is the work pool, or empty,
# and `told` is the state that the channel was last notified of.
track_states = Table(
    "track_states",
    metadata,
    Column("track", Text, primary_key=True),
    Column("suite", Text, primary_key=True),
    Column("station", Text, primary_key=True),
    Column("channel", Text, primary_key=True),
    Column("run", ForeignKey("runs.number")),
    Column("state", JSON, nullable=False),
    Column("told", JSON, nullable=False),
    # The UUID of the run that is sending `state`, and since when.
    Column("sender", Text),
    Column("claimed", UtcTime),
)
