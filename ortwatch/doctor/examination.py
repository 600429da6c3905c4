"""Check that a target can use a provider: gather the evidence, and run a small convolution on it."""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from importlib.resources import files

from ortwatch.data.inputs import fit_inputs
from ortwatch.data.suite_file import provider_name
from ortwatch.data.tables import load_signatures, load_versions, numbers
from ortwatch.doctor.diagnosis import diagnose_target, when_not_asked_for, with_causes
from ortwatch.doctor.records import Diagnosis, Evidence
from ortwatch.doctor.subject import Subject
from ortwatch.records.case import NVIDIA_PROVIDERS, PROVIDERS, Case
from ortwatch.records.environment import Environment
from ortwatch.records.finding import TargetError
from ortwatch.records.measurement import Failure, Measurement
from ortwatch.records.request import Progress, silent
from ortwatch.records.suite import Model, Preload
from ortwatch.runners.onnxruntime.cases import measure_jobs, place_jobs
from ortwatch.runners.protocol import Job
from ortwatch.targets.target import Target
from ortwatch.targets.transport.agent import IMPORT_SECONDS, Agent, ChildFailed
from ortwatch.targets.transport.probe import Probed, probe, with_loaded_libraries

FLAT, LEVEL = "flat", "level"
"""An input and its output in the trial model, which passes a constant through unchanged."""


def convolution_model() -> bytes:
    """Return the model that tries a provider: a convolution needs cuDNN, and a matrix product needs cuBLAS.

    It ships as a file, which tests/doctor/test_convolution.py builds, because importing onnx would slow `doctor`.
    """
    return files("ortwatch.data").joinpath("convolution.onnx").read_bytes()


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
    parts = {
        f"libcudnn.so.{numbers(release.first)[0]}": release.parts for release in load_versions().cudnn if release.parts
    }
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


def examine_target(target: Target, provider: str | None, preload: Preload | None, progress: Progress) -> Diagnosis:
    """Diagnose a target for `doctor`. The default is CUDA, which must work only where a GPU was granted."""
    name = provider_name(provider or "cuda", "--provider")
    target.needs_gpu = bool(provider) and name in NVIDIA_PROVIDERS
    with closing(target.start(progress)) as agent:
        agent.preload = preload
        environment, failure = probe(agent)
        diagnosis = replace(examine(agent, environment, failure, name, {}), notes=tuple(agent.notes))
        if provider or diagnosis.works or diagnosis.has_gpu:
            return diagnosis
        return when_not_asked_for(diagnosis, examine(agent, environment, failure, "cpu", {}))


def explain_failures(probed: Probed, measured: Mapping[Job, Measurement], progress: Progress) -> dict[Job, Measurement]:
    """Diagnose the failed cases whose cause may lie in the target, and return them with that cause."""
    by_provider: dict[str, list[Job]] = {}
    for job, measurement in measured.items():
        if measurement.failure and (
            job.case.provider in NVIDIA_PROVIDERS or measurement.failure.kind == "absent" or probed.failure
        ):
            by_provider.setdefault(job.case.provider, []).append(job)
    explained: dict[Job, Measurement] = {}
    for provider, jobs in by_provider.items():
        progress(f"Examining why {provider} fails", 0, 0)
        device = {key: value for key, value in jobs[0].case.options.items() if key == "device_id"}
        with suppress(TargetError):  # The cases then keep what their own output says.
            diagnosis = examine(probed.agent, probed.environment, probed.failure, provider, device)
            explained |= {job: with_causes(measured[job], diagnosis, load_signatures()) for job in jobs}
    return explained


def working_providers(target: Target, progress: Progress) -> list[str]:
    """Return the providers on which a target really computes.

    TensorRT is left to be asked for by name, since it takes minutes to build each engine.
    """
    progress(f"Trying the providers of {target.name}", 0, 0)
    with closing(target.start(progress)) as agent:
        environment, failure = probe(agent)
        built = [name for name, own in PROVIDERS.items() if own in environment.providers and name != "tensorrt"]
        plausible = [name for name in built if environment.gpus or name not in NVIDIA_PROVIDERS]
        working = [name for name in plausible if examine(agent, environment, failure, name, {}).works]
    if not working:
        raise TargetError("ort-import-failed", f"No provider works in {target.name}.", "`ortwatch doctor` says why.")
    return working
