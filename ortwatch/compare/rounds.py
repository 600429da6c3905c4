"""Time builds in turns: one round of fresh processes, pairs of them until a verdict, and profiles."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ortwatch.records.baseline import Estimate
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.measurement import Failure
from ortwatch.records.request import Progress
from ortwatch.records.run import OperatorChange
from ortwatch.records.suite import SpeedSettings
from ortwatch.runners.onnxruntime.session import Session
from ortwatch.runners.protocol import Job, loaded_together
from ortwatch.targets.transport.agent import Agent, ChildFailed
from ortwatch.verdicts.speed import (
    LOOKS,
    blame_operators,
    has_enough_turns,
    is_settled,
    judge_pairs,
    pair_ratios,
    seems_slower,
    threshold_for,
)

BLOCK_SECONDS = 0.002
CASE_SECONDS = 0.3
"""The longest that each side times a case in a round, at an effort of one."""
FEWEST_TURNS = 3
_MOST_CALLS = 2000
_COLD_CACHE_SECONDS = 0.002
"""A call shorter than this feels the caches that the other side emptied, so its blocks start with an untimed one."""
_DEVICE_WARM_UP_SECONDS = 0.1
_PROFILE_SECONDS = 0.15
_PROFILE_TURNS = 3, 30


@dataclass
class Round:
    log_ratios: dict[Job, NDArray[np.float64]] = field(default_factory=dict)
    """For each agent, the log of its time over the first agent's."""
    failures: dict[Job, tuple[Agent, Failure]] = field(default_factory=dict)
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
    ) -> None:
        """`ms` is roughly a call's time, `cpus` those that all may use, `apart` why a job takes turns by process.

        `own_jobs` has what an agent runs in place of a job, where it has its own model file.
        """
        self._own_jobs = own_jobs
        self._spent = 0.0
        self._agents, self._cpus, self.apart = agents, cpus, apart
        self._seconds = {job: call_ms / 1000 for job, call_ms in ms.items()}
        self._groups = loaded_together(ms)
        self._random = random.Random()
        self._has_children = False

    def run(self, wanted: Sequence[Job], effort: int) -> Round:
        threads = [job.case.threads or len(self._cpus) for job in wanted]
        pinned = tuple(self._random.sample(self._cpus, max(threads))) if max(threads) < len(self._cpus) else ()
        outcome, self._spent = Round(), 0.0
        for group in self._groups:
            while timed := [job for job in group if job in wanted and job not in outcome.log_ratios]:
                apart = any(job in self.apart for job in group)
                try:
                    outcome.log_ratios |= (self._by_process if apart else self._by_block)(group, timed, pinned, effort)
                except _Failed as failed:
                    self._end_children()
                    if not apart and _may_be_crowding(failed):
                        self.apart |= dict.fromkeys(group, failed.failure.message)
                    else:
                        outcome.failures[failed.job] = failed.agent, failed.failure
                        group.remove(failed.job)
        self._end_children()
        outcome.seconds = self._spent
        return outcome

    def _by_block(
        self, group: list[Job], timed: list[Job], pinned: tuple[int, ...], effort: int
    ) -> dict[Job, NDArray[np.float64]]:
        sides = {}
        for agent in self._shuffled():
            sides[agent] = self._side(agent, group, None if self._has_children else pinned)
        self._has_children = True
        ratios = {job: self._take_turns(sides, job, effort) for job in timed}
        for side in sides.values():
            side.close()
        return ratios

    def _take_turns(self, sides: dict[Agent, "_Side"], job: Job, effort: int) -> NDArray[np.float64]:
        """Take turns until they agree well enough, or the case has had its time."""
        call = self._seconds[job]
        calls, skip = max(1, round(BLOCK_SECONDS / call)), int(call < _COLD_CACHE_SECONDS)
        for agent in self._shuffled():
            sides[agent].warm_up(job)
        turns: list[NDArray[np.float64]] = []
        for _ in range(max(FEWEST_TURNS, round(effort * CASE_SECONDS / (call * (calls + skip))))):
            times = {agent: sides[agent].block(job, calls, skip) for agent in self._shuffled()}
            turns.append(np.log(self._in_order(times)))
            self._spent += sum(min(ms / 1000, 2 * call) for ms in times.values()) * (calls + skip)
            if has_enough_turns(turns, effort):
                break
        return pair_ratios(turns)

    def _by_process(
        self, group: list[Job], timed: list[Job], pinned: tuple[int, ...], effort: int
    ) -> dict[Job, NDArray[np.float64]]:
        self._end_children()
        times: dict[Job, dict[Agent, float]] = {job: {} for job in timed}
        for agent in self._shuffled():
            side = self._side(agent, group, pinned)
            for job in timed:
                side.warm_up(job)
                calls = max(FEWEST_TURNS, round(effort * CASE_SECONDS / self._seconds[job]))
                times[job][agent] = side.block(job, calls, 0)
                self._spent += min(times[job][agent] / 1000, 2 * self._seconds[job]) * min(calls, _MOST_CALLS)
            agent.end_child()
        return {job: pair_ratios([np.log(self._in_order(by_agent))]) for job, by_agent in times.items()}

    def _side(self, agent: Agent, group: list[Job], fresh_on: tuple[int, ...] | None) -> "_Side":
        own = self._own_jobs.get(agent, {})
        return _Side(agent, {job: own.get(job, job) for job in group}, fresh_on)

    def _shuffled(self) -> list[Agent]:
        return self._random.sample(self._agents, len(self._agents))

    def _in_order(self, times: dict[Agent, float]) -> list[float]:
        return [times[agent] for agent in self._agents]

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

    def __init__(self, agent: Agent, group: Mapping[Job, Job], fresh_on: tuple[int, ...] | None) -> None:
        self._agent = agent
        self._sessions: dict[Job, Session] = {}
        for job, own in group.items():
            with self._blaming(job):
                if fresh_on is not None and not self._sessions:
                    agent.fresh_child(fresh_on)
                self._sessions[job] = Session(agent, own)

    def warm_up(self, job: Job) -> None:
        """Make at least two calls: ONNX Runtime plans its memory in the first, and touches it in the second."""
        seconds = BLOCK_SECONDS if job.case.provider == "cpu" else _DEVICE_WARM_UP_SECONDS
        with self._blaming(job):
            self._sessions[job].prepare()
            self._sessions[job].time(seconds, _MOST_CALLS, 1, _spins(job))

    def block(self, job: Job, calls: int, skip: int) -> float:
        with self._blaming(job, warm=True):
            return float(np.median(self._sessions[job].time(5.0, min(calls, _MOST_CALLS), skip, _spins(job))))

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


def _spins(job: Job) -> bool:
    """Say whether a job's idle threads spin after a call, so that it must be frozen for the other build's turn."""
    return job.case.threads != 1 or job.case.provider not in ("cpu", *NVIDIA_PROVIDERS)


def slower_operators(
    theirs: tuple[Agent, Job], ours: tuple[Agent, Job], ms: float, ratio: float
) -> tuple[OperatorChange, ...] | None:
    """Profile a slower case in both builds, in turns. `ms` is the reference's time. None means no profile can tell."""
    if ours[1].case.provider in NVIDIA_PROVIDERS:
        return None  # A node's duration there is only the time to launch its kernel.
    sides = [(agent, replace(job, case=replace(job.case, mode="host"))) for agent, job in (theirs, ours)]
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
    return blame_operators(before, after, ms * (ratio - 1))


def time_pairs(
    rounds: Rounds, reference_ms: Mapping[Job, float], settings: SpeedSettings, cases: int, progress: Progress
) -> dict[Job, Estimate | tuple[Agent, Failure]]:
    """Return each job's estimate, or the failure that ended its timing and the agent that met it.

    `rounds` has the reference first, and `cases` counts all that the run compares. Only the time of the timed calls
    counts against the budget. Every case gets its first look, and one that seems slower gets all that it needs.
    """
    outcomes: dict[Job, Estimate | tuple[Agent, Failure]] = {}
    ratios: dict[Job, list[float]] = {job: [] for job in reference_ms}
    spent = 0.0
    for pair in range(1, LOOKS[-1] + 1):
        if not (undecided := [job for job in ratios if job not in outcomes]):
            break
        progress(f"Comparing {len(undecided)} undecided cases in pairs of processes", pair - 1, LOOKS[-1])
        # The cases that stay undecided are the noisy ones, and get the time of those that have left.
        timed = rounds.run(undecided, effort=1 + sum(pair > look for look in LOOKS[1:3]))
        outcomes |= timed.failures
        spent += timed.seconds
        is_spent = pair >= LOOKS[0] and spent + timed.seconds > settings.budget
        for job in timed.log_ratios.keys() - outcomes:
            ratios[job].append(float(timed.log_ratios[job][1]))
            threshold = threshold_for(settings, reference_ms[job])
            is_suspect = settings.gates(job.case.provider) and seems_slower(ratios[job], threshold)
            last = pair == LOOKS[-1] or (is_spent and not is_suspect)
            if last or pair in LOOKS:
                estimate = judge_pairs(ratios[job], cases, threshold)
                if last and estimate.speed == "inconclusive":
                    outcomes[job] = replace(estimate, reason=f"{pair} pairs of processes weren't enough to tell")
                elif last or is_settled(estimate, threshold):
                    outcomes[job] = estimate
    return outcomes
