"""Keep a track's baselines startable: copy their environments, and protect their images from pruning."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ortwatch.compare.kept_files import Listing, pack
from ortwatch.compare.kept_store import CAP, Contents, Needs, NoRoom, NotKept, Store, digest
from ortwatch.db.baselines import baseline_builds, read_baselines
from ortwatch.db.database import Database
from ortwatch.records.environment import Build, Environment
from ortwatch.records.finding import Finding, MeasureError
from ortwatch.records.run import Run
from ortwatch.targets.container.engine import Engine
from ortwatch.targets.container.stored_image import keep_images, only_here, pin, unpin_others
from ortwatch.targets.kinds import engine_of
from ortwatch.targets.target import Target

DEFAULT_GB = 10
SPARE_BUILDS = 2
_ROOM_FIX = f"Free some space, or raise {CAP}. The next run of that build keeps it."


def keep_baselines(database: Database, run: Run, target: Target | None, release: bool) -> list[Finding]:
    """Keep what this host has of the baselines of a saved run's track. `target` is given if it has just measured it.

    With `release`, what no baseline needs is dropped. Only a tracked run does that, so that a decision can be undone
    until the next one.
    """
    (cap, findings), store = _cap(), Store()
    scope, engine = digest(f"{database.name} {run.track}")[:8], engine_of(run.target)
    is_on = bool(cap or store.folder.exists())
    if not ((is_on and run.build.place) or (engine and run.build.image)):
        return []
    try:
        baselines = {each.run: each for each in read_baselines(database, run.track, ()).values()}.values()
        builds = [each.build for each in baselines]
        if is_on:
            with store.locked():
                keeper = _Keeper(store, scope, cap, database.name if os.path.isabs(database.name) else None)
                if engine:
                    findings += keeper.pin_images(Engine(engine), builds, release)
                sides = [contents_of(each.build, each.environment) for each in baselines if each.build.place]
                findings += keeper.copy_environments(sides, run, target, release)
    except (OSError, MeasureError) as error:
        findings.append(_unprotected(error, "Check ORTWATCH_HOME and its disk. The next run tries again."))
    return findings + (_tag_images(database, engine, scope, run.track, release) if engine else [])


def contents_of(build: Build, environment: Environment) -> Contents:
    return Contents(build.id or "", environment.files, environment.variables)


class _Keeper:
    """Brings the store up to date with one track's baselines."""

    def __init__(self, store: Store, scope: str, cap: float, history_file: str | None) -> None:
        self._store, self._scope, self._cap, self._history_file = store, scope, cap, history_file

    def copy_environments(
        self, baselines: Sequence[Contents], run: Run, target: Target | None, release: bool
    ) -> Iterator[Finding]:
        store, ours = self._store, contents_of(run.build, run.environment)
        ran = bool(run.build.place and ours.files) and any(result.status == "ok" for result in run.results)
        if ran and self._cap and target and (agent := target.last_agent) and agent.loaded_files:
            store.write(f"listings/{ours.name}", Listing(ours, agent.loaded_files, agent.runtime.library))
        is_baseline = any(map(ours.agrees_with, baselines))
        spare = [ours.name] if ran and release and not is_baseline else []
        self._hold(baselines, spare, release)
        if not (ran and self._cap and (is_baseline or spare)):
            return
        if any(ours.files.keys() <= copy.contents.files.keys() for copy in store.copies_of(ours)):
            return
        try:
            self._copy(ours, is_baseline)
        except (OSError, MeasureError, NotKept) as error:
            if is_baseline and not store.copies_of(ours):
                is_room = isinstance(error, NoRoom) or not isinstance(error, NotKept)
                yield _unprotected(error, _ROOM_FIX if is_room else "Run that build on this host, which keeps it.")
        finally:
            self._hold(baselines, spare, release)

    def pin_images(self, engine: Engine, builds: Sequence[Build], release: bool) -> Iterator[Finding]:
        pinned = unpin_others(engine, self._scope, builds if release else None)
        self._update(images={build: size for build, size in self._needs.images.items() if build in pinned})
        for build in builds if self._cap else ():
            if build.id not in pinned and (image := only_here(engine, self._scope, build)):
                try:
                    self._make_room(image.size)
                    pin(engine, self._scope, image)
                except (NoRoom, MeasureError) as error:
                    yield _unprotected(error, f"Push its image to a registry, or raise {CAP}.")
                else:
                    pinned.add(image.build_id)
                    self._update(images=self._needs.images | {image.build_id: image.size})

    def _copy(self, contents: Contents, is_baseline: bool) -> None:
        if not (listing := self._store.read(Listing, f"listings/{contents.name}")):
            raise NotKept("This host has no record of its files.")
        try:
            copy, sources = pack(listing)
        except (OSError, UnicodeError) as error:
            raise NotKept(f"Its files can't be read: {error}.") from None
        try:
            self._store.add(copy, sources, self._cap)
        except NoRoom:
            if not is_baseline:
                raise
            self._store.give_up_spares()
            self._store.add(copy, sources, self._cap)

    def _make_room(self, size: int) -> None:
        try:
            self._store.require_room(size, self._cap)
        except NoRoom:
            self._store.give_up_spares()
            self._store.require_room(size, self._cap)

    def _hold(self, baselines: Sequence[Contents], spare: list[str], release: bool) -> None:
        """Record which copies the track needs, and delete those that no track does."""
        needs = self._needs
        held = [copy.contents.name for baseline in baselines for copy in self._store.copies_of(baseline)]
        held = sorted({*held, *([] if release else needs.baselines)})
        others = [name for name in dict.fromkeys([*spare, *needs.spare]) if name not in held and self._cap]
        self._update(baselines=held, spare=others[:SPARE_BUILDS])
        self._store.sweep()

    @property
    def _needs(self) -> Needs:
        return self._store.read(Needs, f"needs/{self._scope}") or Needs()

    def _update(self, **fields: object) -> None:
        needs = replace(self._needs, history_file=self._history_file, **fields)  # type: ignore[arg-type]
        self._store.write(f"needs/{self._scope}", needs)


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
