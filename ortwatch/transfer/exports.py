"""Reads a history out, a few runs at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sqlalchemy import Connection, and_, func, null, select, true

from ortwatch.db.queries import read_cases, read_runs, result_conditions, run_conditions, runs_with_results
from ortwatch.db.schema import decisions, outputs, results, runs, samples
from ortwatch.records.request import Selection
from ortwatch.records.run import Decision, Result
from ortwatch.secrets.hiding import hidden
from ortwatch.transfer.records import PortableDecision, PortableEntry, PortableRun, Sketch

_RUNS_AT_ONCE = 50


class Export:
    """The selected runs, in the order of their numbers, with their selected results and without secrets."""

    def __init__(self, connection: Connection, selection: Selection) -> None:
        self._connection, self._selection = connection, selection
        self._uuids = {row.number: row.uuid for row in connection.execute(select(runs.c.number, runs.c.uuid))}
        chosen = select(runs.c.number).where(*runs_with_results(selection))
        self._numbers: Sequence[int] = connection.scalars(chosen.order_by(runs.c.number)).all()
        count = select(func.count()).join_from(results, runs, results.c.run == runs.c.number)
        self.results = connection.scalar(count.where(*run_conditions(selection), *result_conditions(selection))) or 0

    def entries(self) -> Iterator[PortableEntry]:
        """Everything. Decisions come last and in their own order, which settles who outranks whom."""
        sent: set[str] = set()
        for portable in self.runs(with_samples=True):
            for digest in portable.outputs:
                if digest and digest not in sent:
                    sent.add(digest)
                    stored = self._connection.execute(select(outputs.c.sketch).where(outputs.c.digest == digest))
                    yield Sketch(stored.scalar_one())
            yield replace(portable, run=replace(portable.run, decisions=()))
        yield from self._decisions()

    def runs(self, with_samples: bool = False) -> Iterator[PortableRun]:
        for start in range(0, len(self._numbers), _RUNS_AT_ONCE):
            numbers = self._numbers[start : start + _RUNS_AT_ONCE]
            extras = self._extras(numbers, with_samples)
            for number, run in zip(numbers, read_runs(self._connection, numbers), strict=True):
                chosen: list[tuple[Result, str | None]] = [
                    (replace(result, samples=extra[1]) if extra[1] else result, extra[0])
                    for result, extra in zip(run.results, extras[number], strict=True)
                    if extra
                ]
                baselines = {
                    each.baseline_run: self._uuids[each.baseline_run] for each, _ in chosen if each.baseline_run
                }
                run = hidden(replace(run, results=tuple(result for result, _ in chosen)))
                yield PortableRun(run, tuple(digest for _, digest in chosen), baselines)

    def _extras(
        self, numbers: Sequence[int], with_samples: bool
    ) -> dict[int, list[tuple[str | None, bytes | None] | None]]:
        """For each run's results in their order, the outputs' digest and the samples. None if it isn't selected."""
        selected = and_(true(), *result_conditions(self._selection))
        query = select(
            results.c.run, selected, results.c.outputs_digest, samples.c.milliseconds if with_samples else null()
        )
        query = query.outerjoin_from(results, samples).where(results.c.run.in_(numbers)).order_by(results.c.id)
        extras: dict[int, list[tuple[str | None, bytes | None] | None]] = {number: [] for number in numbers}
        for number, is_selected, digest, milliseconds in self._connection.execute(query):
            extras[number].append((digest, milliseconds) if is_selected else None)
        return extras

    def _decisions(self) -> Iterator[PortableDecision]:
        known = read_cases(self._connection)
        exported = set(self._numbers)
        for row in self._connection.execute(select(decisions).order_by(decisions.c.id)):
            if row.run in exported:
                decision = hidden(Decision(row.action, row.time, row.author, row.reason))
                yield PortableDecision(self._uuids[row.run], known.get(row.case_id), decision)
