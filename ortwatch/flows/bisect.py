"""The steps of a bisection: both ends, then the middle of what is left."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ortwatch.flows.members import Steps
from ortwatch.records.finding import Finding
from ortwatch.records.run import Run, Verdict
from ortwatch.records.sweep import Attempt, Bisection, Entry, State, Sweep, Symptom
from ortwatch.targets.trtexec import is_trtexec
from ortwatch.tasks.check_input import check_bisection, require_bisectable
from ortwatch.tasks.compare_outputs import compare_outputs
from ortwatch.tasks.compare_with_first import compare_with_first
from ortwatch.tasks.list_targets import list_targets
from ortwatch.tasks.lock import host_lock
from ortwatch.tasks.member import Member
from ortwatch.tasks.plan import Plan
from ortwatch.verdicts.bisection import lacks_runtime, narrow, state_of, state_of_an_end, symptom_of
from ortwatch.verdicts.difference import difference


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
