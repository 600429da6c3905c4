"""Define the interface that every kind of target implements."""

import shlex
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

from ortwatch.records.environment import Build, Image
from ortwatch.records.finding import InputError
from ortwatch.records.request import Progress
from ortwatch.secrets.forms import redact
from ortwatch.targets.transport.agent import Agent


class Target(ABC):
    """A place in which to measure. Creating one checks its spelling and starts nothing."""

    image: Image | None = None
    build_id: str | None = None
    """The build's id, set by `start`. If the kind of target has none, the environment is fingerprinted instead."""
    restart_as: str | None = None
    """For an environment on this machine, a target that starts it again from any folder and any installation."""
    last_agent: Agent | None = None
    """For an environment on this machine, the agent that `start` returned, which knows where the build's files are."""
    node: str | None = None
    """The node of a cluster on which `start` has put it."""
    asks_for_gpu = False
    """Whether this kind must ask for a GPU when it starts, and so reads `needs_gpu`."""
    needs_gpu = False
    """Whether it will be asked for a provider of NVIDIA's."""

    def __init__(self, text: str) -> None:
        self.name = redact(text)
        self.track = self.name

    def prepare(self, progress: Progress) -> None:  # noqa: B027 (Most kinds need nothing.)
        """Install or pull now what `start` would otherwise wait for. Several targets may do this at once."""

    def queued(self, progress: Progress) -> AbstractContextManager[object]:
        """Wait for its turn on a machine that the host's lock doesn't cover, and keep that turn."""
        return nullcontext()

    @abstractmethod
    def start(self, progress: Progress) -> Agent:
        """Prepare what is needed, and start an agent. The caller closes it."""

    def earlier(self, build: Build) -> "Target | None":
        """Return a target for an earlier build's image, or None if that image is no longer available."""
        return None


def split_words(text: str) -> list[str]:
    """Split the text of a target as a shell would."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise InputError("bad-target", f"Can't read {redact(text)!r}: {error}.", "Balance its quotes.") from None
