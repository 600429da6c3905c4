"""The runs that tell each track's state today."""

from ortwatch.db.database import Database
from ortwatch.db.overview import read_standing, read_summaries
from ortwatch.db.queries import read_runs
from ortwatch.records.run import Run
from ortwatch.records.selection import Selection
from ortwatch.verdicts.standings import as_verdict, lines_of


def latest_runs(database: Database, selection: Selection) -> list[Run]:
    """Where no tracked run is selected, each target's latest."""
    with database.reading() as connection:
        summaries = read_summaries(connection, selection)
        if standings := [read_standing(connection, gpu, line, selection) for gpu, line in lines_of(summaries)]:
            return list(map(as_verdict, standings, read_runs(connection, [each.cause for each in standings])))
        heads = [run.head for run in summaries if not run.head.excluded and run.head.purpose != "imported"]
        return read_runs(
            connection, list({(head.target, head.suite, head.host): head.number for head in heads}.values())
        )
