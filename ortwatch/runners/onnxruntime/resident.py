"""Keep one model loaded in a target for a caller's own inputs, and restart its process or target if that is lost."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

from ortwatch.agent.frames import PIECE
from ortwatch.data.arrays import Array
from ortwatch.data.feeds import Feeds, SampleSet, Stored
from ortwatch.data.inputs import fit_inputs
from ortwatch.data.model_files import local_files
from ortwatch.data.suite_file import IN_TARGET
from ortwatch.data.tables import load_signatures
from ortwatch.records.case import PROVIDERS, Case
from ortwatch.records.environment import Environment
from ortwatch.records.finding import InputError, TargetError
from ortwatch.records.measurement import Failure
from ortwatch.records.model_file import ModelFile
from ortwatch.records.request import TargetOptions, silent
from ortwatch.records.suite import Model
from ortwatch.runners.onnxruntime.cases import place_jobs
from ortwatch.runners.onnxruntime.session import Session
from ortwatch.runners.protocol import Job
from ortwatch.targets.kinds import parse_target
from ortwatch.targets.transport.agent import Agent, ChildFailed
from ortwatch.targets.transport.probe import probe
from ortwatch.verdicts.cases import diagnose

_NAME = "the graph"
_REFUSED = "The GPU was asked for, and can't be used"


class Resident:
    """A loaded model. Its methods raise only `OrtwatchError`, and one thread at a time may call them."""

    def __init__(self, source: bytes | str, target: str, on_gpu: bool) -> None:
        self._source = source if isinstance(source, bytes) or source.startswith(IN_TARGET) else _model_path(source)
        self._target = parse_target(target, TargetOptions())
        self._case = Case("", _NAME, "cpu", 1)
        self._agent: Agent | None = None
        self._session: Session | None = None
        self._gpu_unchecked = on_gpu
        try:
            with self._handling_failures():
                self._load(on_gpu)
        except BaseException:
            self.close()
            raise

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        with self._handling_failures():
            agent = self._agent or self._restart()
            if self._gpu_unchecked:
                given = SampleSet({name: Stored(inputs[name]) for name in inputs}, {})
                self._check_placement(agent, Feeds((1,), lambda: (given,)))
            self._session = self._session or Session(agent, self._job)
            return self._session.run(inputs)[1]

    def close(self) -> None:
        agent, self._agent, self._session = self._agent, None, None
        if agent:
            agent.close()

    def _load(self, on_gpu: bool) -> None:
        agent = self._start()
        if on_gpu:
            self._case = replace(self._case, provider=_gpu_provider(agent, self._environment))
        self.file = self._send(agent)
        # `in_target` keeps a model zoo's test sets from being looked for.
        model = Model("", _NAME, _NAME, _NAME, in_target=True, batches=(1,))
        self._job = Job(self._case, model, self.file, Feeds((1,), tuple))
        if on_gpu:
            try:
                with suppress(InputError):
                    self._check_placement(agent, fit_inputs(model, self.file))
            except ChildFailed as error:
                if (error.failure.kind, error.failure.stage) != ("raised", "run"):
                    raise
            # If the model can't run on generated inputs, its placement is checked with the caller's first inputs.
        self._session = Session(agent, self._job)

    def _start(self) -> Agent:
        agent = self._agent = self._target.start(silent)
        self._environment, failure = probe(agent)
        if failure:
            raise self._error_for(failure)
        return agent

    def _restart(self) -> Agent:
        agent = self._start()
        if self._send(agent).hash != self.file.hash:
            raise InputError("model-changed", "The model's file has changed since it was loaded.", "Load it again.")
        return agent

    def _send(self, agent: Agent) -> ModelFile:
        source = self._source
        if isinstance(source, bytes):
            pieces = (memoryview(source)[start : start + PIECE] for start in range(0, len(source), PIECE))
            try:
                return agent.upload({"model.onnx": pieces})
            except TargetError as error:
                fix = "Pass the bytes of a whole .onnx file, or its path if its weights are in other files."
                raise InputError(error.finding.code, error.finding.message, fix) from None
        if source.startswith(IN_TARGET):
            return agent.examine(source.removeprefix(IN_TARGET))
        return agent.send(local_files(source))

    def _check_placement(self, agent: Agent, feeds: Feeds) -> None:
        """Run the model once with profiling, and raise `ChildFailed` unless the GPU takes some of its nodes."""
        self._session = None
        (outcome,) = place_jobs(agent, self._environment, [replace(self._job, feeds=feeds)], silent).values()
        if isinstance(outcome, Failure):
            raise ChildFailed(outcome)
        self._gpu_unchecked = False

    def _error_for(self, failure: Failure) -> TargetError:
        finding = diagnose(self._case, failure, load_signatures(), timed=False)[0]
        if failure.kind == "fell-back":
            return TargetError(finding.code, f"{_REFUSED}. {finding.message}", finding.fix, finding.evidence)
        if failure.kind == "raised" and failure.stage == "run":  # The usual advice is about suites.
            return TargetError(finding.code, f"The computation failed: {failure.message}")
        return TargetError(finding.code, finding.message, finding.fix, finding.evidence)

    @contextmanager
    def _handling_failures(self) -> Iterator[None]:
        try:
            yield
        except ChildFailed as error:
            self._session = None
            raise self._error_for(error.failure) from None
        except BaseException:
            self.close()  # After Ctrl-C, say, a reply is still on its way and would be taken for the next one.
            raise


def _gpu_provider(agent: Agent, environment: Environment) -> str:
    if PROVIDERS["cuda"] in environment.providers and environment.gpus:
        return "cuda"
    if PROVIDERS["webgpu"] in environment.providers:
        return "webgpu"
    if PROVIDERS["cuda"] in environment.providers:
        reason = environment.no_gpu_reason or "it sees no NVIDIA GPU"
    else:
        reason = f"its ONNX Runtime has only {', '.join(environment.providers)}"
    raise TargetError("no-gpu", f"{_REFUSED} in {agent.name}: {reason}.")


def _model_path(given: str) -> str:
    path = os.path.abspath(os.path.join(given, "model.onnx") if os.path.isdir(given) else given)
    local_files(path)  # Refuse what is no model before anything is started.
    return path
