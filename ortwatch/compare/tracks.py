"""Find the track that a run continues, and the model files that have left it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import func, select

from ortwatch.db.baselines import baseline_runs, excluded_runs
from ortwatch.db.database import Database
from ortwatch.db.schema import runs
from ortwatch.records.baseline import Baseline
from ortwatch.records.finding import InputError
from ortwatch.records.request import TargetOptions
from ortwatch.records.suite import JOINED_BY, Model
from ortwatch.secrets.forms import redact
from ortwatch.targets.kinds import parse_target, place_of
from ortwatch.targets.target import Target, split_words


def continued_track(database: Database, track: str, is_alias: Callable[[str, str | None], bool]) -> str:
    """Return the track that has the baselines: this one, or else the oldest that is another spelling of it.

    `is_alias` takes a track's name and the place of one of its environments.
    """
    known = select(runs.c.track, runs.c.place).group_by(runs.c.track, runs.c.place).order_by(func.min(runs.c.number))
    with database.reading() as connection:
        aliases = [name for name, place in connection.execute(known) if name != track and is_alias(name, place)]
        candidates = dict.fromkeys([track, *aliases]) if aliases else {}
        return next((name for name in candidates if any(baseline_runs(connection, name))), track)


def earlier_suites(database: Database, track: str) -> list[tuple[str, dict[str, Any]]]:
    """Return each suite name that the track has run, with the settings of its last pass."""
    counted = runs.c.track == track, runs.c.purpose == "tracked", runs.c.number.not_in(excluded_runs())
    latest = select(func.max(runs.c.number)).where(*counted, runs.c.verdict == "pass").group_by(runs.c.suite)
    with database.reading() as connection:
        return list(connection.execute(select(runs.c.suite, runs.c.settings).where(runs.c.number.in_(latest))).tuples())


_BY_PATH = ("python:", "venv:", "lib:")


def choose_track(database: Database, track: str, target: Target) -> str:
    """Return the track with this one's baselines. Two spellings of one path are one track."""
    location = _location(track) if track == target.track else None

    def is_alias(name: str, place: str | None) -> bool:
        # A relative path may have been typed in another folder, and then only the place tells.
        same_place = name.startswith(_BY_PATH) and track.startswith(_BY_PATH) and place == place_of(target)
        return redact(name) == track or (location is not None and (same_place or _location(name) == location))

    return continued_track(database, track, is_alias)


def _location(track: str) -> object:
    """Return what a track that is named after paths leads to, from the current folder."""
    with suppress(InputError):
        if track.startswith("pip:"):
            return [os.path.realpath(word) if os.path.exists(word) else word for word in split_words(track[4:])]
        if track.startswith(_BY_PATH):
            path = (parse_target(track, TargetOptions()).restart_as or "").partition(":")[2]
            # A virtual environment's Python is a link to another, so its folder tells it apart.
            return os.path.realpath(os.path.dirname(path)), os.path.realpath(path)
    return None


def model_paths(models: Sequence[Model]) -> dict[str, list[str]]:
    """Return, for the history, the files that put each local model in a run: its own, and its suite's."""
    local = (model for model in models if not model.in_target)
    return {model.name: [*dict.fromkeys(map(os.path.abspath, (model.path, model.origin)))] for model in local}


def missing_files(
    database: Database, track: str, models: Sequence[Model], baselines: Mapping[str, Baseline]
) -> Iterator[str]:
    """Yield the models that have a baseline, were run along with these, and whose files no longer exist.

    A shell pattern such as models/*.onnx leaves no other trace of them.
    """
    here = model_paths(models)
    absent = {baseline.result.case.model for baseline in baselines.values()} - {model.name for model in models}
    for suite, settings in earlier_suites(database, track) if absent else ():
        then: dict[str, list[str]] = settings.get("paths") or _as_siblings(suite.split(JOINED_BY), here)
        if (companion := next((name for name in then if name in here), None)) is None:
            continue
        old, new = (os.path.dirname(paths[companion][0]) for paths in (then, here))
        for name in absent.intersection(then):
            if not all(_still_exists(path, old, new) for path in then[name]):
                yield name


def _still_exists(path: str, old_folder: str, new_folder: str) -> bool:
    """A file near the folder moves with it, as in a new checkout. One that is far from it may have stayed."""
    relative = os.path.relpath(path, old_folder)
    return os.path.exists(f"{new_folder}/{relative}") or (relative.startswith("../../") and os.path.exists(path))


def _as_siblings(names: Sequence[str], here: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Guess the paths of a run of release 0.1, which stored none, from a model that is still here."""
    known = next((name for name in names if len(here.get(name, ())) == 1), None)
    if known is None:
        return {}
    before, _, after = here[known][0].rpartition(f"/{known}")
    return {name: [f"{before}/{name}{after}"] for name in names}
