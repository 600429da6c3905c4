"""Derive a track's state from its runs and people's decisions, and say which changes call for a notice.

Only evidence from a later run, or a person's decision, ends an error.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date

from ortwatch.overview.records import Health, Kind, RunSummary, TrackState
from ortwatch.records.case import Case
from ortwatch.records.finding import ACCEPT_COMMAND, Finding, codes_with
from ortwatch.records.run import CaseDecision, Result
from ortwatch.records.suite import JOINED_BY

Results = Mapping[int, Mapping[str, Sequence[Result]]]
"""Results by their run's number, and then by their case's title. A missing run is no evidence about any case."""
INCONCLUSIVE_NIGHTS = 3
_KINDS: dict[Health, Kind] = {
    "good": "recovered",
    "broken": "broke",
    "unmeasured": "unmeasured",
    "unjudged": "unjudged",
}


@dataclass(frozen=True)
class Fault:
    """One error of a run, for one of its cases."""

    run: RunSummary
    finding: Finding
    title: str | None = None
    """None when the error is about the whole run."""
    key: str | None = None
    """None when the history names the case by its title alone."""
    provider: str | None = None
    """The case's provider, which `assess` looks up for the faults that still stand."""

    @property
    def name(self) -> str:
        return f"{self.finding.code} on {self.provider}" if self.provider else self.finding.code

    def is_about(self, case: Case) -> bool:
        return case.key == self.key if self.key else case.title == self.title


def results_of(number: int, results: Results) -> list[Result]:
    return [result for namesakes in results.get(number, {}).values() for result in namesakes]


def faults_of(run: RunSummary) -> Iterator[Fault]:
    for finding in run.findings:
        if finding.severity == "error":
            yield from [Fault(run, finding, *subject) for subject in finding.subjects] or [Fault(run, finding)]


def _is_doubt(fault: Fault) -> bool:
    """Return whether an error says what a run couldn't find out, and not what is wrong with its build."""
    return fault.finding.code in codes_with("undecided") or fault.finding.code in codes_with("no-history")


def is_undecided(run: RunSummary) -> bool:
    """Return whether the run measured its cases, but couldn't rule out a regression."""
    codes = {finding.code for finding in run.findings if finding.severity == "error"}
    return run.head.verdict == "error" and bool(codes) and codes <= codes_with("undecided")


def is_unmeasured(run: RunSummary) -> bool:
    return run.head.verdict == "error" and not is_undecided(run)


def has_speed_verdict(run: RunSummary, result: Result) -> bool:
    """Return whether a case was judged on speed.

    An inconclusive case counts if it passed within the margin. Release 0.1 had no margin, and passed every such case.
    """
    is_bounded = result.speed == "inconclusive" and result.passed and run.margin is not None
    return is_bounded or result.speed in ("same", "slower", "faster")


def last_faults(line: Sequence[RunSummary]) -> list[tuple[int, Fault]]:
    """Return each fault from the last run that had it, with that run's place in the line, oldest first."""
    found, seen = [], set[tuple[str, str | None, str | None]]()
    for place in reversed(range(len(line))):
        if line[place].head.verdict == "fail":
            new = [fault for fault in faults_of(line[place]) if _identity(fault) not in seen]
            seen.update(map(_identity, new))
            found += [(place, fault) for fault in new if not _is_doubt(fault)]
    return found[::-1]


def _identity(fault: Fault) -> tuple[str, str | None, str | None]:
    return fault.finding.code, fault.title, fault.key


def open_faults(line: Sequence[RunSummary], results: Results, decisions: Sequence[CaseDecision]) -> list[Fault]:
    """Return the faults that nothing has ended, oldest first."""
    return [
        fault
        for place, fault in last_faults(line)
        if not is_decided(fault, results, decisions)
        and not _belongs_to_another_line(fault, results, line[-1])
        and not any(_ends(fault, results, later) for later in reversed(line[place + 1 :]))
    ]


def is_decided(fault: Fault, results: Results, decisions: Sequence[CaseDecision]) -> bool:
    """Return whether a person has accepted the fault, or retired its case."""
    if fault.title is None:
        if fault.finding.code == "model-gone":
            return _all_retired(fault.run, results, decisions)
        suites = {result.case.suite for result in results_of(fault.run.head.number, results)}
        return _can_be_accepted(fault.finding) and any(
            decision.action == "accept" and decision.run_finished >= fault.run.finished
            for decision in decisions
            if decision.case.suite in suites
        )
    about = [decision for decision in decisions if decision.case.title == fault.title]
    if not (own := _own(fault, results)):
        retires = [decision for decision in about if decision.action == "retire" and fault.is_about(decision.case)]
        return any(decision.time > fault.run.finished for decision in retires)
    return all(any(_decides(decision, fault, result) for decision in about) for result in own)


def _all_retired(run: RunSummary, results: Results, decisions: Sequence[CaseDecision]) -> bool:
    """Return whether the models that the run lacks, and that the runs of its baselines had, have all been retired."""
    own = results_of(run.head.number, results)
    baselines = {result.baseline_run for result in own if result.baseline_run}
    had = {(old.case.suite, old.case.model) for number in baselines for old in results_of(number, results)}
    gone = had - {(result.case.suite, result.case.model) for result in own}
    retires = [decision for decision in decisions if decision.action == "retire"]
    retired = {(decision.case.suite, decision.case.model) for decision in retires}
    # Those runs may have had other suites too, which count only if none of this run's own has lost a model.
    suites = {result.case.suite for result in own}
    gone = {(suite, model) for suite, model in gone if suite in suites} or gone
    return gone <= retired and any(decision.time > run.finished for decision in retires)


def _decides(decision: CaseDecision, fault: Fault, result: Result) -> bool:
    if decision.action == "retire":
        return decision.case == result.case and decision.time > fault.run.finished
    if decision.case.suite != result.case.suite or result.status != "ok" or not _can_be_accepted(fault.finding):
        return False
    # The same build may have failed again between the accepted run and the decision.
    is_a_repeat = (
        (decision.build_id, decision.model_hash) == (fault.run.head.build_id, result.model_hash)
        and not decision.passed
        and decision.run != result.baseline_run
        and decision.time > fault.run.finished
    )
    return decision.run_finished >= fault.run.finished or is_a_repeat


def _can_be_accepted(finding: Finding) -> bool:
    """Return whether `accept` mends an error.

    A new baseline doesn't mend outputs that differ from the expected values or the CPU's. The history keeps no field
    for what the outputs differed from, so for that one code the command in the stored fix is the only record.
    """
    if finding.code == "outputs-differ" and finding.fix:
        return ACCEPT_COMMAND in finding.fix
    return finding.code in codes_with("acceptable")


def _own(fault: Fault, results: Results) -> Sequence[Result]:
    """Return the results that the fault is about. Release 0.1 stored no key where cases shared a title."""
    named = [result for result in _namesakes(fault, results, fault.run) if fault.is_about(result.case)]
    return [result for result in named if not result.passed] or named


def _namesakes(fault: Fault, results: Results, run: RunSummary) -> Sequence[Result]:
    return results.get(run.head.number, {}).get(fault.title or "", ())


def _successors(fault: Fault, results: Results, later: RunSummary) -> list[Result]:
    """Return a later run's results of the fault's case, or else of the cases that a changed setting made of it."""
    own = [result.case for result in _own(fault, results)]
    earlier = [result.case for result in _namesakes(fault, results, fault.run)]
    namesakes = _namesakes(fault, results, later)
    if same := [result for result in namesakes if result.case in own]:
        return same
    other_suites = {case.suite for case in earlier} - {case.suite for case in own}
    return [result for result in namesakes if result.case not in earlier and result.case.suite not in other_suites]


def _belongs_to_another_line(fault: Fault, results: Results, last: RunSummary) -> bool:
    """Return whether the fault is of a suite that was once run together with this line's, and is now run apart."""
    parted = set(fault.run.head.suite.split(JOINED_BY)) - set(last.head.suite.split(JOINED_BY))
    own = _own(fault, results)
    return bool(own) and all(result.case.suite in parted for result in own)


def _ends(fault: Fault, results: Results, later: RunSummary) -> bool:
    """Return whether a later run, which doesn't have the fault, looked for it."""
    by_title = results.get(later.head.number)
    if fault.title is None:
        saw_the_models = later.head.verdict != "fail" or bool(by_title)
        return not is_unmeasured(later) and (saw_the_models or fault.finding.code != "model-gone")
    if by_title is None:
        return False
    own = _own(fault, results)
    had_baseline = any(result.baseline_run for result in own)
    if tried := [result for result in _successors(fault, results, later) if result.status != "skipped"]:
        return all(_is_evidence(fault.finding.code, had_baseline, later, result) for result in tried)
    # A case that has never worked has no baseline to retire, so a pass without it is the only way to drop it.
    needs_decision = had_baseline or _can_be_accepted(fault.finding) or fault.finding.code in codes_with("retirable")
    return later.head.verdict == "pass" and bool(own) and not needs_decision


def _is_evidence(code: str, had_baseline: bool, run: RunSummary, result: Result) -> bool:
    said = {finding.code for finding in run.findings if not finding.cases or finding.names(result.case)}
    if code not in codes_with("compared") and code != "outputs-differ":
        # A case that now fails for another reason has that fault instead.
        return result.status == "ok" or run.head.verdict == "fail"
    if result.status != "ok" or "baselines-unread" in said:
        return False
    if code == "outputs-differ":
        missed_baseline = "outputs-uncompared" in said or (had_baseline and result.speed == "no-baseline")
        return result.outputs != "unchecked" and not missed_baseline
    if code == "slower" and result.speed == "inconclusive" and "speed-inconclusive" in said:
        # A suite may let such a case pass whatever its interval, and that shows no recovery.
        high = result.ratio_interval[1] if result.ratio_interval else None
        return run.margin is not None and high is not None and high <= 1 + run.margin
    return has_speed_verdict(run, result) or (code != "slower" and result.passed and result.speed != "no-baseline")


@dataclass(frozen=True)
class Assessment:
    state: TrackState
    cause: RunSummary
    """The latest run whose findings explain the state."""
    errors: tuple[Fault, ...]
    """The errors that are still open, from any run."""

    @property
    def faults(self) -> list[Fault]:
        """Return the errors that show something wrong with a build. They outlast a run that couldn't measure."""
        return [fault for fault in self.errors if fault.run.head.verdict == "fail" and not _is_doubt(fault)]

    @property
    def is_broken(self) -> bool:
        return self.state.health == "broken" or bool(self.faults)


def assess(line: Sequence[RunSummary], results: Results, decisions: Sequence[CaseDecision]) -> Assessment:
    """Return the state after a line of runs, oldest first. Notifications and every kind of report use this one."""
    last, faults = line[-1], [_with_provider(fault, results) for fault in open_faults(line, results, decisions)]
    names = tuple(sorted({fault.name for fault in faults}))
    if is_unmeasured(last):
        return Assessment(TrackState("unmeasured"), last, (*faults, *faults_of(last)))
    # Each run settles anew what couldn't be ruled out, so only the last one's doubts count.
    doubts = [fault for fault in faults_of(last) if _is_doubt(fault) and not is_decided(fault, results, decisions)]
    host_slower = any(doubt.finding.code == "host-slower" for doubt in doubts)
    if faults:
        return Assessment(TrackState("broken", names, host_slower), faults[-1].run, (*faults, *doubts))
    if last.head.verdict == "fail" and not last_faults([last]):
        # A case failed, and the suite made its error a warning.
        return Assessment(TrackState("broken", (), host_slower), last, tuple(doubts))
    if doubts or len(_inconclusive_nights(line, results, decisions)) >= INCONCLUSIVE_NIGHTS:
        return Assessment(TrackState("unjudged", (), host_slower), last, tuple(doubts))
    return Assessment(TrackState(), last, ())


def _with_provider(fault: Fault, results: Results) -> Fault:
    return replace(fault, provider=next((result.case.provider for result in _own(fault, results)), None))


def news(last_notified: TrackState, state: TrackState) -> Kind | None:
    """Return the kind of notice that a change from `last_notified` calls for, if any."""
    if state.health != last_notified.health:
        return _KINDS[state.health]
    if state.faults != last_notified.faults:
        return "broke-differently"
    return "unjudged" if state.host_slower and not last_notified.host_slower else None


def last_nights(line: Sequence[RunSummary]) -> list[RunSummary]:
    """Return the runs of the last few dates, all of whose results `assess` needs."""
    first = sorted(set(map(_night, line)))[-INCONCLUSIVE_NIGHTS:][0]
    return [run for run in line if _night(run) >= first]


def _inconclusive_nights(line: Sequence[RunSummary], results: Results, decisions: Sequence[CaseDecision]) -> set[date]:
    """Return the latest dates in a row on which runs passed, or were undecided, with no verdict on speed."""
    accepted, nights = {decision.run for decision in decisions if decision.action == "accept"}, set()
    for run in reversed(last_nights(line)):
        if not (run.head.verdict == "pass" or is_undecided(run)) or run.head.number in accepted:
            break
        if any(has_speed_verdict(run, result) for result in results_of(run.head.number, results)):
            break
        nights.add(_night(run))
    return nights


def _night(run: RunSummary) -> date:
    return run.head.started.astimezone(UTC).date()
