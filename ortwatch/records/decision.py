"""What a person decided about a run."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Action = Literal["accept", "retire", "exclude", "include"]
EXCLUSIONS: tuple[Action, ...] = ("exclude", "include")
"""The actions that are about a whole run. The others are about a case's baseline."""


@dataclass(frozen=True)
class Decision:
    action: Action
    time: datetime
    author: str
    reason: str | None
