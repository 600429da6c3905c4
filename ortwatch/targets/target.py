"""What every kind of target offers."""

import shlex
from abc import ABC, abstractmethod

from ortwatch.records.environment import Build, Image
from ortwatch.records.finding import InputError
from ortwatch.records.request import Progress
from ortwatch.secrets.forms import redact
from ortwatch.targets.transport.agent import Agent


class Target(ABC):
    """Making one checks its spelling and starts nothing."""

    image: Image | None = None
    build_id: str | None = None
    """Known after `start`, where the target has an identity of its own; else the environment is fingerprinted."""
    restart_as: str | None = None
    """For an environment on this machine, a target that starts it again from any folder and any installation."""

    def __init__(self, text: str) -> None:
        self.name = redact(text)
        self.track = self.name

    def prepare(self, progress: Progress) -> None:  # noqa: B027 (Most kinds need nothing.)
        """Do now the installing or pulling that `start` would do. Several targets may do it at once."""

    @abstractmethod
    def start(self, progress: Progress) -> Agent:
        """Prepare what is needed, and start an agent. The caller closes it."""

    def earlier(self, build: Build) -> "Target | None":
        """The same kind of target for an earlier build's image, if that can still be had."""
        return None


# Splits the text of a target as a shell would.


def split_words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError("bad-target", f"Can't read {redact(text)!r}: {error}.", "Balance its quotes.") from None
