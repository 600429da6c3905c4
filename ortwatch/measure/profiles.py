"""Profiles a slower case in both builds, in turns."""

from dataclasses import replace

from ortwatch.measure.job import Job
from ortwatch.measure.session import Session
from ortwatch.records.case import NVIDIA_PROVIDERS
from ortwatch.records.run import OperatorChange
from ortwatch.targets.agent import Agent, ChildFailed
from ortwatch.verdicts.operators import blame_operators

_SECONDS = 0.15
_TURNS = 3, 30


def slower_operators(
    theirs: tuple[Agent, Job], ours: tuple[Agent, Job], ms: float, ratio: float
) -> tuple[OperatorChange, ...] | None:
    """`ms` is the other build's time. None when no profile can tell."""
    if ours[1].case.provider in NVIDIA_PROVIDERS:
        return None  # A node's duration there is only the time to launch its kernel.
    sides = [(agent, replace(job, case=replace(job.case, mode="host"))) for agent, job in (theirs, ours)]
    try:
        sessions = [Session(agent, job, profile=True) for agent, job in sides]
        for session in sessions:
            session.prepare()
        for turn in range(min(max(round(_SECONDS * 1000 / ms), _TURNS[0]), _TURNS[1])):
            for session in sessions[:: 1 if turn % 2 else -1]:
                session.time(_SECONDS / _TURNS[1], 3, pause=True)
        before, after = (session.end_profile()[0] for session in sessions)
        for session in sessions:
            session.close()
    except ChildFailed:
        for agent, _ in sides:
            agent.end_child()
        return None
    return blame_operators(before, after, ms * (ratio - 1))
