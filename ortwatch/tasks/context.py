"""What the steps of one run share, and what must be let go when it ends."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from datetime import UTC, datetime
from functools import cached_property
from uuid import uuid4

from ortwatch.db.database import Database
from ortwatch.records.progress import Progress
from ortwatch.records.request import Request
from ortwatch.records.suite import Preload
from ortwatch.targets.agent import Agent
from ortwatch.targets.target import Target

Quiet = Callable[[], AbstractContextManager[object]]
"""Holds still whatever else of ours is running."""


class Context(ExitStack):
    def __init__(self, request: Request, progress: Progress, quiet: Quiet) -> None:
        super().__init__()
        self.request, self.progress, self.quiet = request, progress, quiet
        self.uuid, self.started = str(uuid4()), datetime.now(UTC)

    @cached_property
    def database(self) -> Database:
        return Database(self.request.db)

    def start(self, target: Target, preload: Preload | None) -> Agent:
        self.progress(f"Starting {target.name}", 0, 0)
        agent = self.enter_context(closing(target.start(self.progress)))
        agent.preload = preload
        return agent
