"""What a person decided about a run."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ortwatch.records.case import Case

Action = Literal["accept", "retire", "exclude", "include"]
EXCLUSIONS: tuple[Action, ...] = ("exclude", "include")
"""The actions that are about a whole run. The others are about a case's baseline."""


@dataclass(frozen=True)
class Decision:
    action: Action
    time: datetime
    author: str
    reason: str | None


@dataclass(frozen=True)
class CaseDecision:
    """An `accept` or a `retire` of one case, with what is known of the run that it names."""

    case: Case
    action: Action
    time: datetime
    run: int
    run_finished: datetime
    build_id: str | None
    model_hash: str | None
    passed: bool | None
    """None when the run has no result for the case."""
