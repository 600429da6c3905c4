"""Times every case and checks its outputs, then compares it with another build or with its history."""

from dataclasses import dataclass, replace
from functools import partial

from ortwatch.compare.builds import Comparisons, compare_with_baselines, compare_with_target
from ortwatch.compare.setup import Setup
from ortwatch.doctor.examination import explain_failures
from ortwatch.orchestration.context import Context
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.environment import Environment
from ortwatch.records.finding import Finding, OrtwatchError
from ortwatch.records.measurement import Measurement
from ortwatch.runners.onnxruntime.cases import measure_jobs
from ortwatch.runners.onnxruntime.runner import Loaded
from ortwatch.targets.transport.probe import Probed, gpu_use, with_loaded_libraries
from ortwatch.tasks.plan import Plan
from ortwatch.tasks.probe_environment import start_and_probe
from ortwatch.verdicts.builds import Side
from ortwatch.verdicts.providers import shared_gpus


@dataclass(frozen=True)
class Measured:
    environment: Environment
    measurements: list[Measurement]
    findings: list[Finding]
    against: Side | None
    trouble: Finding | None
    """What cut the comparisons short. All that was measured before it still counts."""
    missing: tuple[str, ...] = ()
    """The models that a named reference has, and this build lacks."""


def run_inference(context: Context, plan: Plan, probed: Probed, loaded: Loaded) -> Measured:
    shared = _shared_gpus(probed, loaded)
    with context.quiet():
        measured = measure_jobs(probed.agent, probed.environment, loaded.placed, context.progress)
        setup = comparison_setup(context, plan, probed)
        try:
            measured |= explain_failures(setup.ours, measured, context.progress)
        except OrtwatchError as error:
            compared = Comparisons(measured, error=error.finding)
        else:
            if plan.against:
                compared = compare_with_target(setup, measured, plan.against)
            else:
                compared = compare_with_baselines(setup, measured, plan.target, plan.baselines)
    findings = [*loaded.findings, *probed.agent.notes, *shared, *compared.findings]
    measurements = [*compared.measured.values(), *loaded.unmeasured]
    return Measured(setup.ours.environment, measurements, findings, compared.against, compared.error, compared.missing)


def comparison_setup(context: Context, plan: Plan, probed: Probed) -> Setup:
    ours = replace(probed, environment=with_loaded_libraries(probed.agent, probed.environment))
    return Setup(ours, plan.suite, plan.files, partial(start_and_probe, context, plan), context.progress)


def _shared_gpus(probed: Probed, loaded: Loaded) -> list[Finding]:
    cases, gpus = [job.case for job in loaded.placed if job.case.provider in NVIDIA_PROVIDERS], probed.environment.gpus
    return list(shared_gpus(cases, gpus, gpu_use(probed.agent))) if cases and gpus else []
