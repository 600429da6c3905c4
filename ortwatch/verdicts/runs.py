"""Judge a run by its cases."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ortwatch.records.baseline import Baseline, Compared
from ortwatch.records.environment import Change
from ortwatch.records.finding import Finding, codes_with
from ortwatch.records.measurement import Measurement
from ortwatch.records.run import Result, Run, Verdict
from ortwatch.records.suite import Suite
from ortwatch.verdicts.builds import Side, asks_for_cuda, changed_files, changes_between
from ortwatch.verdicts.cases import judge_case
from ortwatch.verdicts.growth import growth_finding
from ortwatch.verdicts.log_search import Signature
from ortwatch.verdicts.regressions import with_regressions
from ortwatch.verdicts.series import host_changed, lost_gains
from ortwatch.verdicts.soak import soak_findings
from ortwatch.verdicts.speed_findings import speed_findings

_WORST_FIRST = ("fail", "error", "pass")
_WRONG_OUTPUTS = ("outputs-differ", "outputs-not-finite", "outputs-unstable")


def judge_run(
    measurements: Sequence[Measurement],
    baselines: Mapping[str, Baseline],
    suite: Suite,
    signatures: Sequence[Signature],
    accept: str,
) -> tuple[tuple[Result, ...], list[Finding]]:
    """Return the judged results and their findings. `accept` is the command that accepts this run, for the fixes."""
    results: dict[str, Result] = {}
    findings: list[tuple[Finding, list[Result]]] = []
    compared = []
    for measurement in measurements:
        baseline, comparison = baselines.get(measurement.result.case.key), measurement.comparison
        result, found = judge_case(with_regressions(measurement, baseline, accept), signatures, accept)
        if baseline:
            other = comparison.other if comparison else None
            result = replace(result, baseline_run=baseline.run, baseline_p50_ms=other.p50_ms if other else None)
        if measurement.soak:
            of_soak = soak_findings(result, measurement.soak, comparison, accept)
            found += [finding.about([result.case]) for finding in of_soak]
        results[result.case.key] = result
        findings += [(finding, [result]) for finding in found]
        if comparison and result.status == "ok":
            compared.append(Compared(result, comparison, baseline))

    # Accepting a run for its speed or memory would accept its wrong numbers too.
    wrong = any(finding.code in _WRONG_OUTPUTS and finding.severity == "error" for finding, _ in findings)
    advice = None if wrong else accept
    if wrong:
        findings = [(f if f.code in _WRONG_OUTPUTS else without_advice_to(accept, f), on) for f, on in findings]
    for case in compared:
        grown = [growth_finding(case.result, growth, advice) for growth in case.comparison.growth]
        findings += [(finding.about([case.result.case]), [case.result]) for finding in grown]
    for finding, cases in speed_findings(compared, suite.speed, advice):
        findings.append((finding, [case.result for case in cases]))
    findings += [(finding, []) for finding in (*lost_gains(compared, suite.speed.threshold), *host_changed(compared))]

    moved = [(suite.severities.apply(finding), about) for finding, about in findings]
    faulty = {result.case.key for finding, about in moved if finding.severity == "error" for result in about}
    judged = [replace(result, passed=result.status == "ok" and key not in faulty) for key, result in results.items()]
    return tuple(judged), [finding for finding, _ in moved]


def without_advice_to(accept: str, finding: Finding) -> Finding:
    lines = [line for line in (finding.fix or "").splitlines() if accept not in line]
    return replace(finding, fix="\n".join(lines) or None)


def verdict(results: Sequence[Result], findings: Sequence[Finding], errors: Sequence[Finding] = ()) -> Verdict:
    """Give the verdict. `findings` are about the target, and `errors` are what kept ortwatch from measuring it."""
    codes = {finding.code for finding in findings if finding.severity == "error"}
    if (codes and codes - codes_with("undecided")) or any(result.status == "failed" for result in results):
        return "fail"
    return "pass" if not (codes or errors) and any(result.status == "ok" for result in results) else "error"


def worst_of(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the worst verdict. A target's problem outranks a run that couldn't be measured."""
    return min(verdicts, key=_WORST_FIRST.index)


def worst_first(runs: Iterable[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: _WORST_FIRST.index(run.verdict))


def what_changed(
    results: Sequence[Result], now: Side, against: Side | None, baselines: Mapping[str, Baseline]
) -> tuple[Change, ...]:
    """List the changes since the other build, or else since the baseline of the first case that went wrong."""
    if against:
        return changes_between(against, now, asks_for_cuda(results))
    held = [(baselines[result.case.key], result) for result in results if result.case.key in baselines]
    if not held:
        return ()
    baseline, _ = min(held, key=lambda pair: pair[1].passed)
    on_cuda = asks_for_cuda(result for own, result in held if own.run == baseline.run)
    files = changed_files((own.result, result) for own, result in held)
    return changes_between((baseline.build, baseline.environment), now, on_cuda) + files


def nothing_compared(results: Sequence[Result], against: bool) -> list[Finding]:
    """Report a candidate that had no reference. It makes no baseline, so it can't pass as a track's first run."""
    if {result.speed for result in results if result.status == "ok"} != {"no-baseline"}:
        return []
    if against:
        message, fix = "The reference ran none of the cases, so nothing was compared.", "Name a build that runs them."
    else:
        message = "The track has no baseline, and a candidate makes none, so nothing was compared."
        fix = "Run a good build on this track without --candidate, or name one with --against."
    return [Finding("no-baseline", "error", message, fix)]


def unjudged(results: Sequence[Result], findings: Sequence[Finding], accept: str) -> list[Finding]:
    """Say why `--strict` doesn't pass a run in which nothing was found wrong."""
    gaps = tuple(
        result.case
        for result in results
        if result.status == "ok" and (result.outputs == "unchecked" or result.speed in ("inconclusive", "no-baseline"))
    )
    if not gaps and all(finding.code not in ("model-gone", "same-build") for finding in findings):
        return []
    message = "--strict lets nothing pass that is inconclusive, unchecked, without a baseline or compared with itself."
    fix = "The warnings say what is missing."
    if any(result.speed == "no-baseline" for result in results):
        fix = f"A run that doesn't pass makes no baseline. If this build is known to be good: {accept}"
    return [Finding("unjudged", "error", message, fix).about(gaps)]
