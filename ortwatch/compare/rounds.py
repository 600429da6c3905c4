"""Time builds in turns, in one round of fresh processes, and profile them."""

import random
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import median

from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.environment import GpuState
from ortwatch.records.measurement import Calls, Failure, Node, PairRatio
from ortwatch.records.metric import Figures
from ortwatch.records.run import OperatorChange
from ortwatch.runners.onnxruntime.session import Session, blocking_launches
from ortwatch.runners.protocol import Job, loaded_together
from ortwatch.targets.transport.agent import Agent, ChildFailed
from ortwatch.verdicts.speed import blame_operators, has_enough_turns, pair_ratio, turn_of
from ortwatch.verdicts.throttling import counted_turns, slowest_throttled

BLOCK_SECONDS = 0.0007
CASE_SECONDS = 0.3
"""The longest that each side times a case in a round, at an effort of one."""
FEWEST_TURNS = 3
TURNS_FOR_A_TAIL = 20
"""For a case whose slow calls come only now and then, and so perhaps never among a process's first few."""
_MOST_CALLS = 2000
_COLD_CACHE_SECONDS = 0.0005
"""A call shorter than this feels the caches that the other side emptied, so its blocks start with an untimed one."""
_WARM_UP_SECONDS, _DEVICE_WARM_UP_SECONDS = 0.002, 0.1
_PROFILE_SECONDS = 0.06
_PROFILE_TURNS = 3, 12
_TURNS_BETWEEN_CHECKS = 8
_Turns = dict[Agent, list[tuple[float, float, float]]]


@dataclass
class Round:
    ratios: dict[Job, list[PairRatio]] = field(default_factory=dict)
    """Each agent's time over the first agent's."""
    figures: dict[Job, list[Figures]] = field(default_factory=dict)
    """Each agent's own times: to load, for its first call, and for its median one."""
    failures: dict[Job, tuple[Agent, Failure]] = field(default_factory=dict)
    throttled: dict[Job, GpuState | None] = field(default_factory=dict)
    """The GPU's slowest state, if it was throttled."""
    seconds: float = 0
    """The time of the timed calls, without loading. A call that was suspended counts as an ordinary one."""


class _Failed(Exception):
    def __init__(self, job: Job, agent: Agent, failure: Failure, warm: bool) -> None:
        self.job, self.agent, self.failure, self.warm = job, agent, failure, warm


class Rounds:
    """Runs rounds: a fresh child on each agent, taking turns in short blocks, in random order, on the same CPUs."""

    def __init__(
        self,
        agents: Sequence[Agent],
        ms: Mapping[Job, float],
        cpus: Sequence[int],
        apart: dict[Job, str],
        own_jobs: Mapping[Agent, Mapping[Job, Job]],
        uneven: Collection[Job] = (),
    ) -> None:
        """`ms` is roughly a call's time, `cpus` those that all may use, `apart` why a job takes turns by process.

        `own_jobs` has what an agent runs in place of a job, where it has its own model file. The `uneven`
        jobs have a mean call that is well above their median one.
        """
        self._own_jobs, self._uneven = own_jobs, uneven
        self._round = Round()
        self._announce: Callable[[Job], None] = lambda job: None
        self._agents, self._cpus, self.apart = agents, cpus, apart
        self._seconds = {job: call_ms / 1000 for job, call_ms in ms.items()}
        self._groups = loaded_together(ms)
        self._random = random.Random()
        self._has_children = False
        self._rebuilt: Collection[Job] = ()
        for agent in agents:
            agent.keep_level_with(agents)

    def run(
        self, wanted: Mapping[Job, float], announce: Callable[[Job], None] = lambda job: None, rebuild: bool = False
    ) -> Round:
        """`wanted` has an effort for each job to time. With `rebuild`, TensorRT builds their engines again."""
        as_run = [self._own_jobs.get(agent, {}).get(job, job) for agent in self._agents for job in wanted]
        threads = [job.settings.busy_threads or len(self._cpus) for job in as_run]
        pinned = tuple(self._random.sample(self._cpus, max(threads))) if max(threads) < len(self._cpus) else ()
        self._round, self._announce, self._rebuilt = Round(), announce, wanted if rebuild else ()
        for group in self._groups:
            while timed := {job: wanted[job] for job in group if job in wanted and job not in self._round.ratios}:
                apart = any(job in self.apart for job in group)
                try:
                    (self._by_process if apart else self._by_block)(group, timed, pinned)
                except _Failed as failed:
                    self._end_children()
                    if not apart and _may_be_crowding(failed):
                        self.apart |= dict.fromkeys(group, failed.failure.message)
                    else:
                        self._round.failures[failed.job] = failed.agent, failed.failure
                        group.remove(failed.job)
        self._end_children()
        return self._round

    def _by_block(self, group: list[Job], timed: Mapping[Job, float], pinned: tuple[int, ...]) -> None:
        sides = {}
        for agent in self._shuffled():
            sides[agent] = self._side(agent, group, None if self._has_children else pinned)
        self._has_children = True
        turns = {job: self._take_turns(sides, job, effort) for job, effort in timed.items()}
        for side in sides.values():
            side.close()
        self._record(sides, turns)

    def _take_turns(self, sides: dict[Agent, "_Side"], job: Job, effort: float) -> _Turns:
        """Take turns until they agree well enough, or the case has had its time."""
        self._announce(job)
        call = self._seconds[job]
        usual, skip = max(1, round(BLOCK_SECONDS / call)), int(call < _COLD_CACHE_SECONDS)
        for agent in self._shuffled():
            sides[agent].warm_up(job)
        turns: _Turns = {agent: [] for agent in self._agents}
        states: list[list[GpuState]] = []
        clock = _common_clock(sides.values(), job)
        for turn in range(1, max(self._fewest(job), round(effort * CASE_SECONDS / (call * (usual + skip)))) + 1):
            calls = usual + self._random.randint(0, skip)  # Or the untimed call could be the slow one every time.
            for agent in self._shuffled():
                turns[agent].append(self._spend(job, sides[agent].block(job, calls, skip), skip, clock))
            states.append([state for side in sides.values() for state in side.gpu_states(job)])
            if turn % _TURNS_BETWEEN_CHECKS == 0 and turn >= self._fewest(job):
                ratios = self._ratios(self._counted(job, turns, states))
                if all(has_enough_turns(pair, effort) for pair in ratios[1:]):
                    break
        self._round.throttled[job] = slowest_throttled(chain(*states))
        return self._counted(job, turns, states)

    def _counted(self, job: Job, turns: _Turns, states: list[list[GpuState]]) -> _Turns:
        places = counted_turns(states, self._fewest(job))
        return {agent: [own[at] for at in places] for agent, own in turns.items()}

    def _by_process(self, group: list[Job], timed: Mapping[Job, float], pinned: tuple[int, ...]) -> None:
        self._end_children()
        sides, blocks = {}, {}
        for agent in self._shuffled():
            sides[agent] = side = self._side(agent, group, pinned)
            for job, effort in timed.items():
                self._announce(job)
                side.warm_up(job)
                calls = max(self._fewest(job), round(effort * CASE_SECONDS / self._seconds[job]))
                blocks[job, agent] = side.block(job, calls, 0)
            agent.end_child()
        for job in timed:
            self._round.throttled[job] = slowest_throttled(chain(*(side.gpu_states(job) for side in sides.values())))
            clock = _common_clock(sides.values(), job)
            self._record(sides, {job: {agent: [self._spend(job, blocks[job, agent], 0, clock)] for agent in sides}})

    def _fewest(self, job: Job) -> int:
        return TURNS_FOR_A_TAIL if job in self._uneven else FEWEST_TURNS

    def _spend(self, job: Job, calls: Calls, skipped: int, clock: str) -> tuple[float, float, float]:
        turn = turn_of(calls, clock)
        self._round.seconds += min(turn[1] / 1000, 2 * self._seconds[job]) * (len(calls) + skipped)
        return turn

    def _ratios(self, turns: _Turns) -> list[PairRatio]:
        return [pair_ratio(turns[self._agents[0]], turns[agent]) for agent in self._agents]

    def _record(self, sides: dict[Agent, "_Side"], turns: dict[Job, _Turns]) -> None:
        for job in turns:
            self._round.ratios[job] = self._ratios(turns[job])
            self._round.figures[job] = [
                replace(sides[agent].starts[job], steady_ms=median(turn[0] for turn in turns[job][agent]))
                for agent in self._agents
            ]

    def _side(self, agent: Agent, group: list[Job], fresh_on: tuple[int, ...] | None) -> "_Side":
        own = self._own_jobs.get(agent, {})
        return _Side(agent, {job: own.get(job, job) for job in group}, fresh_on, self._rebuilt)

    def _shuffled(self) -> list[Agent]:
        return self._random.sample(self._agents, len(self._agents))

    def _end_children(self) -> None:
        self._has_children = False
        for agent in self._agents:
            agent.end_child()


def _may_be_crowding(failed: _Failed) -> bool:
    """Say whether the other build's use of the GPU or of memory could have caused a failure."""
    refused = failed.job.case.provider != "cpu" and failed.failure.kind in ("raised", "fell-back")
    return not failed.warm and (refused or failed.failure.killed)  # Once warm, it has its memory.


class _Side:
    """A group's sessions on one agent."""

    def __init__(
        self, agent: Agent, group: Mapping[Job, Job], fresh_on: tuple[int, ...] | None, rebuilt: Collection[Job]
    ) -> None:
        self._agent = agent
        self._sessions: dict[Job, Session] = {}
        self.starts: dict[Job, Figures] = {}
        for job, own in group.items():
            with self._blaming(job):
                if fresh_on is not None and not self._sessions:
                    agent.fresh_child(fresh_on)
                self._sessions[job] = Session(agent, own, engine="rebuilt" if job in rebuilt else "timed")

    def warm_up(self, job: Job) -> None:
        """Make at least two calls: ONNX Runtime plans its memory in the first, and touches it in the second."""
        seconds = _WARM_UP_SECONDS if job.case.provider == "cpu" else _DEVICE_WARM_UP_SECONDS
        with self._blaming(job):
            session = self._sessions[job]
            first_ms, _ = session.run(session.job.feeds.first(job.case.batch).inputs)
            self.starts[job] = Figures(load_ms=session.load_ms, first_ms=first_ms)
            session.prepare()
            session.time(seconds, _MOST_CALLS, 0, _spins(session.job))

    def block(self, job: Job, calls: int, skip: int) -> Calls:
        with self._blaming(job, warm=True):
            session = self._sessions[job]
            return session.time(5.0, min(calls, _MOST_CALLS), skip, _spins(session.job))

    def sees_waits(self, job: Job) -> bool:
        return self._sessions[job].sees_waits

    def gpu_states(self, job: Job) -> tuple[GpuState, ...]:
        return self._sessions[job].gpu_states

    def close(self) -> None:
        for job, session in self._sessions.items():
            with self._blaming(job):
                session.close()

    @contextmanager
    def _blaming(self, job: Job, warm: bool = False) -> Iterator[None]:
        try:
            yield
        except ChildFailed as error:
            raise _Failed(job, self._agent, error.failure, warm) from None


def _common_clock(sides: Iterable[_Side], job: Job) -> str:
    """Return the steady clock only if it works in every build, or a busy host would count against some alone."""
    return "steady" if all(side.sees_waits(job) for side in sides) else "wall"


def _spins(job: Job) -> bool:
    """Say whether a job's idle threads spin after a call, so that it must be frozen for the other build's turn."""
    return job.settings.busy_threads != 1 or job.case.provider not in ("cpu", *NVIDIA_PROVIDERS)


def slower_operators(
    theirs: tuple[Agent, Job], ours: tuple[Agent, Job], ms: float, ratio: float
) -> tuple[OperatorChange, ...] | None:
    """Profile a slower case in both builds, in turns. `ms` is the reference's time. None means no profile can tell."""
    if ours[1].case.provider == "tensorrt" or ours[1].case.mode == "cuda-graph":
        return None  # An engine or a graph runs many operators as one.
    with blocking_launches(*theirs), blocking_launches(*ours):
        profiles = _profiles((theirs, ours), ms)
    return profiles and blame_operators(*profiles, ms * (ratio - 1))


def _profiles(builds: Iterable[tuple[Agent, Job]], ms: float) -> tuple[list[Node], list[Node]] | None:
    sides = [(agent, job.with_settings(mode="host", concurrency=1)) for agent, job in builds]
    try:
        sessions = [Session(agent, job, profile=True) for agent, job in sides]
        for session in sessions:
            session.prepare()
        for turn in range(min(max(round(_PROFILE_SECONDS * 1000 / ms), _PROFILE_TURNS[0]), _PROFILE_TURNS[1])):
            for session in sessions[:: 1 if turn % 2 else -1]:
                session.time(_PROFILE_SECONDS / _PROFILE_TURNS[1], 3, pause=True)
        before, after = (session.end_profile()[0] for session in sessions)
        for session in sessions:
            session.close()
    except ChildFailed:
        for agent, _ in sides:
            agent.end_child()
        return None
    return before, after
