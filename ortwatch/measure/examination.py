"""Examines a target's way to one provider: gathers the evidence, and runs a small convolution on it."""

from dataclasses import replace

from ortwatch.data.convolution import FLAT, LEVEL, convolution_model
from ortwatch.data.inputs import fit_inputs
from ortwatch.data.signatures import load_signatures
from ortwatch.data.versions import load_versions
from ortwatch.measure.cases import measure_jobs
from ortwatch.measure.job import Job
from ortwatch.measure.placement import place_jobs
from ortwatch.records.case import Case
from ortwatch.records.environment import Environment
from ortwatch.records.evidence import Diagnosis, Evidence
from ortwatch.records.finding import TargetError
from ortwatch.records.measurement import Failure, Measurement
from ortwatch.records.progress import silent
from ortwatch.records.suite import Model
from ortwatch.records.versions import numbers
from ortwatch.targets.agent import IMPORT_SECONDS, Agent, ChildFailed
from ortwatch.targets.probe import with_loaded_libraries
from ortwatch.verdicts.diagnosis import diagnose_target
from ortwatch.verdicts.links.subject import Subject


def examine(
    agent: Agent, environment: Environment, import_failure: Failure | None, provider: str, options: dict[str, str]
) -> Diagnosis:
    evidence = _evidence(agent, import_failure)
    trial = _try_convolution(
        agent, environment, import_failure, Case("doctor", "convolution", provider, 1, options=options)
    )
    environment = with_loaded_libraries(agent, environment)
    tables = load_versions(), load_signatures()
    subject = Subject(provider, environment, evidence, import_failure, *tables, agent.no_gpu_reason)
    return diagnose_target(subject, trial)


def _evidence(agent: Agent, import_failure: Failure | None) -> Evidence:
    parts = {f"libcudnn.so.{numbers(each.first)[0]}": each.parts for each in load_versions().cudnn if each.parts}
    try:
        agent.spawn()
        if not import_failure:
            agent.load_runtime()  # With the application's preloading, which changes what the loader finds.
        reply, _ = agent.ask("evidence", "import", IMPORT_SECONDS, library=agent.runtime.library, loads_later=parts)
    except ChildFailed as error:
        message = f"The target can't be examined: the process {error.failure.message}."
        raise TargetError("crashed", message, "Run `nvidia-smi` on its host.", error.failure.output[-1500:]) from None
    agent.end_child()
    return agent.parse(Evidence, reply.get("evidence"))


def _try_convolution(agent: Agent, environment: Environment, import_failure: Failure | None, case: Case) -> Measurement:
    # Nothing here is read from this machine, as for a model that is in the target.
    model = Model(case.suite, case.suite, case.model, "", in_target=True, seconds=0.001, samples=1, timeout=300)
    model = replace(model, inputs={FLAT: 3}, expected={LEVEL: 3})
    file = agent.upload({"convolution.onnx": [convolution_model()]})
    job = Job(case, model, file, fit_inputs(model, file))
    placed = {job: import_failure} if import_failure else place_jobs(agent, environment, [job], silent)
    return measure_jobs(agent, environment, placed, silent)[job]
