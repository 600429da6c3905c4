"""Times every case and checks its outputs."""

from dataclasses import dataclass, replace

from ortwatch.measure.cases import measure_jobs
from ortwatch.records.environment import Environment
from ortwatch.records.finding import Finding
from ortwatch.records.measurement import Measurement
from ortwatch.targets.probe import with_loaded_libraries
from ortwatch.tasks.context import Context
from ortwatch.tasks.load_sessions import Loaded
from ortwatch.tasks.plan import Plan
from ortwatch.tasks.probe_environment import Probed
from ortwatch.verdicts.builds import hardware


@dataclass(frozen=True)
class Measured:
    environment: Environment
    measurements: list[Measurement]
    findings: list[Finding]


def run_inference(context: Context, plan: Plan, probed: Probed, loaded: Loaded) -> Measured:
    with context.quiet():
        measured = measure_jobs(probed.agent, loaded.placed, context.progress)
    environment = with_loaded_libraries(probed.agent, probed.environment)
    measurements = [
        replace(each, result=replace(each.result, hardware=hardware(each.result.case, environment)))
        for each in [*measured.values(), *loaded.unmeasured]
    ]
    return Measured(environment, measurements, loaded.findings)
