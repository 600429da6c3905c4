"""Times every case and checks its outputs, then compares it with another build or with its history."""

from dataclasses import dataclass, replace

from ortwatch.measure.cases import measure_jobs
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.environment import Environment
from ortwatch.records.finding import Finding, OrtwatchError
from ortwatch.records.measurement import Measurement
from ortwatch.targets.probe import gpu_use, with_loaded_libraries
from ortwatch.tasks.comparisons import Comparisons
from ortwatch.tasks.context import Context
from ortwatch.tasks.explain_failures import explain_failures
from ortwatch.tasks.load_sessions import Loaded
from ortwatch.tasks.plan import Plan
from ortwatch.tasks.probe_environment import Probed
from ortwatch.verdicts.changes import Side
from ortwatch.verdicts.gpu_sharing import shared_gpus


@dataclass(frozen=True)
class Measured:
    environment: Environment
    measurements: list[Measurement]
    findings: list[Finding]
    against: Side | None
    trouble: Finding | None
    """What cut the comparisons short. All that was measured before it still counts."""


def run_inference(context: Context, plan: Plan, probed: Probed, loaded: Loaded) -> Measured:
    shared = _shared_gpus(probed, loaded)
    with context.quiet():
        measured = measure_jobs(probed.agent, probed.environment, loaded.placed, context.progress)
        ours = replace(probed, environment=with_loaded_libraries(probed.agent, probed.environment))
        comparisons, trouble = Comparisons(context, plan, ours, measured), None
        try:
            measured |= explain_failures(ours, measured, context.progress)
            if plan.against:
                comparisons.with_target(plan.against)
            else:
                comparisons.with_baselines()
        except OrtwatchError as error:
            trouble = error.finding
    findings = [*loaded.findings, *probed.agent.notes, *shared, *comparisons.findings]
    return Measured(ours.environment, [*measured.values(), *loaded.unmeasured], findings, comparisons.against, trouble)


def _shared_gpus(probed: Probed, loaded: Loaded) -> list[Finding]:
    cases, gpus = [job.case for job in loaded.placed if job.case.provider in NVIDIA_PROVIDERS], probed.environment.gpus
    return list(shared_gpus(cases, gpus, gpu_use(probed.agent))) if cases and gpus else []
