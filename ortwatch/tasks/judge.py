"""Turns what was measured into a run with a verdict."""

import socket
from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, Protocol

from ortwatch.compare.tracks import model_paths
from ortwatch.data.signatures import load_signatures
from ortwatch.orchestration.context import Context
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import Finding, OrtwatchError
from ortwatch.records.run import Run
from ortwatch.records.suite import Suite
from ortwatch.secrets.known import learn_names
from ortwatch.tasks.plan import Plan
from ortwatch.tasks.run_inference import Measured
from ortwatch.verdicts.cases import merge
from ortwatch.verdicts.regressions import models_gone
from ortwatch.verdicts.runs import judge_run, nothing_compared, unjudged, verdict, what_changed


class Seen(Protocol):
    """A target, as an agent's probe or trtexec showed it."""

    @property
    def build(self) -> Build: ...
    @property
    def environment(self) -> Environment: ...


def judge(context: Context, plan: Plan | None, probed: Seen | None, outcome: Measured | OrtwatchError) -> Run:
    """`outcome` is an error when an earlier step couldn't finish."""
    run = _bare_run(context, probed)
    learn_names(name for model in (plan.suite.models if plan else ()) for name in (model.name, str(model.path)))
    if isinstance(outcome, OrtwatchError):
        return replace(run, verdict="fail" if outcome.exit_code == 1 else "error", findings=(outcome.finding,))
    assert plan is not None
    signatures = load_signatures() if any(each.failure for each in outcome.measurements) else ()
    baselines = {} if plan.against else plan.baselines
    accept = f"ortwatch accept {run.uuid[:8]}"  # It has no number until it is saved.
    results, findings = judge_run(outcome.measurements, baselines, plan.suite, signatures, accept)
    missing = outcome.missing if plan.against else plan.missing
    about_the_run = [*models_gone(results, baselines, missing, accept), *outcome.findings]
    if run.purpose == "candidate" and not (baselines or plan.trouble or outcome.trouble):
        about_the_run += nothing_compared(results, plan.against is not None)
    findings += map(plan.suite.severities.apply, about_the_run)
    if run.purpose == "matrix":  # It was held to no baseline, so accepting it would mend nothing.
        findings = [replace(each, fix=None) if accept in (each.fix or "") else each for each in findings]
    if context.request.strict and verdict(results, findings) == "pass":
        findings += unjudged(results, findings, accept)
    decided = verdict(results, findings)
    notes = [Finding("suite-note", "info", note) for note in plan.suite.notes]
    troubles = [each for each in (*_skipped(plan.suite), plan.trouble, outcome.trouble) if each]
    return replace(
        run,
        verdict="error" if troubles and decided == "pass" else decided,
        environment=outcome.environment,
        changes=what_changed(results, (run.build, outcome.environment), outcome.against, baselines),
        results=results,
        settings=_settings(context, plan, outcome),
        findings=merge([*findings, *troubles, *notes]),
    )


def _skipped(suite: Suite) -> Iterator[Finding]:
    yield from (finding for _, finding in suite.skipped)
    if suite.skipped:
        message = f"{len(suite.skipped)} of the {len(suite.skipped) + len(suite.models)} models can't be run."
        yield Finding("models-skipped", "error", message, "Mend them, or move them out of the folder.")


def _settings(context: Context, plan: Plan, outcome: Measured) -> dict[str, Any]:
    speed = plan.suite.speed
    settings = {"ortwatch": version("ortwatch"), "strict": context.request.strict, **asdict(speed)}
    settings["gate"] = None if speed.gate is None else list(speed.gate)
    against = plan.against and {"target": plan.against.name, "build": outcome.against and outcome.against[0].id}
    severities = {key: sorted(codes) for key, codes in asdict(plan.suite.severities).items()}
    return {**settings, **severities, "against": against, "paths": model_paths(plan.suite.models)}


def _bare_run(context: Context, probed: Seen | None) -> Run:
    request = context.request
    run = Run(
        uuid=context.uuid,
        started=context.started,
        finished=datetime.now(UTC),
        purpose=context.purpose,
        suite=context.suite,
        target=request.target,
        track=context.track,
        host=socket.gethostname(),
        verdict="error",
        build=Build(label=request.label),
    )
    return replace(run, build=probed.build, environment=probed.environment) if probed else run
