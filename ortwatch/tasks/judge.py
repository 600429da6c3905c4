"""Turn what was measured into a run with a verdict."""

import re
import socket
from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from ortwatch.compare.tracks import model_paths
from ortwatch.data.tables import load_signatures
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import Finding
from ortwatch.records.pipeline import Context, Draft, Plan, TargetRun
from ortwatch.records.run import Run
from ortwatch.records.suite import Suite
from ortwatch.secrets.forms import redact
from ortwatch.verdicts.app import app_findings
from ortwatch.verdicts.cases import merge
from ortwatch.verdicts.regressions import models_gone
from ortwatch.verdicts.runs import judge_run, nothing_compared, unjudged, verdict, what_changed, without_advice_to

_TRACK_UNNAMED = Finding(
    "track-unnamed",
    "error",
    "An image that is named by its id is a track of its own, so no other build is ever compared with it.",
    "Name the line of builds with --track.",
)


def judge(context: Context, run: TargetRun) -> Run:
    """Turn the measurements and comparisons into findings, and the findings into a verdict."""
    plan, measurements = run.plan, list(run.measurements.values())
    bare = replace(unmeasured_run(plan), build=run.build, environment=run.environment)
    bare = replace(bare, host=plan.target.node or bare.host)
    if not run.jobs.keys() <= run.measurements.keys() or not measurements:
        return replace(bare, verdict=verdict((), run.findings, run.errors), findings=merge(run.findings + run.errors))
    signatures = load_signatures() if any(measurement.failure for measurement in measurements) else ()
    baselines, accept = {} if plan.against else plan.baselines, plan.accept_command
    results, findings = judge_run(measurements, baselines, plan.suite, signatures, accept)
    about_the_run = [*models_gone(results, baselines, run.missing_models, accept), *run.findings, *_about_track(plan)]
    about_the_run += app_findings(run.environment, _application_before(run))
    if plan.policy.needs_reference and not (baselines or run.errors):
        about_the_run += nothing_compared(results, plan.against is not None)
    findings += map(plan.suite.severities.apply, about_the_run)
    if not plan.policy.uses_baselines:
        findings = [without_advice_to(accept, finding) for finding in findings]
    if plan.request.strict and verdict(results, findings) == "pass":
        findings += unjudged(results, findings, accept)
    errors = [*_skipped(plan.suite), *run.errors]
    notes = [Finding("suite-note", "info", note) for note in plan.suite.notes]
    reference = (run.reference.build, run.reference.environment) if run.reference else None
    return replace(
        bare,
        verdict=verdict(results, findings, errors),
        changes=what_changed(results, (run.build, run.environment), reference, baselines),
        results=results,
        settings=_settings(run),
        findings=merge([*findings, *errors, *notes]),
    )


def unmeasured_run(draft: Draft, *errors: Finding) -> Run:
    """Return a run that has no results."""
    return Run(
        uuid=draft.uuid,
        started=draft.started,
        finished=datetime.now(UTC),
        purpose=draft.policy.purpose,
        suite=draft.suite_name,
        target=redact(draft.request.target),
        track=draft.track,
        host=socket.gethostname(),
        verdict=verdict((), (), errors),
        build=Build(label=draft.request.label),
        findings=errors,
    )


def _application_before(run: TargetRun) -> Environment | None:
    if run.reference:
        return run.reference.environment
    recorded = [baseline for baseline in run.plan.baselines.values() if baseline.environment.sessions]
    return max(recorded, key=lambda baseline: baseline.run).environment if recorded else None


def _about_track(plan: Plan) -> list[Finding]:
    is_named = plan.request.track or not re.fullmatch(r"(sha256:)?[0-9a-f]{12,64}", plan.track)
    return [_TRACK_UNNAMED] if plan.policy.uses_baselines and not (plan.against or is_named) else []


def _skipped(suite: Suite) -> Iterator[Finding]:
    yield from (finding for _, finding in suite.skipped)
    if suite.skipped:
        message = f"{len(suite.skipped)} of the {len(suite.skipped) + len(suite.models)} models can't be run."
        yield Finding("models-skipped", "error", message, "Mend them, or move them out of the folder.")


def _settings(run: TargetRun) -> dict[str, Any]:
    suite, reference = run.plan.suite, run.reference
    name = reference.name if reference else run.plan.against and run.plan.against.name
    return {
        "ortwatch": version("ortwatch"),
        "strict": run.plan.request.strict,
        **asdict(suite.speed),
        "gate": None if suite.speed.gate is None else list(suite.speed.gate),
        **{key: sorted(codes) for key, codes in asdict(suite.severities).items()},
        "against": name and {"target": name, "build": reference and reference.build.id},
        "paths": model_paths(suite.models),
        "half_weights": sorted({job.file.hash for job in run.jobs.values() if job.file.half}),
    }
