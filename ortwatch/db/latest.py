"""The runs that tell each track's state today."""

from sqlalchemy import select

from ortwatch.db.database import Database
from ortwatch.db.queries import read_runs
from ortwatch.db.schema import results
from ortwatch.db.trends import read_heads
from ortwatch.records.run import Run
from ortwatch.records.selection import Selection
from ortwatch.records.trend import RunHead


def latest_runs(database: Database, selection: Selection) -> list[Run]:
    """For each track and suite, its latest build's last run on each kind of hardware.

    A pass on one GPU mustn't hide a failure on another. Untracked runs count only if no others are selected.
    """
    with database.reading() as connection:
        heads = [head for head in read_heads(connection, selection) if not head.excluded and head.purpose != "imported"]
        lines: dict[tuple[str, str], list[RunHead]] = {}
        for head in [head for head in heads if head.purpose == "tracked"] or heads:
            line = lines.setdefault((head.track, head.suite), [])
            if line and (line[-1].build_id != head.build_id or not head.build_id):
                line.clear()
            line.append(head)
        numbers = []
        for _, line in sorted(lines.items()):
            covered: set[str | None] = set()
            for head in reversed(line):
                kinds = set(connection.scalars(select(results.c.hardware).where(results.c.run == head.number)))
                if head is line[-1] or kinds - covered:
                    numbers.append(head.number)
                covered |= kinds
        return read_runs(connection, numbers)
