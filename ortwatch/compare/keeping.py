"""Keep a track's baselines startable: copy their environments, and protect their images from pruning."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ortwatch.compare.kept_files import pack
from ortwatch.compare.kept_store import CAP, Contents, NoRoom, NotKept, Store, digest
from ortwatch.db.baselines import baseline_builds, read_baselines
from ortwatch.db.database import Database
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import Finding, MeasureError
from ortwatch.records.run import Run
from ortwatch.targets.container.engine import Engine
from ortwatch.targets.container.stored_image import keep_images, only_here, pin, unpin_others
from ortwatch.targets.kinds import engine_of, target_at
from ortwatch.targets.target import Target

DEFAULT_GB = 10
MOST_SPARES = 4


def keep_baselines(database: Database, run: Run, target: Target | None, release: bool) -> list[Finding]:
    """Keep what this host has of the baselines of a saved run's track. `target` is given if it has just measured it.

    With `release`, what no baseline needs is dropped. Only a tracked run does that, so that a decision can be undone
    until the next one.
    """
    scope, engine = digest(f"{database.name} {run.track}")[:8], engine_of(run.target)
    if not (run.build.place or (engine and run.build.image)):
        return []
    cap, findings = _cap()
    keeper = _Keeper(database, run, scope, cap)
    try:
        if cap or keeper.store.folder.exists():
            with keeper.store.locked():
                findings += keeper.pin_images(Engine(engine)) if engine else ()
                findings += keeper.copy_environment(target, release)
    except (OSError, MeasureError) as error:
        findings.append(_unprotected(error, "Check ORTWATCH_HOME and its disk. The next run tries again."))
    return findings + (_tag_images(database, engine, scope, run.track, release) if engine else [])


def contents_of(build: Build, environment: Environment) -> Contents:
    return Contents(build.id or "", environment.files, environment.variables)


class _Keeper:
    """Brings the store up to date with the baselines of a run's track."""

    def __init__(self, database: Database, run: Run, scope: str, cap: float) -> None:
        self.store = Store()
        self._database, self._run, self._scope, self._cap = database, run, scope, cap

    def pin_images(self, engine: Engine) -> Iterator[Finding]:
        builds = {build.id: build for build in baseline_builds(self._database, self._run.track)}.values()
        pinned = unpin_others(engine, self._scope, builds)
        sizes = {build: size for build, size in self.store.needs_of(self._scope).images.items() if build in pinned}
        self._record(images=sizes)
        for build in builds if self._cap else ():
            if build.id not in pinned and (image := only_here(engine, self._scope, build)):
                try:
                    self._before_spares(partial(self.store.require_room, image.size, self._cap), engine)
                    pin(engine, self._scope, image)
                except (NoRoom, MeasureError) as error:
                    yield _unprotected(error, f"Push its image to a registry, or raise {CAP}.")
                else:
                    self._record(images=(sizes := sizes | {image.build_id: image.size}))

    def copy_environment(self, target: Target | None, release: bool) -> Iterator[Finding]:
        """Copy the run's build. One that is no baseline is a spare, since it may be accepted after it has changed."""
        run, found = self._run, read_baselines(self._database, self._run.track, ()).values()
        baselines = list({each.run: contents_of(each.build, each.environment) for each in found}.values())
        ours = contents_of(run.build, run.environment)
        is_baseline = any(map(ours.agrees_with, baselines))
        copies = self.store.copies_of(ours)
        self._hold(baselines, ours, release)
        if not (self._cap and run.build.place and ours.files and any(result.status == "ok" for result in run.results)):
            return
        if any(ours.files.keys() <= copy.contents.files.keys() for copy in copies):
            return
        try:
            if not (target and (agent := target.last_agent) and agent.loaded_files):
                raise NotKept("This host no longer has a copy of it.")
            add = partial(self.store.add, *pack(ours, agent.loaded_files, agent.runtime.library), self._cap)
            self._before_spares(add) if is_baseline else add()
        except (OSError, MeasureError, NotKept) as error:
            if is_baseline and not copies and target_at(run.build.place):  # Another host keeps its own.
                room = f"Free some space, or raise {CAP}. " if isinstance(error, NoRoom) else ""
                yield _unprotected(error, f"{room}Run that build again, which keeps it.")
        self._hold(baselines, ours, release)

    def _before_spares(self, step: Callable[[], None], engine: Engine | None = None) -> None:
        """Take a step that needs room for a baseline, and give up every track's spares if there is too little."""
        try:
            step()
        except NoRoom:
            self.store.give_up_spares(partial(unpin_others, engine, builds=()) if engine else None)
            step()

    def _hold(self, baselines: Sequence[Contents], ours: Contents, release: bool) -> None:
        """Record which copies the track needs, and delete those that no track does."""
        store, before = self.store, self.store.needs_of(self._scope)
        needed = sorted({name for baseline in baselines for name in store.listed(baseline)})
        others = dict.fromkeys([*store.listed(ours), *([] if release else [*before.baselines, *before.spares])])
        self._record(baselines=needed, spares=[name for name in others if name not in needed][:MOST_SPARES])
        store.sweep()

    def _record(self, **fields: object) -> None:
        file = self._database.name if os.path.isabs(self._database.name) else None
        needs = replace(self.store.needs_of(self._scope), history_file=file, **fields)  # type: ignore[arg-type]
        self.store.set_needs(self._scope, needs)


def _cap() -> tuple[float, list[Finding]]:
    """Return the cap in bytes, and a warning if its setting can't be read."""
    text = os.environ.get(CAP) or str(DEFAULT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 2**30, []
    message = f"{CAP} is {text!r}, which is not a number of gigabytes, so the cap is {DEFAULT_GB} GB."
    return DEFAULT_GB * 2**30, [Finding("baseline-unprotected", "warning", message, "Set it to a number such as 20.")]


def _unprotected(error: Exception, fix: str) -> Finding:
    cause = error.finding.message if isinstance(error, MeasureError) else str(error).rstrip(".") + "."
    message = (
        f"The baseline's build wasn't kept, so once it is changed or removed, none can be timed beside it. {cause}"
    )
    return Finding("baseline-unprotected", "warning", message, fix)


def _tag_images(database: Database, engine: str, scope: str, track: str, untag: bool) -> list[Finding]:
    """Tag the images of a track's baselines, so that a prune without -a leaves them. Removing a tag may delete one."""
    try:
        untagged = keep_images(engine, scope, baseline_builds(database, track), untag)
    except MeasureError as error:
        message = f"The baseline's image wasn't tagged, so a prune may remove it. {error.finding.message}"
        return [Finding("baseline-untagged", "warning", message, "The next run on the engine's host tags it.")]
    if untag or not any(build.image and not build.image.digest for build in untagged):
        return []  # A run says for itself when it misses its baseline's image.
    message = (
        "A baseline's image isn't on this host and has no digest to pull, so no build can be timed beside it here."
    )
    return [Finding("baseline-untagged", "warning", message, "Accept a run whose image still exists.")]
