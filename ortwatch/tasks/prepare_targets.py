"""Builds, pulls and installs the targets side by side, so that none of it falls into any timing."""

from collections.abc import Sequence
from multiprocessing.pool import ThreadPool

from ortwatch.records.finding import OrtwatchError
from ortwatch.records.progress import Progress, silent
from ortwatch.targets.dockerfile import build
from ortwatch.targets.preparing import end_programs
from ortwatch.tasks.member import Member

AT_ONCE = 4


def prepare_targets(members: Sequence[Member], progress: Progress) -> None:
    """One that can't be prepared gets that as its outcome."""
    progress("Preparing the targets", 0, len(members))
    # Unlike an executor's, this pool's threads don't hold up an interrupted process until a long build ends.
    try:
        with ThreadPool(AT_ONCE) as pool:
            for done, _ in enumerate(pool.imap_unordered(_prepare, members), 1):
                progress("Preparing the targets", done, len(members))
    finally:
        end_programs()  # Or they would go on into the next run's timing.


def _prepare(member: Member) -> None:
    try:
        if member.entry.recipe:
            build(member.entry.recipe, member.entry.axes)
        member.plan.target.prepare(silent)
    except OrtwatchError as error:
        member.outcome = error
