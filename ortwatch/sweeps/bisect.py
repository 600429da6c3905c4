"""Find the first bad target: measure both ends, then the middle of what is left."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ortwatch.flows.pipeline import Steps
from ortwatch.orchestration.lock import host_lock
from ortwatch.records.finding import Finding
from ortwatch.records.run import Result, Run, Verdict
from ortwatch.sweeps.records import Attempt, Bisection, Entry, State, Sweep, Symptom
from ortwatch.sweeps.targets import list_targets
from ortwatch.targets.container.trtexec import is_trtexec
from ortwatch.tasks.check_input import check_bisection, require_bisectable
from ortwatch.tasks.compare_outputs import compare_outputs
from ortwatch.tasks.compare_with_first import compare_with_first
from ortwatch.tasks.member import Member
from ortwatch.tasks.plan import Plan
from ortwatch.verdicts.builds import difference

# What makes a target bad in a bisection, and which one to try next.


def narrow(good: int, bad: int, state_of: Callable[[int], State]) -> tuple[int, int]:
    """The places of the last good and the first bad. Any that are left between them were tried, and are unknown."""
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
    """The gravest thing that is wrong, since two things may have begun in different targets."""
    if last.verdict != "fail":
        return None
    failed = tuple(result for result in last.results if result.status == "failed")
    if not failed and (differ := tuple(result for result in last.results if result.outputs == "differ")):
        return Symptom("differs", differ)
    if not failed and (slower := [each for each in last.results if each.speed == "slower" and not each.passed]):
        # A case that is barely slower would leave most targets undecided.
        least = math.sqrt(max(result.ratio or 1 for result in slower))
        return Symptom("slower", tuple(result for result in slower if (result.ratio or 1) >= least))
    return Symptom("fails", failed, without_runtime=lacks_runtime(last))


def state_of(run: Run, symptom: Symptom) -> tuple[State, str]:
    """Whether a target between the ends shows the symptom, and what must be said of that."""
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
    unsure = [(result, last) for result, last in pairs if result and result.speed not in ("same", "faster")]
    if symptom.kind != "slower" or not unsure:
        return "good", note
    if all(_is_under_half(result, last) for result, last in unsure):
        return "good", note or f"{unsure[0][0].speed}, but under half of the slowdown"
    return "unknown", "speed is inconclusive"


def _errors(run: Run) -> str:
    return ", ".join(dict.fromkeys(each.code for each in run.findings if each.severity == "error"))


def lacks_runtime(run: Run) -> bool:
    return run.environment.onnxruntime is None


def _shows(result: Result, last: Result, symptom: Symptom) -> bool:
    """A small step mustn't take the blame for a larger one that came later."""
    signs = {"fails": result.status == "failed", "differs": result.outputs == "differ"}
    return signs.get(symptom.kind, result.speed == "slower" and not _is_under_half(result, last))


def _is_under_half(result: Result, last: Result) -> bool:
    return bool(result.ratio_interval and result.ratio_interval[1] < math.sqrt(last.ratio or 1))


# The steps of a bisection: both ends, then the middle of what is left.


def run_bisect(sweep: Sweep, steps: Steps) -> Bisection:
    """Each target's run is saved as soon as it is judged."""
    with host_lock(steps.progress, lambda: check_bisection(sweep)):
        entries = steps.step(list_targets, sweep)
        require_bisectable(entries)
        return _Search(entries, steps).run()


class _Search:
    def __init__(self, entries: Sequence[Entry], steps: Steps) -> None:
        self._entries, self._steps = tuple(entries), steps
        self._attempts: dict[int, Attempt] = {}
        self._first: Member | None = None
        self._symptom: Symptom | None = None

    def run(self) -> Bisection:
        places = range(len(self._entries))
        # An end that can't be measured gives way to its neighbour.
        first = next((place for place in places if self._try_first(place) != "unknown"), len(places))
        last = next((place for place in places[:first:-1] if self._try_last(place) != "unknown"), None)
        if first in places and self._attempts[first].state == "bad":
            return self._answer(None, first, _first_is_bad(self._attempts[first], self._attempts.get(last or first)))
        if last is None or self._attempts[last].state == "good":
            return self._answer(None, None)
        return self._answer(*narrow(first, last, self._try_between))

    def _try_first(self, place: int) -> State:
        member, run = self._measure(place, lambda member: ())
        state, reason = state_of_an_end(run)
        if lacks_runtime(run) and not is_trtexec(member.entry.given):
            state = "unknown"  # A range's oldest release may not load here, which says nothing of the models.
        if self._record(place, member, run, state, reason) == "good":
            self._first = member
        return state

    def _try_last(self, place: int) -> State:
        """It is timed only if nothing graver is wrong."""
        member, run = self._measure(place, lambda member: member.cases if member.works else ())
        self._symptom = symptom_of(run) if self._first else None
        return self._record(place, member, run, *state_of_an_end(run))

    def _try_between(self, place: int) -> State:
        symptom = self._symptom
        assert symptom
        timed = [result.case.key for result in symptom.results if symptom.kind == "slower"]
        member, run = self._measure(place, lambda member: timed)
        return self._record(place, member, run, *state_of(run, symptom))

    def _measure(self, place: int, to_time: Callable[[Member], Collection[str]]) -> tuple[Member, Run]:
        steps, first = self._steps, self._first
        member = steps.plan(self._entries[place])
        with member.context:
            if first:
                member.plan = _with_providers_of(first, member.plan)
            steps.measure(member)
            if first and member.cases:
                steps.step(compare_outputs, [first, member], False)
                # A case that fails or not needs no reference to show it.
                if not member.trouble and not (
                    self._symptom and self._symptom.kind == "fails" and self._symptom.results
                ):
                    steps.step(compare_with_first, member, first, to_time(member))
        return member, steps.judge(member, first)

    def _record(self, place: int, member: Member, run: Run, state: State, reason: str) -> State:
        self._attempts[place] = Attempt(place, member.entry, self._steps.save(member, run), state, reason)
        return state

    def _answer(self, good: int | None, bad: int | None, *findings: Finding) -> Bisection:
        attempts = tuple(self._attempts.values())
        last_good, first_bad = (None if place is None else self._attempts[place] for place in (good, bad))
        all_passed = all(attempt.run.verdict == "pass" for attempt in attempts)
        verdict: Verdict = "fail" if first_bad else "pass" if all_passed else "error"
        changes = difference(last_good.run, first_bad.run, ()).changes if last_good and first_bad else ()
        return Bisection(self._entries, attempts, verdict, self._symptom, last_good, first_bad, changes, findings)


def _with_providers_of(first: Member, plan: Plan) -> Plan:
    """A target that has lost the first one's GPU must fail, and not pass on its CPU alone."""
    had: dict[tuple[str, str], dict[str, None]] = {}
    for job in first.jobs.values():
        had.setdefault((job.case.suite, job.case.model), {})[job.case.provider] = None
    models = tuple(
        replace(model, providers=model.providers or tuple(had.get((model.suite, model.name), ())))
        for model in plan.suite.models
    )
    return replace(plan, suite=replace(plan.suite, models=models))


def _first_is_bad(first: Attempt, last: Attempt | None) -> Finding:
    message = f"{first.entry.name} is bad already, so there is no good target to search from."
    fix = "Start from a target that works, or leave out the models that fail on this one."
    if last and last.state == "good":
        fix = f"{last.entry.name} works. To find where that begins, give the targets in the other order."
    return Finding("first-target-bad", "warning", message, fix)
