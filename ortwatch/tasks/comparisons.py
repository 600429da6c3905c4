"""Chooses what each case is compared with, and starts the other builds."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from ortwatch.measure.job import Job
from ortwatch.records.baseline import Baseline
from ortwatch.records.finding import Finding, MeasureError, OrtwatchError, TargetError
from ortwatch.records.measurement import Measurement
from ortwatch.targets.probe import with_loaded_libraries
from ortwatch.targets.target import Target
from ortwatch.tasks.compare_by_pairs import compare_by_pairs
from ortwatch.tasks.compare_from_history import compare_from_history
from ortwatch.tasks.context import Context
from ortwatch.tasks.earlier_builds import find_earlier
from ortwatch.tasks.plan import Plan
from ortwatch.tasks.probe_environment import Probed, start_and_probe
from ortwatch.verdicts.changes import Side

_SAME_BUILD = Finding(
    "same-build",
    "warning",
    "--against names the very build that was tested, so it was compared with itself.",
    "If a rebuild has moved the tag, name the earlier image by its digest.",
)


class Comparisons:
    """It updates `measured` as it goes, so that an error loses no comparison that was finished."""

    def __init__(self, context: Context, plan: Plan, ours: Probed, measured: dict[Job, Measurement]) -> None:
        self._context, self._plan, self._ours, self._measured = context, plan, ours, measured
        self.findings: list[Finding] = []
        self.against: Side | None = None

    def with_target(self, target: Target) -> None:
        jobs, settings = self._measured, self._plan.suite.speed
        with self._started(target) as theirs:
            self._measured |= compare_by_pairs(self._context, self._ours, theirs, jobs, settings, len(jobs))
            self.against = theirs.build, with_loaded_libraries(theirs.agent, theirs.environment)
            self.findings += [_SAME_BUILD] if theirs.build.id == self._ours.build.id else []
            self.findings += self._baked_models_that_differ(theirs)

    def with_baselines(self) -> None:
        """Cases can have different baseline builds, when a run was accepted for some models only."""
        baselines, ours, settings = self._plan.baselines, self._ours, self._plan.suite.speed
        by_build: dict[tuple[str | None, str | None], dict[Job, Measurement]] = {}
        for job, measurement in self._measured.items():
            baseline = baselines.get(job.case.key)
            # A new model file that fails is tried in the baseline's build too, to tell whose fault that is.
            if baseline and (measurement.result.status == "ok" or job.file.hash != baseline.result.model_hash):
                by_build.setdefault((baseline.build.id, baseline.build.place), {})[job] = measurement
        others = [key for key in by_build if key != (ours.build.id, ours.build.place)]
        settings = replace(settings, budget=settings.budget / max(len(others), 1))
        cases = sum(map(len, by_build.values()))
        for key, group in by_build.items():
            if key in others:
                baseline = baselines[next(iter(group)).case.key]
                try:
                    with self._restarted(baseline) as theirs:
                        self._measured |= compare_by_pairs(self._context, ours, theirs, group, settings, cases)
                    continue
                except OrtwatchError as error:
                    ours.agent.end_child()  # If it was our own agent that was lost, this raises.
                    if baseline.build.id != ours.build.id:
                        self.findings.append(_unavailable(baseline, error))
            self._measured |= compare_from_history(self._context, ours, group, baselines, settings, cases)

    @contextmanager
    def _restarted(self, baseline: Baseline) -> Iterator[Probed]:
        if baseline.build.place and baseline.build.place == self._ours.build.place:
            raise MeasureError("baseline-unavailable", "Its environment was changed in place.")
        if not (target := find_earlier(self._plan.target, baseline.build)):
            raise MeasureError("baseline-unavailable", "This host has neither its image nor its environment.")
        with self._started(target) as theirs:
            if theirs.build.id != baseline.build.id:
                raise MeasureError("baseline-unavailable", f"{target.name} is no longer that build.")
            yield theirs

    @contextmanager
    def _started(self, target: Target) -> Iterator[Probed]:
        theirs = start_and_probe(self._context, self._plan, target)
        with closing(theirs.agent):
            if failure := theirs.failure:
                message = f"ONNX Runtime won't load in {target.name}, so there is nothing to compare with."
                raise MeasureError("target-unreachable", message, "Name a build that works.", failure.message[:500])
            yield theirs

    def _baked_models_that_differ(self, theirs: Probed) -> Iterator[Finding]:
        for path, job in {job.model.path: job for job in self._measured if job.model.in_target}.items():
            with suppress(TargetError):  # A model that only this build has is new, not changed.
                if theirs.agent.examine(path).hash != job.file.hash:
                    message = f"The file of {job.case.model} differs between the two builds. Both ran the new one."
                    yield Finding("model-changed", "warning", message, "To compare the files, run each in one build.")


def _unavailable(baseline: Baseline, error: OrtwatchError) -> Finding:
    message = (
        f"The build of the baseline, run {baseline.run}, can't be timed beside this one, so speed is judged from "
        f"history. {error.finding.message}"
    )
    fix = "Keep its image or environment, or name a build to compare with by --against."
    return Finding("baseline-unavailable", "warning", message, fix, evidence=error.finding.evidence)
