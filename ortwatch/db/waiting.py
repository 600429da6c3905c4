"""Finished runs that wait on this host's disk for a history that couldn't take them."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from ortwatch.data.text_files import remove_abandoned_parts, replacing
from ortwatch.db.database import Database, HistoryDown
from ortwatch.db.location import name_of, url_of
from ortwatch.db.writes import save_run
from ortwatch.records.finding import Finding, MeasureError
from ortwatch.records.hiding import hidden_for_history
from ortwatch.records.home import home
from ortwatch.records.run import Run
from ortwatch.records.serial import dump, load_run


def waiting_folder(location: str | None) -> Path:
    """Each history has its own, so a run reaches only the one that it was meant for."""
    return home() / "waiting" / hashlib.sha256(os.fsencode(name_of(url_of(location)))).hexdigest()[:16]


def keep_run(folder: Path, run: Run) -> Path:
    """The file is whole or absent, whenever the power fails."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / f"{run.finished:%Y%m%dT%H%M%S.%f}-{run.uuid}.json"
    with replacing(path, "utf-8") as file:
        file.write(dump(hidden_for_history(run)))
    return path


def save_waiting(folder: Path, database: Database) -> Iterator[Finding]:
    """Oldest first. A run whose file outlives its saving isn't doubled, since the history knows its UUID."""
    remove_abandoned_parts(folder)
    for path in sorted(folder.glob("*.json")):
        try:
            run = save_run(database, load_run(path.read_text(encoding="utf-8")))
            path.unlink()
        except HistoryDown:
            raise
        except FileNotFoundError:
            continue  # Another process has saved it.
        except (MeasureError, OSError, ValueError) as error:
            cause = "It is damaged, or from another release." if isinstance(error, ValueError) else str(error)
            message = f"The earlier run in {path} is still waiting. {cause}"
            yield Finding("run-waiting", "warning", message, "Each run tries again. Delete the file to give it up.")
        else:
            message = f"The run of {run.started:%Y-%m-%d %H:%M} UTC had waited on disk, and is now run {run.number}."
            yield Finding("run-saved-late", "info", message)
