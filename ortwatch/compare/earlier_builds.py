"""Keeps baseline builds within reach, and finds them again.

The history may be shared, so nothing in it is ever executed. An image is found by its id or digest. An environment is
found in a note that this host wrote for itself, of which the history holds only the name.
"""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from ortwatch.data.text_files import replacing
from ortwatch.db.baselines import baseline_builds
from ortwatch.db.database import Database
from ortwatch.records.environment import Build
from ortwatch.records.finding import Finding, MeasureError, OrtwatchError
from ortwatch.records.home import home
from ortwatch.records.request import TargetOptions
from ortwatch.targets.container.stored_image import keep_images
from ortwatch.targets.kinds import engine_of, parse_target
from ortwatch.targets.target import Target


def place_of(target: Target) -> str | None:
    return _digest(target.restart_as) if target.restart_as else None


def note_place(target: Target) -> str | None:
    """For an environment on this machine, write down how to start it, and return the note's name."""
    if not (place := place_of(target)):
        return None
    with suppress(OSError, MeasureError):  # With a read-only home, its baselines are judged from history.
        _note(place).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(_note(place), "utf-8") as note:
            note.write(target.restart_as or "")
    return place


def find_earlier(target: Target, build: Build) -> Target | None:
    """A target for an earlier build of the track. The caller must check what it turns out to be."""
    if build.image:
        return target.earlier(build)
    with suppress(OSError, ValueError, OrtwatchError):
        if build.place and re.fullmatch(r"[0-9a-f]{16}", build.place):
            return parse_target(_note(build.place).read_text(encoding="utf-8"), TargetOptions())
    return None


def tag_baselines(database: Database, track: str, target: str, untag: bool) -> tuple[Finding, ...]:
    """Tag the images of a track's baselines, so that a prune leaves them.

    Removing a tag may delete its image. So only a run does `untag`, and a decision can be undone until then.
    """
    if (engine := engine_of(target)) is None:
        return ()
    try:
        untagged = keep_images(engine, _digest(f"{database.name} {track}")[:8], baseline_builds(database, track), untag)
    except MeasureError as error:
        message = f"The baseline's image wasn't tagged, so a prune may remove it. {error.finding.message}"
        return (Finding("baseline-untagged", "warning", message, "The next run on the engine's host tags it."),)
    if untag or not any(build.image and not build.image.digest for build in untagged):
        return ()  # A run says for itself when it misses its baseline's image.
    message = (
        "A baseline's image isn't on this host and has no digest to pull, so no build can be timed beside it here."
    )
    return (Finding("baseline-untagged", "warning", message, "Accept a run whose image still exists."),)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _note(place: str) -> Path:
    return home() / "places" / place
