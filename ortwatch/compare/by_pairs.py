"""Compare cases with a reference build that runs beside this one: outputs, memory, start-up time and speed."""

import math
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ortwatch.compare.engines import Pairs, decide_with_engines
from ortwatch.compare.rounding import against_cpu, against_itself
from ortwatch.compare.rounds import Round, Rounds, slower_operators
from ortwatch.compare.setup import PAUSES, Setup, confirm_growth, measure_longer
from ortwatch.records.baseline import Baseline, Comparison, Estimate, Growth
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.finding import Finding, MeasureError, TargetError
from ortwatch.records.measurement import Allowance, Check, Failure, Measurement
from ortwatch.records.metric import Figures
from ortwatch.records.model_file import ModelFile
from ortwatch.records.run import Result
from ortwatch.runners.onnxruntime.cases import failed
from ortwatch.runners.onnxruntime.outputs import compare_values
from ortwatch.runners.onnxruntime.runner import OnnxRuntimeRunner
from ortwatch.runners.onnxruntime.session import builds_engines
from ortwatch.runners.protocol import Job, Runner
from ortwatch.soak.edges import Subject, compare_on_edges
from ortwatch.soak.models import soak_reference, subject_of, variants_of
from ortwatch.targets.transport.agent import ChildFailed
from ortwatch.verdicts.builds import is_same_build, loads_the_same
from ortwatch.verdicts.growth import grown
from ortwatch.verdicts.outputs import between_builds
from ortwatch.verdicts.regressions import has_new_file
from ortwatch.verdicts.series import host_slowdown
from ortwatch.verdicts.sketch import compare_sketches
from ortwatch.verdicts.speed import EMULATED, LOOKS, ONE_EMULATED
from ortwatch.verdicts.throttling import slowest_throttled, throttles_more

EXCLUSIVE = "The GPU is in exclusive-process mode."
_THROTTLES = "This build throttles the GPU further than its reference does"
_UNDECIDED = Estimate("inconclusive", reason="it wasn't timed")


def timed_apart(who: str, reason: str) -> Finding:
    if reason == _THROTTLES:
        return Finding("timed-apart", "warning", f"{reason}, so they took turns by process, which is noisier.")
    message = f"{who} couldn't be loaded at once, so they took turns by process, which is noisier."
    fix = "If the line above isn't about memory or a busy device, it may be a fault that comes and goes."
    return Finding("timed-apart", "warning", message, fix, evidence=reason[:500])


class Pair:
    """This build and its started reference, with the cases to compare. Each build runs its own `target:` models."""

    def __init__(
        self,
        setup: Setup,
        theirs: Runner,
        measured: Mapping[Job, Measurement],
        baselines: Mapping[Job, Baseline],
        known: Mapping[str, Measurement],
    ) -> None:
        """`known` has the cases that the reference has measured already, by their keys."""
        assert setup.ours.probed and theirs.probed
        self._setup, self._ours, self._theirs = setup, setup.ours.probed, theirs.probed
        self._their_runner, self._measured, self._baselines, self._known = theirs, measured, baselines, known
        named = {job.model.path: job for job in measured if not job.model.recorded}
        files = {path: self._their_file(job) for path, job in named.items()}
        self.their_jobs: dict[Job, Job] = {}
        for job in measured:
            if job.model.recorded:
                assert isinstance(theirs, OnnxRuntimeRunner)
                if own := theirs.own_job(job, baselines.get(job), setup.ours.environment):
                    self.their_jobs[job] = _brief(own, own.file)
            elif file := files[job.model.path]:
                self.their_jobs[job] = _brief(job, file)

    def has_other_file(self, job: Job) -> bool:
        """Say whether the reference has lost its baseline's model, as when both builds read it from one volume."""
        baseline, theirs = self._baselines.get(job), self.their_jobs.get(job)
        if not (job.model.in_target and baseline and has_new_file(self._measured[job].result, baseline.result)):
            return False
        return not theirs or theirs.file.hash != baseline.result.model_hash

    def compare(self, jobs: Sequence[Job], cases: int, budget: float) -> dict[Job, Measurement]:
        """Return the jobs' measurements with their comparisons. One whose reference process died is left out."""
        known = {job: self._known[job.case.key] for job in jobs if job.case.key in self._known}
        # Each build's application may have made inputs of its own.
        known = {job: other for job, other in known.items() if not job.model.recorded or self._fed_alike(job, other)}
        others = known | self._measure_theirs(job for job in jobs if job not in known)
        survivors = [job for job, other in others.items() if not (other.failure and other.failure.kind == "crashed")]
        compared = {job: self._with_outputs(job, others) for job in survivors}
        both = {
            job: others[job].result for job in survivors if others[job].result.p50_ms and compared[job].result.p50_ms
        }
        compared |= self._with_soaks({job: compared[job] for job in both}, others)
        times = {job: other.steady_ms or 1 for job, other in both.items() if _is_undecided(compared[job])}
        growth = self._growth(both, [job for job in times if not builds_engines(job)])
        for job, other in both.items():
            compared[job] = _updated(compared[job], growth=growth.get(job, ()), host_ratio=self._host_ratio(job, other))
        untimed = {job: measurement for job, measurement in compared.items() if job not in times}
        throttling = [job for job in times if throttles_more(compared[job].throttled, others[job].throttled)]
        timed = self._time(compared, times, throttling, cases, budget) if times else {}
        return self._with_host_confirmed(untimed | timed)

    def _with_host_confirmed(self, compared: Mapping[Job, Measurement]) -> dict[Job, Measurement]:
        """Time the reference again where the host seems slower."""
        done = dict(compared)
        for pause in PAUSES:
            ratios = {
                job: ratio for job, each in done.items() if (ratio := each.comparison and each.comparison.host_ratio)
            }
            if not ratios:
                break
            self._setup.progress(f"Measuring again what seems slower ({len(ratios)})", 0, 0)
            time.sleep(pause)
            again = measure_longer(self._their_runner.measure, (self.their_jobs[job] for job in ratios))
            self._theirs.agent.end_child()
            for job, ratio in ratios.items():
                if (result := again[self.their_jobs[job]].result).status == "ok":
                    done[job] = _updated(done[job], host_ratio=min(self._host_ratio(job, result) or 0, ratio) or None)
        return done

    def _with_soaks(
        self, compared: Mapping[Job, Measurement], others: Mapping[Job, Measurement]
    ) -> dict[Job, Measurement]:
        """Compare each soaked model's soak and edge inputs, unless it was compared before or the builds are one."""
        progress, done, subjects = self._setup.progress, dict(compared), []
        for job, measurement in compared.items():
            comparison, their_job = measurement.comparison, self.their_jobs[job]
            if not (measurement.soak and comparison) or comparison.same_build or self._measured[job].comparison:
                continue
            if self._loads_the_same(measurement):  # It has the same faults, even one too rare for its own soak to meet.
                done[job] = replace(measurement, soak=replace(measurement.soak, reference=measurement.soak.trials))
                continue
            done[job] = soak_reference((self._ours, job), (self._theirs, their_job), measurement, progress)
            cases = [each for other, each in compared.items() if subject_of(other) == subject_of(job)]
            differs = any(each.against_reference and each.against_reference.difference for each in cases)
            if (allowance := others[job].allowance) and not differs:
                saturated = any(each.saturated for each in cases)
                rounding = tuple(check for case in cases for check in case.rounding)
                subjects.append(Subject(variants_of(job, measurement), their_job, allowance, saturated, rounding))
        outcomes = compare_on_edges(self._ours.agent, self._theirs.agent, subjects, progress) if subjects else {}
        for job, outcome in outcomes.items():
            done[job] = replace(done[job], on_edge_inputs=outcome.difference)
            proven = [other for other in done if outcome.logits_match and subject_of(other) == subject_of(job)]
            done |= {other: replace(done[other], saturated=False) for other in proven}
        return {job: _with_edge_difference(measurement) for job, measurement in done.items()}

    def _growth(self, others: Mapping[Job, Result], paired: Collection[Job]) -> dict[Job, tuple[Growth, ...]]:
        """Confirm what has grown, but for the start-up times of the `paired` jobs, which their pairs will measure.

        Both builds run a changed local model, so only the history can show what that file itself costs.
        """
        ours = {job: self._measured[job].result for job in others}
        stored = {job: [own.on_inputs(ours[job].inputs_hash)] for job in others if (own := self._own_baseline(job))}
        references = {job: [other, *stored.get(job, [])] for job, other in others.items()}
        unpaired = ours | {job: replace(ours[job], load_ms=None, first_ms=None) for job in paired}
        of_build = confirm_growth(unpaired, references, self._setup.ours.measure, self._measure_theirs, lambda _: True)
        changed = [job for job in stored if has_new_file(ours[job], stored[job][0]) and not job.model.in_target]
        old_files = {job: stored[job] for job in changed if not of_build.get(job)}
        return of_build | confirm_growth(ours, old_files, self._setup.ours.measure, None, lambda job: False)

    def _fed_alike(self, job: Job, other: Measurement) -> bool:
        return other.result.inputs_hash == self._measured[job].result.inputs_hash

    def _their_file(self, job: Job) -> ModelFile | None:
        if job.model.in_target:
            try:
                return self._theirs.agent.examine(job.model.path)
            except TargetError:
                return None
        agent = self._theirs.agent
        file = agent.models.get(job.file.hash) or agent.send(self._setup.plan.files[job.model.path])
        if file.hash != job.file.hash:
            raise MeasureError("model-changed", f"{job.model.path} changed during the run.", "Run again.")
        return file

    def _measure_theirs(self, jobs: Iterable[Job]) -> dict[Job, Measurement]:
        theirs = {job: self.their_jobs.get(job) for job in jobs}
        measured = self._their_runner.measure(filter(None, theirs.values()))
        return {
            job: measured[each] if each else Measurement(Result(job.case, "failed")) for job, each in theirs.items()
        }

    def _own_baseline(self, job: Job) -> Baseline | None:
        baseline = self._baselines.get(job)
        return baseline if baseline and baseline.result.case == job.case else None

    def _ran_before(self, job: Job) -> bool:
        """Say whether the track has run this model on this provider, under any settings."""
        if not (baseline := self._baselines.get(job)):
            return False
        stored, case = baseline.result, job.case
        same_entry = (stored.case.suite, stored.case.model) == (case.suite, case.model)
        return stored.case.provider == case.provider and (same_entry or stored.model_hash == job.file.hash)

    def _host_ratio(self, job: Job, other: Result) -> float | None:
        baseline = self._own_baseline(job)
        return host_slowdown(baseline, other, self._setup.plan.suite.speed) if baseline else None

    def _with_outputs(self, job: Job, others: Mapping[Job, Measurement]) -> Measurement:
        other = others[job]
        measurement = replace(self._measured[job], comparison=self._before_timing(job, other))
        # The reference's file sets the tolerance, or a new file's float16 weights would excuse its own differences.
        if not (measurement.allowance and (allowance := other.allowance) and other.result.sketch):
            return measurement
        rounding: tuple[Check, ...] = ()
        if job.case.provider in NVIDIA_PROVIDERS and measurement.result.hardware == other.result.hardware:
            # One case's few values may lie near the CPU's by chance, so all the model's cases count.
            rounding = against_cpu(each for peer, each in others.items() if subject_of(peer) == subject_of(job))
        narrow = between_builds(allowance, rounding)
        check = self._check_outputs(job, other, narrow)
        sketches = measurement.result.sketch, other.result.sketch
        if check.difference and narrow != allowance and not compare_sketches(*sketches, allowance).difference:
            rounding += against_itself(self._measure_theirs, job, other.result.sketch, allowance)
            check = self._check_outputs(job, other, between_builds(allowance, rounding))
        return replace(measurement, against_reference=check, rounding=rounding)

    def _check_outputs(self, job: Job, other: Measurement, allowance: Allowance) -> Check:
        check = compare_sketches(self._measured[job].result.sketch, other.result.sketch, allowance)
        if not (check.complete or check.difference):
            self._setup.progress(f"Comparing every output value of {job.case.title}", 0, 0)
            try:
                check = compare_values(self._ours.agent, job, self._theirs.agent, self.their_jobs[job], allowance)
            except ChildFailed as error:
                message = f"A process failed while the outputs of {job.case.model} were compared value by value."
                raise MeasureError("agent-failed", message, "Run again.", error.failure.message[:500]) from None
        return check

    def _before_timing(self, job: Job, other: Measurement) -> Comparison:
        """Return the comparison as known before timing. Its estimate is `_UNDECIDED` if pairs must give one."""
        ours, theirs, result = self._ours, self._theirs, self._measured[job].result
        comparison = Comparison(_UNDECIDED, other=other.result, baseline=self._baselines.get(job))
        if other.result.status != "ok":
            is_new = not self._ran_before(job) and not (other.failure and other.failure.kind == "hung")
            unable = Estimate("inconclusive", reason=f"{theirs.agent.name} can't run it")
            return replace(comparison, estimate=Estimate("no-baseline") if is_new else unable)
        if self._setup.timed is not None and job.case.key not in self._setup.timed:
            return replace(comparison, estimate=Estimate("no-baseline"))
        if ours.environment.emulated or theirs.environment.emulated:
            both = ours.environment.emulated and theirs.environment.emulated
            return replace(comparison, estimate=EMULATED if both else ONE_EMULATED)
        their_side = theirs.build, self._their_runner.environment
        same_case = (result.model_hash, result.hardware) == (other.result.model_hash, other.result.hardware)
        if same_case and is_same_build(their_side, (ours.build, self._setup.ours.environment)):
            return replace(comparison, estimate=Estimate("same"), by="identity", same_build=True)
        return comparison

    def _time(
        self,
        compared: Mapping[Job, Measurement],
        times: Mapping[Job, float],
        throttling: Collection[Job],
        cases: int,
        budget: float,
    ) -> dict[Job, Measurement]:
        """`times` has roughly a call's milliseconds in the reference. `throttling` jobs slow the GPU by themselves."""
        ours, theirs, progress = self._ours, self._theirs, self._setup.progress
        exclusive = any(gpu.exclusive for gpu in ours.environment.gpus)
        apart = dict.fromkeys(throttling, _THROTTLES)
        apart |= {job: EXCLUSIVE for job in times if exclusive and job.case.provider in NVIDIA_PROVIDERS}
        cpus = sorted(set(ours.environment.cpus) & set(theirs.environment.cpus))
        slowest = {job: max(ms, compared[job].result.steady_ms or 0) for job, ms in times.items()}
        speed = replace(self._setup.plan.suite.speed, budget=budget)
        uneven = [job for job in times if _is_uneven(compared[job], speed.margin)]
        rounds = Rounds([theirs.agent, ours.agent], slowest, cpus, apart, {theirs.agent: self.their_jobs}, uneven)
        done: list[Round] = []

        def next_pairs(efforts: Mapping[Job, float], number: int, rebuild: bool) -> Pairs:
            jobs = list(efforts)

            def announce(job: Job) -> None:
                next_look = min(look for look in LOOKS if look >= number)
                place = (number - 1) * len(jobs) + jobs.index(job)
                progress(f"Comparing {len(jobs)} undecided cases in pairs of processes", place, next_look * len(jobs))

            done.append(latest := rounds.run(efforts, announce, rebuild))
            return {job: ratios[1] for job, ratios in latest.ratios.items()}, latest.seconds

        identical = [job for job in times if self._loads_the_same(compared[job])]
        decided = decide_with_engines(next_pairs, times, identical, speed, cases)
        failures = [(job, *failure) for each in done for job, failure in each.failures.items()]
        timed = {job: self._failed(job, why, compared[job]) for job, agent, why in failures if agent is ours.agent}
        decided = {job: decision for job, decision in decided.items() if job not in timed}  # It may fail later on.
        slower = [job for job, (estimate, _) in decided.items() if estimate.speed == "slower"]
        for job, (estimate, by) in decided.items():
            measurement, operators = compared[job], None
            if job in slower and estimate.ratio:
                progress(f"Profiling {job.case.title}", slower.index(job), len(slower))
                # There are two estimates of the reference's time. Noise only adds, so the smaller is the better.
                ms = min(times[job], (measurement.result.steady_ms or math.inf) / estimate.ratio)
                sides = (theirs.agent, self.their_jobs[job]), (ours.agent, job)
                operators = slower_operators(*sides, ms, estimate.ratio)
            notes = [timed_apart("The two builds", apart[job])] if job in apart else []
            throttled = slowest_throttled([measurement.throttled, *(each.throttled.get(job) for each in done)])
            measurement = replace(measurement, findings=(*measurement.findings, *notes), throttled=throttled)
            measurement = self._with_figures(
                job, measurement, [each.figures[job] for each in done if job in each.figures]
            )
            timed[job] = _updated(measurement, estimate=estimate, by=by, operators=operators)
        ours.agent.end_child()
        return timed

    def _with_figures(self, job: Job, measurement: Measurement, pairs: Sequence[Sequence[Figures]]) -> Measurement:
        """Judge the start-up times and the host's speed by each build's best, among its pairs and its first timing."""
        comparison = measurement.comparison
        assert comparison and comparison.other
        before, after = (
            [replace(first, host_mb=None, gpu_mb=None), *(_with_times_of(first, pair[side]) for pair in pairs)]
            for side, first in enumerate((comparison.other, measurement.result))
        )
        host_ratios = [self._host_ratio(job, result) or 0 for result in before]
        growth = comparison.growth
        if not builds_engines(job):  # Its pairs start from a cached engine, so `_growth` has judged its start.
            growth += tuple(grown(after, before, of_build=True))
        return _updated(measurement, growth=growth, host_ratio=min(host_ratios) or None)

    def _loads_the_same(self, measurement: Measurement) -> bool:
        ours, other = measurement.result, measurement.comparison and measurement.comparison.other
        return (
            bool(other and (ours.model_hash, ours.hardware) == (other.model_hash, other.hardware))
            and self._ours.agent.all_variables == self._theirs.agent.all_variables
            and loads_the_same(self._their_runner.environment, self._setup.ours.environment)
        )

    def _failed(self, job: Job, failure: Failure, measurement: Measurement) -> Measurement:
        return replace(failed(job, failure, self._ours.environment), comparison=measurement.comparison)


def _is_uneven(measurement: Measurement, margin: float) -> bool:
    return measurement.steady_mean_ms > (1 + margin) * (measurement.result.steady_ms or math.inf)


def _with_times_of(result: Result, pair: Figures) -> Result:
    return replace(result, **vars(replace(pair, p50_ms=pair.steady_ms)))


def _is_undecided(measurement: Measurement) -> bool:
    return measurement.comparison is not None and measurement.comparison.estimate is _UNDECIDED


def _with_edge_difference(measurement: Measurement) -> Measurement:
    return replace(measurement, against_reference=measurement.on_edge_inputs or measurement.against_reference)


def _updated(measurement: Measurement, **fields: object) -> Measurement:
    assert measurement.comparison
    return replace(measurement, comparison=replace(measurement.comparison, **fields))  # type: ignore[arg-type]


def _brief(job: Job, file: ModelFile) -> Job:
    """Return the job for the reference's file. Its speed is left to the pairs, so it is timed only briefly."""
    model = replace(job.model, seconds=min(job.model.seconds, 0.03), samples=min(job.model.samples, 3))
    return replace(job, model=model, file=file)
