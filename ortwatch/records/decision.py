"""What a person decided about a run."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Action = Literal["accept", "retire", "exclude", "include"]


@dataclass(frozen=True)
class Decision:
    action: Action
    time: datetime
    author: str
    reason: str | None
