"""Find the first bad target: measure both ends, then the middle of what is left."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ortwatch.records.finding import Finding, InputError
from ortwatch.records.pipeline import BISECT, Counterpart, TargetRun
from ortwatch.records.run import Result, Run, Verdict
from ortwatch.runners.registry import runner_for
from ortwatch.sweeps.records import Attempt, Bisection, Entry, State, Sweep, Symptom
from ortwatch.sweeps.targets import check_sweep, list_targets, with_providers
from ortwatch.verdicts.builds import difference
from ortwatch.verdicts.providers import is_of

if TYPE_CHECKING:
    from ortwatch.flows.pipeline import Pipeline


def narrow(good: int, bad: int, state_of: Callable[[int], State]) -> tuple[int, int]:
    """Return the places of the last good and the first bad target. Any between them were tried, and are unknown."""
    untried = list(range(good + 1, bad))
    while untried:
        middle = untried[len(untried) // 2]
        state = state_of(middle)
        good, bad = middle if state == "good" else good, middle if state == "bad" else bad
        untried = [place for place in untried if good < place < bad and place != middle]
    return good, bad


def state_of_an_end(run: Run) -> tuple[State, str]:
    states: dict[str, State] = {"pass": "good", "fail": "bad", "error": "unknown"}
    return states[run.verdict], _errors(run)


def symptom_of(last: Run) -> Symptom | None:
    """Return the gravest thing that is wrong, since two things may have begun in different targets."""
    if last.verdict != "fail":
        return None
    failed = tuple(result for result in last.results if result.status == "failed")
    if not failed and (differ := tuple(result for result in last.results if result.outputs == "differ")):
        return Symptom("differs", differ)
    if not failed and (slower := [r for r in last.results if r.speed == "slower" and not r.passed]):
        # A case that is barely slower would leave most targets undecided.
        least = math.sqrt(max(result.ratio or 1 for result in slower))
        return Symptom("slower", tuple(result for result in slower if (result.ratio or 1) >= least))
    return Symptom("fails", failed, without_runtime=lacks_runtime(last))


def state_of(run: Run, symptom: Symptom) -> tuple[State, str]:
    """Say whether a target between the ends shows the symptom, and give the reason."""
    errors = _errors(run)
    # A runtime that won't load hides whatever a case would have done in it.
    unmeasured = run.verdict == "error" and errors != "speed-inconclusive"
    if unmeasured or (lacks_runtime(run) and not symptom.without_runtime):
        return "unknown", errors
    if not symptom.results:
        return ("bad", errors) if run.verdict == "fail" else ("good", "")
    by_key = {result.case.key: result for result in run.results}
    pairs = [(by_key.get(last.case.key), last) for last in symptom.results]
    if any(result and _shows(result, last, symptom) for result, last in pairs):
        return "bad", errors
    if not all(result and result.status == "ok" for result, _ in pairs):
        return "unknown", errors or "it doesn't run those cases"
    note = errors and f"but for {errors}"
    inconclusive = [(result, last) for result, last in pairs if result and result.speed not in ("same", "faster")]
    if symptom.kind != "slower" or not inconclusive:
        return "good", note
    if all(_is_under_half(result, last) for result, last in inconclusive):
        return "good", note or f"{inconclusive[0][0].speed}, but under half of the slowdown"
    return "unknown", "speed is inconclusive"


def _errors(run: Run) -> str:
    return ", ".join(dict.fromkeys(finding.code for finding in run.findings if finding.severity == "error"))


def lacks_runtime(run: Run) -> bool:
    return run.environment.onnxruntime is None


def _shows(result: Result, last: Result, symptom: Symptom) -> bool:
    """Say whether a result shows the symptom. A small slowdown mustn't take the blame for a later, larger one."""
    signs = {"fails": result.status == "failed", "differs": result.outputs == "differ"}
    return signs.get(symptom.kind, result.speed == "slower" and not _is_under_half(result, last))


def _is_under_half(result: Result, last: Result) -> bool:
    return bool(result.ratio_interval and result.ratio_interval[1] < math.sqrt(last.ratio or 1))


def run_bisect(sweep: Sweep, pipeline: "Pipeline") -> Bisection:
    """Find the first bad target. Each target's run is saved as soon as it is judged."""
    with pipeline.locked(lambda: check_bisection(sweep), sweep.targets):
        entries = pipeline.step(list_targets, sweep)
        _require_bisectable(entries)
        return _Search(entries, pipeline).run()


def check_bisection(sweep: Sweep) -> None:
    _require_bisectable(check_sweep(sweep))


def _require_bisectable(entries: Sequence[Entry]) -> None:
    if len(entries) < 2:
        fix = "Repeat --target, the good one first, or give a range: --target pip:onnxruntime==1.16..1.22"
        raise InputError("bad-flag", "A bisection needs at least two targets.", fix)
    if len({runner_for(entry.given) for entry in entries}) > 1:
        message = "trtexec: targets and others have no case in common."
        raise InputError("bad-target", message, "Name targets of one of the two kinds.")


class _Search:
    def __init__(self, entries: Sequence[Entry], pipeline: "Pipeline") -> None:
        self._entries, self._pipeline = tuple(entries), pipeline
        self._attempts: dict[int, Attempt] = {}
        self._first: TargetRun | None = None
        """The first good target, which keeps running as the reference."""
        self._symptom: Symptom | None = None
        self._targets: dict[int, TargetRun] = {}
        self._earliest_bad: TargetRun | None = None
        """This one keeps running too, for the search for its cause."""

    def run(self) -> Bisection:
        places = range(len(self._entries))
        # An end that can't be measured gives way to its neighbour.
        first = next((place for place in places if self._try_first(place) != "unknown"), len(places))
        last = next((place for place in places[:first:-1] if self._try_last(place) != "unknown"), None)
        if first in places and self._attempts[first].state == "bad":
            return self._answer(None, first, _first_is_bad(self._attempts[first], self._attempts.get(last or first)))
        if last is None or self._attempts[last].state == "good":
            return self._answer(None, None)
        good, bad = narrow(first, last, self._try_between)
        return self._answer(good, bad, *self._find_causes(good, bad))

    def _find_causes(self, good: int, bad: int) -> tuple[Finding, ...]:
        """Give the first bad run its causes, against the last good target, and return the search's own findings."""
        theirs, attempt = self._targets[good], self._attempts[bad]
        target, build = theirs.plan.target, theirs.build
        counterparts = {key: Counterpart(target, build, job, theirs.runner) for key, job in theirs.jobs.items()}
        run = self._pipeline.find_causes(replace(self._targets[bad], counterparts=counterparts), attempt.run)
        self._attempts[bad] = replace(attempt, run=replace(attempt.run, results=run.results))
        return run.findings[len(attempt.run.findings) :]

    def _try_first(self, place: int) -> State:
        target, run = self._measure(place, lambda target: ())
        state, reason = state_of_an_end(run)
        if lacks_runtime(run) and runner_for(self._entries[place].given).takes_turns:
            state = "unknown"  # A range's oldest release may not load here, which says nothing of the models.
        if state == "good":
            self._first = target
        return self._record(place, target, run, state, reason)

    def _try_last(self, place: int) -> State:
        """Measure the last target, and time it only if nothing graver is wrong with it."""
        target, run = self._measure(place, lambda target: target.jobs if target.works else ())
        self._symptom = symptom_of(run) if self._first else None
        return self._record(place, target, run, *state_of_an_end(run))

    def _try_between(self, place: int) -> State:
        symptom = self._symptom
        assert symptom
        timed = [result.case.key for result in symptom.results if symptom.kind == "slower"]
        target, run = self._measure(place, lambda target: timed)
        return self._record(place, target, run, *state_of(run, symptom))

    def _measure(self, place: int, to_time: Callable[[TargetRun], Collection[str]]) -> tuple[TargetRun, Run]:
        pipeline, first = self._pipeline, self._first
        target = pipeline.plan(self._entries[place].request, BISECT)
        if not first:
            target = pipeline.measure(target)
            return target, pipeline.judge(target)
        # A target that has lost the first one's GPU must fail, and not pass on its CPU alone.
        cases = [job.case for job in first.jobs.values()]
        target = with_providers(target, lambda model: dict.fromkeys(c.provider for c in cases if is_of(c, model)))
        target = pipeline.compare(pipeline.measure(target), first, None, ())
        if (timed := to_time(target)) and not target.errors:
            target = pipeline.compare(target, first, timed)
        return target, pipeline.judge(target)

    def _record(self, place: int, target: TargetRun, run: Run, state: State, reason: str) -> State:
        self._targets[place] = target
        done: TargetRun | None = target
        if state == "bad":  # Each bad target that is tried lies before the last one.
            done, self._earliest_bad = self._earliest_bad, target
        if done and done.runner and done is not self._first:
            done.runner.close()
        saved = self._pipeline.save(target.plan, run)
        self._attempts[place] = Attempt(place, self._entries[place], saved, state, reason)
        return state

    def _answer(self, good: int | None, bad: int | None, *findings: Finding) -> Bisection:
        attempts = tuple(self._attempts.values())
        last_good, first_bad = (None if place is None else self._attempts[place] for place in (good, bad))
        all_passed = all(attempt.run.verdict == "pass" for attempt in attempts)
        verdict: Verdict = "fail" if first_bad else "pass" if all_passed else "error"
        changes = difference(last_good.run, first_bad.run, ()).changes if last_good and first_bad else ()
        return Bisection(self._entries, attempts, verdict, self._symptom, last_good, first_bad, changes, findings)


def _first_is_bad(first: Attempt, last: Attempt | None) -> Finding:
    message = f"{first.entry.name} is bad already, so there is no good target to search from."
    fix = "Start from a target that works, or leave out the models that fail on this one."
    if last and last.state == "good":
        fix = f"{last.entry.name} works. To find where that begins, give the targets in the other order."
    return Finding("first-target-bad", "warning", message, fix)
