"""What every kind of target offers."""

from abc import ABC, abstractmethod

from ortwatch.records.environment import Image
from ortwatch.records.progress import Progress
from ortwatch.records.secrets import redact
from ortwatch.targets.agent import Agent


class Target(ABC):
    """Making one checks its spelling and starts nothing."""

    image: Image | None = None
    build_id: str | None = None
    """Known after `start`, where the target has an identity of its own; else the environment is fingerprinted."""

    def __init__(self, text: str) -> None:
        self.name = redact(text)
        self.track = self.name

    @abstractmethod
    def start(self, progress: Progress) -> Agent:
        """Prepare what is needed, and start an agent. The caller closes it."""
