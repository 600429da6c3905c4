"""Run a model in one build with one choice of settings, within the search's time."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

import numpy as np

from ortwatch.data.arrays import Array
from ortwatch.data.feeds import Feeds, SampleSet, Stored
from ortwatch.records.measurement import Failure
from ortwatch.records.model_file import ModelFile, output_of
from ortwatch.runners.onnxruntime.session import Session
from ortwatch.runners.protocol import Job
from ortwatch.targets.transport.agent import Agent, ChildFailed
from ortwatch.targets.transport.probe import Probed

Inputs = Mapping[str, Array]
_TIMING_SECONDS, _MOST_CALLS = 0.02, 50
_TURNS, _FEWEST_TURNS, _TURNS_SECONDS = 9, 3, 0.5


class OutOfTime(Exception):
    """The search has used its budget."""


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._end = time.monotonic() + self.seconds

    def left(self) -> float:
        """Return the seconds that are left, or raise `OutOfTime`."""
        if (left := self._end - time.monotonic()) <= 0:
            raise OutOfTime
        return left


@dataclass(frozen=True)
class Outcome:
    """What came of loading a model and running it on some inputs."""

    inputs: Inputs
    outputs: Mapping[str, Array] = field(default_factory=dict)
    random: Sequence[str] = ()
    failure: Failure | None = None
    load_ms: float = 0
    first_ms: float = 0
    call_ms: float = 0
    """The quickest call, if it was timed."""

    @property
    def steady(self) -> dict[str, Array]:
        """The outputs that depend on no random operator."""
        return {part: values for part, values in self.outputs.items() if output_of(part) not in self.random}


@dataclass(frozen=True)
class Side:
    """A build, with a model and the settings to run it with."""

    probed: Probed
    job: Job
    deadline: Deadline

    @property
    def agent(self) -> Agent:
        return self.probed.agent

    def with_settings(self, **settings: object) -> "Side":
        return replace(self, job=self.job.with_settings(**settings))

    def with_file(self, file: ModelFile) -> "Side":
        return replace(self, job=replace(self.job, file=file))

    @property
    def unoptimised(self) -> "Side":
        return self.with_settings(optimisation="none")

    @property
    def on_cpu(self) -> "Side":
        return self if self.job.settings.provider == "cpu" else self.with_settings(provider="cpu", options={})

    def run(self, inputs: Inputs, timed: bool = False, **more: Any) -> Outcome:
        return self.run_each([inputs], timed, **more)[0]

    def run_each(self, feeds: Sequence[Inputs], timed: bool = False, **more: Any) -> list[Outcome]:
        """Run each of the feeds in one session. After a failure, the rest count as having failed in the same way."""
        outcomes: list[Outcome] = []
        try:
            with self.session(feeds[0], **more) as session:
                for inputs in feeds:
                    self.deadline.left()
                    first_ms, outputs = session.run(inputs)
                    times = session.load_ms, first_ms, _quickest_call(session) if timed else 0
                    outcomes.append(Outcome(inputs, outputs, self.job.file.random_outputs, None, *times))
        except ChildFailed as error:
            outcomes += [Outcome(inputs, failure=error.failure) for inputs in feeds[len(outcomes) :]]
        return outcomes

    @contextmanager
    def session(self, inputs: Inputs, **more: Any) -> Iterator[Session]:
        """Open a session for one caller with tensors on the host. `inputs` are those that it times."""
        agent, model, left = self.agent, self.job.model, self.deadline.left()
        given = SampleSet({name: Stored(values) for name, values in inputs.items()}, {})
        # A recorded model's strings would come back hashed, and so be of no use as another piece's inputs.
        brief = replace(model, timeout=min(left, model.timeout), recorded=False)
        job = replace(self.job, model=brief, feeds=Feeds((1,), lambda: (given,)))
        agent.keeps_child = keeps_child = job.settings.provider == "cpu"  # An error there spoils no later call.
        frees_gpu = not keeps_child and any(gpu.exclusive for gpu in self.probed.environment.gpus)
        session = None
        try:
            yield (session := Session(agent, job.with_settings(mode="host", concurrency=1), patient=False, **more))
        except ChildFailed as error:
            session = session if keeps_child and error.failure.kind == "raised" else None
            if error.failure.kind == "hung" and left < model.timeout:
                raise OutOfTime from None
            raise
        except BaseException as error:
            if not isinstance(error, OutOfTime):  # After Ctrl-C, say, a reply is still on its way, so nothing is asked.
                session, frees_gpu = None, False
            raise
        finally:
            agent.keeps_child = False
            with suppress(ChildFailed):
                if session:
                    session.close()
            if frees_gpu:
                agent.end_child()


def _quickest_call(session: Session) -> float:
    session.prepare()
    return float(session.time(_TIMING_SECONDS, _MOST_CALLS)["steady"].min())


def time_ratio(side: Side, other: Side, inputs: Inputs) -> float | None:
    """Time two sides in turns, and return the first one's time over the other's. None if they can't run together."""
    ratios: list[float] = []
    with suppress(ChildFailed), ExitStack() as stack:
        sessions = [stack.enter_context(each.session(inputs)) for each in (side, other)]
        for session in sessions:
            session.run(inputs)
            session.prepare()
        end = time.monotonic() + _TURNS_SECONDS
        while len(ratios) < _FEWEST_TURNS or (len(ratios) < _TURNS and time.monotonic() < end):
            side.deadline.left()
            calls = (session.time(_TIMING_SECONDS / 4, _MOST_CALLS, pause=True) for session in sessions)
            first, second = (float(np.median(each["steady"])) for each in calls)
            ratios.append(first / second)
    return median(ratios) if len(ratios) >= _FEWEST_TURNS else None
