"""Turns what was measured into a run with a verdict."""

import socket
from dataclasses import replace
from datetime import UTC, datetime

from ortwatch.data.signatures import load_signatures
from ortwatch.records.environment import Build
from ortwatch.records.finding import Finding, OrtwatchError
from ortwatch.records.run import Run
from ortwatch.records.secrets import redact
from ortwatch.tasks.context import Context
from ortwatch.tasks.plan import Plan
from ortwatch.tasks.probe_environment import Probed
from ortwatch.tasks.run_inference import Measured
from ortwatch.verdicts.cases import judge_case, merge, verdict


def judge(context: Context, plan: Plan | None, probed: Probed | None, outcome: Measured | OrtwatchError) -> Run:
    """`outcome` is an error when an earlier step couldn't finish."""
    run = _unjudged(context, plan, probed)
    if isinstance(outcome, OrtwatchError):
        return replace(run, verdict="fail" if outcome.exit_code == 1 else "error", findings=(outcome.finding,))
    assert plan is not None
    signatures = load_signatures() if any(each.failure for each in outcome.measurements) else ()
    judged = [judge_case(each, signatures) for each in outcome.measurements]
    results = tuple(replace(result, speed="no-baseline") if result.status == "ok" else result for result, _ in judged)
    notes = [Finding("suite-note", "info", note) for note in plan.suite.notes]
    findings = merge([*(finding for _, found in judged for finding in found), *outcome.findings, *notes])
    return replace(
        run,
        verdict=verdict(results, findings, context.request.strict),
        environment=outcome.environment,
        results=results,
        findings=findings,
    )


def _unjudged(context: Context, plan: Plan | None, probed: Probed | None) -> Run:
    request = context.request
    run = Run(
        uuid=context.uuid,
        started=context.started,
        finished=datetime.now(UTC),
        purpose="candidate" if request.candidate or request.against else "tracked",
        suite=plan.suite.name if plan else " + ".join(request.suites),
        target=redact(request.target),
        track=plan.track if plan else request.track or redact(request.target),
        host=socket.gethostname(),
        verdict="error",
        build=Build(label=request.label),
    )
    return replace(run, build=probed.build, environment=probed.environment) if probed else run
