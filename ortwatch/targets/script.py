"""Runs a shell script in a container to its end, with a limit on its time and on what is kept of its output."""

import csv
import io
import os
import secrets
import select
import subprocess
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from ortwatch.records.finding import MeasureError
from ortwatch.records.hiding import hidden_output
from ortwatch.targets.container import Watcher, new_name
from ortwatch.targets.launch import Launch

START_SECONDS = 300
HEAD_BYTES, TAIL_BYTES = 1 << 20, 8 << 20
_FIX = (
    "The image needs `sh`, and the engine must be on this machine, to mount the model. Check each --engine-arg; "
    "--engine-arg=--entrypoint= leaves out the image's entry point."
)


@dataclass(frozen=True)
class Output:
    text: str
    """Both streams, without what the engine and the entry point said first."""
    status: int | None
    """None if its time ran out."""
    afterword: str = ""


def read_only(source: str, target: str) -> str:
    """Both engines read `--mount` as CSV, so it can hold the commas and colons that `--volume` can't."""
    row = io.StringIO()
    fields = ["type=bind", f"source={os.path.realpath(source)}", f"target={target}", "readonly"]
    csv.writer(row, lineterminator="").writerow(fields)
    return f"--mount={row.getvalue()}"


def run_script(
    launch: Launch,
    wrappers: list[str],
    flags: list[str],
    script: str,
    afterwards: str,
    words: Sequence[str],
    seconds: float,
) -> Output:
    """`words` are the script's arguments. What `afterwards` prints is the afterword, whether or not it succeeds."""
    mark = f"ortwatch-{secrets.token_hex(8)}"
    # The marks are put together as they are printed, since an engine's complaint may quote the script.
    begun, ended = f"{mark} begun\n", f"{mark} ended "
    whole = f"exec 2>&1; printf '%s begun\\n' {mark}; {script}; printf '%s ended %s\\n' {mark} $?; {afterwards}"
    while True:
        name = new_name()
        arguments = launch.arguments(name, [*flags, *launch.grant.flags], [*wrappers, "sh", "-c", whole, "sh", *words])
        with closing(Watcher(launch.engine, name)):
            printed, in_time = _printed([launch.engine.name, "run", *arguments], begun.encode(), seconds)
        _, has_begun, rest = printed.partition(begun)
        if has_begun:
            break
        if not launch.grant.retreat(complaint := hidden_output(printed).strip()[-1500:]):
            raise MeasureError("target-unreachable", f"{launch.target} didn't start.", _FIX, complaint or None)
    text, has_ended, rest = rest.partition(ended)
    status, _, afterword = rest.partition("\n")
    if has_ended and status.isdecimal() and in_time:
        return Output(text, int(status), afterword)
    if not in_time:
        return Output(text, None)
    message, fix = f"The container of {launch.target} was lost.", "Check the engine's log, and run again."
    raise MeasureError("target-unreachable", message, fix, hidden_output(text).strip()[-1500:] or None)


def _printed(command: list[str], begun: bytes, seconds: float) -> tuple[str, bool]:
    """Also whether it ended in time. The time counts from `begun`, so that a slow engine isn't taken for a hang."""
    kept, dropped = bytearray(), 0
    deadline, has_begun = time.monotonic() + START_SECONDS, False
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    ) as client:
        assert client.stdout
        try:
            while in_time := (left := deadline - time.monotonic()) > 0:
                if not select.select([client.stdout], [], [], left)[0]:
                    continue
                if not (piece := os.read(client.stdout.fileno(), 1 << 20)):
                    break
                kept += piece
                if not has_begun and (has_begun := begun in kept):
                    deadline = time.monotonic() + seconds
                if len(kept) > HEAD_BYTES + 2 * TAIL_BYTES:
                    dropped += _drop_middle(kept)
        finally:
            client.kill()
    if dropped := dropped + _drop_middle(kept):
        kept[HEAD_BYTES:HEAD_BYTES] = f"\n[ortwatch left out {dropped:,} bytes]\n".encode()
    return kept.decode(errors="replace"), in_time


def _drop_middle(kept: bytearray) -> int:
    excess = max(len(kept) - HEAD_BYTES - TAIL_BYTES, 0)
    del kept[HEAD_BYTES : HEAD_BYTES + excess]
    return excess
