"""Open, run and time a case's ONNX Runtime session in an agent's child process."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any, Literal, get_args

import numpy as np

from ortwatch.agent import tensors
from ortwatch.agent.backend import Settings
from ortwatch.agent.frames import Blob, Message
from ortwatch.data.arrays import Array, from_wire, to_wire
from ortwatch.data.inputs import readable_outputs
from ortwatch.data.suite_file import IN_TARGET
from ortwatch.records.case import Case, Optimisation
from ortwatch.records.environment import GpuState
from ortwatch.records.measurement import CLOCKS, Calls, Failure, Node
from ortwatch.runners.onnxruntime.private import without_quotes, without_text
from ortwatch.runners.protocol import Job
from ortwatch.targets.transport.agent import Agent, ChildFailed, Stage

_LEVELS = dict(zip(get_args(Optimisation), (0, 1, 2, 3, 99), strict=True))
_NO_CPU_FALLBACK = "session.disable_cpu_ep_fallback"
_numbers = count()
ENGINE_PATIENCE = 6
"""TensorRT may build an engine in a load, or in any call with a new shape, so each gets this many timeouts."""
Engine = Literal["shipped", "untimed", "untimed-rebuilt", "timed", "rebuilt"]
"""Which of a case's TensorRT engines a session uses. A `rebuilt` one is built anew, and becomes the `timed` one.

`shipped` starts from a fresh copy of the target's own cache, as the application would."""


class Session:
    """An open session. Any call may raise `ChildFailed`, after which all of the agent's sessions are gone."""

    def __init__(
        self,
        agent: Agent,
        job: Job,
        profile: bool = False,
        engine: Engine = "untimed",
        patient: bool = True,
        **more: Any,
    ) -> None:
        """`more` has further fields of the agent's `Settings`. Only a `patient` session waits for an engine's build."""
        self.agent, self.job = agent, job
        self._case = case = job.settings
        self._key = str(next(_numbers))
        self._path = agent.models[job.file.hash].path
        self._runs = 0
        self.sees_waits = False
        """Whether the steady clock could leave out waits for a CPU in the last timing."""
        self.gpu_states: tuple[GpuState, ...] = ()
        """The GPU's states before and after the last timing, if NVML gives them."""
        self._patience = ENGINE_PATIENCE if patient and builds_engines(job) else 1
        settings = Settings(
            path=self._path,
            provider=case.ort_provider,
            options=case.options,
            threads=case.threads,
            optimisation=_LEVELS[case.optimisation],
            mode=case.mode,
            outputs={value.name: value.element for value in readable_outputs(job.file)},
            profile=f"{agent.scratch}/profile" if profile else None,
            containers=[value.name for value in readable_outputs(job.file) if value.kind != "tensor"],
            has_optional=any(value.kind == "optional" for value in job.file.outputs),
            engines=_engine_folder(agent, job, engine, more) if builds_engines(job) else None,
            shipped=engine == "shipped",
            rebuild=engine not in ("untimed", "timed"),
            **session_fields(case) | more,
        )
        reply, _ = self._ask("open", "load", settings=settings._asdict())
        self._check_provider(reply, "load")
        self.load_ms = agent.parse(float, reply.get("ms"))
        self.has_shipped_engines = bool(reply.get("shipped"))
        self.threads = 1 + agent.parse(int, reply.get("new_threads"))
        """The threads that it started, and its caller's."""

    def run(self, inputs: Mapping[str, Array], timeout: float | None = None) -> tuple[float, dict[str, Array]]:
        """Run one inference, and return its milliseconds and its outputs."""
        index, blob = tensors.pack(to_wire(inputs))
        seconds = self._patience * (timeout or self.job.model.timeout)
        reply, data = self._ask_within(seconds, "run", "run", blob, index=index)
        self._check_provider(reply, "run")
        self._runs += 1
        with self.agent.checking_reply():
            outputs = from_wire(tensors.unpack(reply["index"], data))
        return self.agent.parse(float, reply.get("ms")), without_text(outputs) if self.job.model.recorded else outputs

    def prepare(self) -> None:
        """Send the inputs that `time` will run: the case's first feed, after other batches' if they alternate."""
        case, feeds = self._case, self.job.feeds
        others = [batch for batch in feeds.batches if batch != case.batch] if case.mode == "alternating" else []
        for batch in [*others, case.batch]:
            index, blob = tensors.pack(to_wire(feeds.first(batch).inputs))
            self._ask("prepare", "run", blob, index=index, callers=case.concurrency)

    def time(self, seconds: float, most: int, skip: int = 0, pause: bool = False) -> Calls:
        """Time at least one call and at most `most`, after `skip` calls that aren't timed."""
        fields = {"seconds": seconds, "most": most, "skip": skip, "urgent": self._goes_ahead()}
        reply, data = self._ask("time", "run", b"", seconds, pause, **fields)
        self.sees_waits = bool(reply.get("sees_waits"))
        if "gpu_states" in reply:
            self.gpu_states = self.agent.parse(tuple[GpuState, ...], reply["gpu_states"])
        with self.agent.checking_reply():
            samples = np.frombuffer(data, CLOCKS)
            shortest = min(samples["wall"].min(), samples["steady"].min())
            if not (shortest > 0 and np.isfinite(samples.view(np.float64)).all()):
                raise ValueError("these are no timings")
        self._runs += skip + len(samples)
        return samples

    def start_soak(self, ignored: Sequence[str], brief: bool) -> None:
        """Get ready for `soak`. The `ignored` outputs may vary. Only a `brief` soak may hold back other work."""
        self._ask("start_soak", "run", ignored=ignored, urgent=brief and self._goes_ahead())

    def soak(
        self, step: str, inputs: Mapping[str, Array] | None = None, **fields: Any
    ) -> tuple[Message, dict[str, Array]]:
        """Run a step of the agent's `Soak`, and return its reply with any outputs."""
        blob = b""
        if inputs is not None:
            fields["index"], blob = tensors.pack(to_wire(inputs))
        reply, data = self._ask("soak", "run", blob, fields.get("seconds", 0), step=step, **fields)
        with self.agent.checking_reply():
            return reply, from_wire(tensors.unpack(reply.get("index", []), data))

    def end_profile(self) -> tuple[list[Node], int]:
        """Return the nodes that ran, and how many compute nodes the model's file has."""
        reply, _ = self._ask("profile", "run", path=self._path, runs=self._runs)
        return self.agent.parse(list[Node], reply.get("nodes")), self.agent.parse(int, reply.get("model_nodes"))

    def close(self) -> None:
        self._ask("close", "run")

    def _goes_ahead(self) -> bool:
        # The steady clock can leave out one thread's waits for a CPU. Otherwise they must be kept from happening.
        return (self._case.provider, self._case.busy_threads) != ("cpu", 1) and self.agent.go_ahead()

    def _ask(
        self, op: str, stage: Stage, blob: Blob = b"", extra: float = 0, pause: bool = False, **fields: object
    ) -> tuple[Message, bytearray]:
        return self._ask_within(self._patience * self.job.model.timeout + extra, op, stage, blob, pause, **fields)

    def _ask_within(
        self, timeout: float, op: str, stage: Stage, blob: Blob, pause: bool = False, **fields: object
    ) -> tuple[Message, bytearray]:
        try:
            return self.agent.ask(op, stage, timeout, blob, pause, case=self._key, **fields)
        except ChildFailed as error:
            raise self._failed(error.failure) from None

    def _failed(self, failure: Failure) -> ChildFailed:
        return ChildFailed(without_quotes(failure, self._case) if self.job.model.recorded else failure)

    def _check_provider(self, reply: Message, stage: Stage) -> None:
        wanted, got = self._case.ort_provider, self.agent.parse(list[str], reply.get("providers"))
        if wanted not in got:
            self.agent.end_child()
            message = f"The session was asked for {wanted}, and has only {', '.join(got)}."
            raise self._failed(Failure("fell-back", stage, message, reply["output"]))


def builds_engines(job: Job) -> bool:
    return job.settings.provider == "tensorrt"


def _engine_folder(agent: Agent, job: Job, engine: Engine, more: Mapping[str, Any]) -> str:
    """Return a folder that only one build, model file and choice of settings and shapes ever uses.

    Any new shape widens a cached engine's range and moves its optimum, so the timed engine is kept apart too. The
    copy of the target's own cache is shared, as the original is.
    """
    case = job.settings
    shaping = replace(case, mode="alternating" if case.mode == "alternating" else "host", concurrency=1)
    own = job.file.hash, agent.models[job.file.hash].path, shaping.key, more, engine.startswith("untimed")
    identity = (case.options if engine == "shipped" else own), agent.variables
    return f"{agent.scratch}/engines/{hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]}"


@contextmanager
def blocking_launches(agent: Agent, job: Job) -> Iterator[None]:
    """Make CUDA wait for each kernel in the block's sessions. A profile otherwise has only the time to launch it."""
    if job.settings.provider != "cuda":
        yield
        return
    usual = agent.variables
    agent.end_child()
    agent.variables = usual | {"CUDA_LAUNCH_BLOCKING": "1"}
    try:
        yield
    finally:
        agent.variables = usual
    agent.end_child()


def session_fields(case: Case) -> dict[str, Any]:
    config = case.session.get("config", {})
    if case.provider == "cpu":  # There it is no fallback, and ONNX Runtime would refuse to load any model.
        config = {key: value for key, value in config.items() if key != _NO_CPU_FALLBACK}
    libraries = [path.removeprefix(IN_TARGET) for path in case.session.get("custom_ops", ())]
    return case.session | {"config": config, "custom_ops": libraries}
