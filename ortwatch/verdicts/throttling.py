"""Decide what a throttled GPU means for a case's timings, without excusing a build that causes it."""

from collections.abc import Iterable, Sequence

from ortwatch.records.environment import GpuState
from ortwatch.records.finding import Finding

_LOWER_CLOCK = 0.95


def slowest_throttled(states: Iterable[GpuState | None]) -> GpuState | None:
    """Return the throttled state with the lowest clock, if any is throttled."""
    throttled = [state for state in states if state and state.throttled_by]
    return min(throttled, key=lambda state: state.mhz or 0, default=None)


def counted_turns(turns: Sequence[Sequence[GpuState]], fewest: int) -> list[int]:
    """Return the places of the turns that count, given the GPU's states around all the blocks of each turn.

    A turn is left out only if the GPU was throttled throughout, since one build may throttle it in its own blocks.
    Where that would leave few turns, throttled is how this GPU runs, and all of them count.
    """
    free = [at for at, states in enumerate(turns) if not (states and all(state.throttled_by for state in states))]
    return free if len(free) >= max(fewest, len(turns) / 2) else list(range(len(turns)))


def throttles_more(ours: GpuState | None, theirs: GpuState | None) -> bool:
    """Say whether this build, timed alone, was throttled further than its reference. None stands for not at all.

    A GPU's clock follows the load of many short turns, so in those the reference would be slowed just as much.
    """
    return ours is not None and (theirs is None or (ours.mhz or 0) < _LOWER_CLOCK * (theirs.mhz or 0))


def throttled_finding(state: GpuState) -> Finding:
    clock = state.mhz and f"{state.mhz:,}{f' of {state.max_mhz:,}' if state.max_mhz else ''} MHz"
    facts = [*state.throttled_by, clock, state.watts and f"{state.watts:.0f} W", state.celsius and f"{state.celsius} C"]
    message = "The GPU was throttled during the timing, so the times that are shown may be too slow."
    fix = "Check its cooling and its power limit, or lock a clock that it can hold: nvidia-smi --lock-gpu-clocks=MHZ"
    return Finding("gpu-throttled", "warning", message, fix, evidence=", ".join(fact for fact in facts if fact))
