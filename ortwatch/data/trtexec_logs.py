"""trtexec's logs: a folder for each run, under the home."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from ortwatch.records.hiding import hidden_output
from ortwatch.records.home import home

RUNS_KEPT = 200


def log_folder(run_uuid: str) -> Path:
    return home() / "trtexec-logs" / _file_name(run_uuid)


def logs_of(run_uuid: str) -> list[Path]:
    """In the order that they were made."""
    return sorted(log_folder(run_uuid).glob("*.log"))


def keep_log(run_uuid: str, name: str, text: str) -> None:
    """Raises OSError."""
    folder = log_folder(run_uuid)
    folder.mkdir(parents=True, exist_ok=True)
    if not (earlier := logs_of(run_uuid)):
        with suppress(OSError):
            for old in sorted(folder.parent.iterdir(), key=lambda each: each.stat().st_mtime)[:-RUNS_KEPT]:
                shutil.rmtree(old)
    (folder / f"{len(earlier) + 1:04}-{_file_name(name)}.log").write_text(hidden_output(text), encoding="utf-8")


def _file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "-", text, flags=re.ASCII)[-150:]
