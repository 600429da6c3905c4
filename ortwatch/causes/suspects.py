"""Choose the cases whose cause is looked for, group those that share one, and say when there is no answer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ortwatch.data.arrays import Array
from ortwatch.records.finding import Finding, codes_with
from ortwatch.records.measurement import Measurement
from ortwatch.records.pipeline import TargetRun
from ortwatch.records.run import Result, Run
from ortwatch.runners.protocol import Job

UNOPTIMISED_DIFFERS = "unoptimised-differs"
FIGURES = {"slower": "call_ms", "load-slower": "load_ms", "first-inference-slower": "first_ms"}
"""For each finding about time, the field of an `Outcome` that shows it."""
_GRAVEST_FIRST = ("outputs-differ", "outputs-not-finite", UNOPTIMISED_DIFFERS, *FIGURES)


@dataclass(frozen=True, eq=False)
class Suspect:
    """Cases of one model, with the same settings, that got worse in the same way."""

    code: str
    cases: tuple[tuple[Job, Measurement], ...]
    """The one that is searched comes first."""

    @property
    def job(self) -> Job:
        return self.cases[0][0]

    @property
    def measurement(self) -> Measurement:
        return self.cases[0][1]

    def inputs(self, of_all: bool = False) -> Iterator[dict[str, Array]]:
        """Yield the inputs that may show the fault: those of the case that is searched, or of them all."""
        for job, _ in self.cases if of_all else self.cases[:1]:
            yield from (feed.inputs for feed in job.feeds.all(job.case.batch))


def worse_results(run: Run) -> list[tuple[Result, str]]:
    """Return the results that got worse, each with the code of its gravest finding."""
    errors = [finding for finding in run.findings if finding.severity == "error"]
    faults = [finding for finding in errors if finding.code not in codes_with("undecided")]
    faults += [finding for finding in run.findings if finding.code == UNOPTIMISED_DIFFERS]
    worse = []
    for result in run.results:
        if codes := [finding.code for finding in faults if finding.names(result.case)]:
            worse.append((result, next((code for code in _GRAVEST_FIRST if code in codes), codes[0])))
    return worse


def suspects_in(target_run: TargetRun, run: Run) -> list[Suspect]:
    """Group the worse cases that can be searched. Failures come first, then other numbers, then slowdowns."""
    groups: dict[tuple[str, str, str], list[tuple[Job, Measurement]]] = {}
    worse = sorted(
        worse_results(run), key=lambda pair: (-(pair[0].ratio or 0) * (pair[1] == "slower"), pair[0].case.batch)
    )
    for result, code in worse:
        job, measurement = target_run.jobs.get(result.case.key), target_run.measurements[result.case.key]
        if job and _can_be_searched(code, measurement):
            settings = replace(job.settings, batch=1, mode="host", dims={}, concurrency=1)
            groups.setdefault((code, settings.key, job.file.hash), []).append((job, measurement))
    suspects = [Suspect(code, tuple(cases)) for (code, _, _), cases in groups.items()]
    return sorted(suspects, key=lambda suspect: (not suspect.measurement.failure, suspect.code in FIGURES))


def _can_be_searched(code: str, measurement: Measurement) -> bool:
    """A hang or a lack of memory costs too much to repeat, and a fault of the environment is in no model."""
    if failure := measurement.failure:
        in_a_model = failure.stage != "import" and not measurement.causes
        return in_a_model and failure.kind in ("raised", "crashed") and not failure.killed
    return code in _GRAVEST_FIRST


def stopped_by(error: Exception) -> Finding:
    evidence = f"{type(error).__name__}: {error}"[:500]
    return Finding("cause-search-cut", "info", "An error stopped the search for the cause.", evidence=evidence)


def no_reproducer(reason: str) -> Finding:
    return Finding("reproducer", "warning", f"No reproducer could be made: {reason}.")
