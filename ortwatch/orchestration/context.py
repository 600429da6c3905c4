"""What the steps of one run share, and what must be let go when it ends."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from ortwatch.data.suites import name_of
from ortwatch.db.database import Database
from ortwatch.db.writes import waiting_folder
from ortwatch.records.finding import Finding
from ortwatch.records.request import Progress, Request
from ortwatch.records.run import Purpose
from ortwatch.records.suite import JOINED_BY, Preload
from ortwatch.secrets.forms import redact
from ortwatch.secrets.known import learn_arguments, learn_names
from ortwatch.targets.target import Target
from ortwatch.targets.transport.agent import Agent

Quiet = Callable[[], AbstractContextManager[object]]
"""Holds still whatever else of ours is running."""


class Context(ExitStack):
    def __init__(self, request: Request, progress: Progress, quiet: Quiet, purpose: Purpose | None = None) -> None:
        super().__init__()
        learn_arguments(request.trtexec_args)
        learn_names(map(redact, request.suites))
        self.request = replace(request, track=request.track and redact(request.track))
        self.progress, self.quiet = progress, quiet
        self.purpose = purpose or ("candidate" if request.candidate or request.against else "tracked")
        self.uuid, self.started = str(uuid4()), datetime.now(UTC)
        # As they were typed, until the plan knows better. A run that fails early still belongs to its track.
        self.suite = JOINED_BY.join(name_of(Path(each)) for each in request.suites)
        self.track = redact(request.track or request.target)
        self.notes: list[Finding] = []
        """What became of the runs that waited on disk. It is shown with this run, and not saved."""

    @cached_property
    def database(self) -> Database:
        return Database(self.request.db)

    @cached_property
    def waiting(self) -> Path:
        return waiting_folder(self.request.db)

    def start(self, target: Target, preload: Preload | None) -> Agent:
        self.progress(f"Starting {target.name}", 0, 0)
        agent = self.enter_context(closing(target.start(self.progress)))
        agent.preload = preload
        return agent
