"""Run NVIDIA's trtexec in an image, in place of an agent, for the target `trtexec:VERSION|IMAGE`."""

import csv
import io
import os
import re
import secrets
import select
import shutil
import subprocess
import time
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

from ortwatch.records.environment import Build, Gpu
from ortwatch.records.finding import Finding, InputError, MeasureError, TargetError
from ortwatch.records.request import Progress, TargetOptions
from ortwatch.records.serial import record_of
from ortwatch.secrets.hiding import hidden_output
from ortwatch.targets.container import stored_image
from ortwatch.targets.container.engine import ENGINES, Engine, Grant, read_engine_args, value_of
from ortwatch.targets.container.image import Puller
from ortwatch.targets.container.launch import SCRATCH, Launch, Watcher, new_name, removal, sweep
from ortwatch.targets.target import Target
from ortwatch.targets.transport.agent import Agent

START_SECONDS = 300
HEAD_BYTES, TAIL_BYTES = 1 << 20, 8 << 20
_FIX = (
    "The image needs `sh`, and the engine must be on this machine, to mount the model. Check each --engine-arg; "
    "--engine-arg=--entrypoint= leaves out the image's entry point."
)

Version = tuple[int, ...]
FLAGS_OPTION = "trtexec"
"""The key, in a case's options, that marks it as trtexec's and holds its flags."""

MODEL_FOLDER = "/ortwatch-model"
TIMES_FILE = f"{SCRATCH}/times.json"
_KIND = "trtexec:"
_VERSION = re.compile(r"\d{1,3}(\.\d+)*", re.ASCII)
_FOLDERS = ("/opt/tensorrt/bin", "/usr/src/tensorrt/bin", "/workspace/tensorrt/bin")
_FIND = f'PATH="$PATH:{":".join(_FOLDERS)}"'
_ABSENT = "ortwatch found no trtexec"
_SURVEY_SECONDS = 120
_SURVEY = f'{_FIND}; if command -v trtexec >/dev/null; then trtexec --help; else echo "{_ABSENT}"; fi'
_LIST_GPUS = "nvidia-smi --query-gpu=driver_version,name --format=csv,noheader"
_GPU = re.compile(r"^(\d+(?:\.\d+)+), (.{1,200})$", re.MULTILINE)
# A small model's file of times can pass 50 MB. This much holds the last 5,000 rows.
_SEND_TIMES = f"tail -c 2000000 {TIMES_FILE}"


@dataclass(frozen=True)
class Trial:
    """The result of running trtexec once."""

    log: str
    """Its stdout and stderr, without what the engine and the entry point printed first."""
    status: int | None
    """Its exit status as a shell gives it, or None if it timed out."""
    after_text: str = ""
    """What the next command printed. For a case, that is the end of the file that `--exportTimes` wrote."""


def read_only(source: str, target: str) -> str:
    """Return a flag that mounts a file read-only. `--mount` is CSV, so unlike `--volume` it can hold a colon."""
    row = io.StringIO()
    fields = ["type=bind", f"source={os.path.realpath(source)}", f"target={target}", "readonly"]
    csv.writer(row, lineterminator="").writerow(fields)
    return f"--mount={row.getvalue()}"


def _capture_output(command: list[str], begun: bytes, seconds: float) -> tuple[str, bool]:
    """Return a command's output, and whether it ended in time."""
    # The time counts from when it prints `begun`, so that a slow engine isn't taken for a hang.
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


@dataclass(frozen=True)
class Release:
    tag: str
    jetpack: tuple[str, ...]


@dataclass(frozen=True)
class FlagSpan:
    """Flags that only a range of releases has, and what to use instead."""

    names: tuple[str, ...]
    instead: str
    first: str | None = None
    gone: str | None = None


@dataclass(frozen=True)
class Releases:
    """The table of TensorRT's releases in data/trtexec.toml."""

    repository: str
    defaults: tuple[str, ...]
    releases: dict[str, Release]
    flags: tuple[FlagSpan, ...]


@dataclass(frozen=True)
class Survey:
    """What is learned about an image and its GPUs before any model is tried."""

    usage: str
    """What `trtexec --help` printed."""
    gpus: tuple[Gpu, ...]
    driver: str | None
    """The driver's version. Like `gpus`, it comes from nvidia-smi, which a Jetson may lack."""
    no_gpu_reason: str | None


@cache
def load_releases() -> Releases:
    return record_of(Releases, tomllib.loads((files("ortwatch") / "data" / "trtexec.toml").read_text("utf-8")))


def is_trtexec(text: str) -> bool:
    return text.startswith(_KIND)


def expand_targets(texts: Iterable[str]) -> list[str]:
    """Replace each bare `trtexec:` with the default releases."""
    defaults = [_KIND + release for release in load_releases().defaults]
    return [target for text in texts for target in (defaults if text.rstrip() == _KIND else [text])]


def release_named(text: str) -> str | None:
    """Return the release that a target names by version or by NVIDIA's tag. Only trtexec itself can confirm it."""
    rest = text.removeprefix(_KIND).strip()
    releases = load_releases().releases.items()
    return next((name for name, release in releases if rest == name or rest.endswith(f":{release.tag}")), None)


class TrtexecTarget(Target):
    notes: tuple[Finding, ...] = ()

    def __init__(self, text: str, options: TargetOptions) -> None:
        super().__init__(text)
        rest = text.removeprefix(_KIND).strip()
        is_release = not rest or _VERSION.fullmatch(rest)
        name = _image_of(rest) if is_release else rest
        if not (parsed := stored_image.parse(name)):
            fix = "Write it as [REGISTRY/]NAME[:TAG][@DIGEST], with the name in lower case."
            if is_release:
                fix = "Set ORTWATCH_TRTEXEC_REPOSITORY to [REGISTRY/]NAME, with no tag."
            raise InputError("bad-target", f"{self.name} doesn't name an image.", fix)
        if options.python:
            raise InputError("bad-target", f"--python is not for {self.name}, which starts no Python.", "Leave it out.")
        # The prefix keeps this apart from the track of the same image under ONNX Runtime.
        self.track = _KIND + (rest if is_release else parsed.short_repository or rest)
        # A release's tag never moves, and asking again would need the network.
        self._options = replace(options, pull=options.pull or "missing") if is_release else options
        self._reference, self._flags = parsed, read_engine_args(options.engine_args)
        self._grants = {engine: Grant(engine, options.gpus, self._flags) for engine in _allowed_engines()}
        self._prepared: tuple[Launch, list[str]] | None = None

    def start(self, progress: Progress) -> Agent:
        message = f"{self.name} can only check and time models with trtexec. This needs a target with ONNX Runtime."
        raise InputError("bad-target", message, f"Name one, or use: ortwatch run MODEL --target {self.name}")

    def prepare(self, progress: Progress) -> None:
        if self._prepared:
            return
        engine = _first_that_answers(list(self._grants))
        puller = Puller(engine, self._options.pull, value_of(self._flags, "--platform"))
        resolved = puller.resolve(self._reference, progress)
        launch = Launch(self.name, engine, resolved.image, self._flags, self._grants[engine.name])
        entry = launch.entry_point(self._options.keep_entry_point)
        self.build_id, self.notes = resolved.image.build_id, resolved.notes
        self.image = resolved.image.record(self._reference.text, resolved.digest, entry.decision)
        self._prepared = launch, entry.kept

    def earlier(self, build: Build) -> Target | None:
        assert self._prepared
        engine = self._prepared[0].engine
        image = stored_image.held_image(engine, build, stored_image.our_tags(engine)) if build.image else None
        return TrtexecTarget(_KIND + image.id, self._options) if image else None

    def survey(self, progress: Progress) -> Survey:
        self.prepare(progress)
        progress(f"Starting {self.name}", 0, 0)
        output = self._run(_SURVEY, _LIST_GPUS, [], [], _SURVEY_SECONDS)
        if _ABSENT in output.log:
            message = f"{self.name} has no trtexec on its PATH, or in {', '.join(_FOLDERS)}."
            raise MeasureError(
                "trtexec-missing", message, "Name a release, as in trtexec:10.3, or an image that has it."
            )
        if output.status is None:
            message = f"`trtexec --help` or nvidia-smi gave no answer in {self.name} within {_SURVEY_SECONDS} s."
            raise MeasureError("trtexec-unusable", message, "Check that `nvidia-smi` works on the host.")
        assert self._prepared
        listed = _GPU.findall(output.after_text)
        gpus, driver = tuple(Gpu(name.strip()) for _, name in listed), listed[0][0] if listed else None
        return Survey(output.log, gpus, driver, self._prepared[0].grant.no_gpu_reason)

    def trial(self, model_files: Mapping[str, str], arguments: Sequence[str], seconds: float) -> Trial:
        """Run trtexec once. Only `model_files` are mounted, each by its name in `MODEL_FOLDER`."""
        mounts = [read_only(path, f"{MODEL_FOLDER}/{name}") for name, path in model_files.items()]
        return self._run(f'{_FIND}; trtexec "$@"', _SEND_TIMES, arguments, mounts, seconds)

    def _run(self, script: str, afterwards: str, words: Sequence[str], flags: list[str], seconds: float) -> Trial:
        """Run a shell script in a new container, with limits on its time and on how much output is kept.

        `words` are the script's arguments. `afterwards` runs whether or not the script succeeds, and what it prints is
        returned as `after_text`.
        """
        assert self._prepared
        launch, wrappers = self._prepared
        mark = f"ortwatch-{secrets.token_hex(8)}"
        # The markers are assembled as they are printed, since an engine's error message may quote the script.
        begun, ended = f"{mark} begun\n", f"{mark} ended "
        whole = f"exec 2>&1; printf '%s begun\\n' {mark}; {script}; printf '%s ended %s\\n' {mark} $?; {afterwards}"
        command = [*wrappers, "sh", "-c", whole, "sh", *words]
        while True:
            name = new_name()
            arguments = launch.arguments(name, [*flags, *launch.grant.flags], command)
            with closing(Watcher(removal(launch.engine, name))):
                printed, in_time = _capture_output([launch.engine.name, "run", *arguments], begun.encode(), seconds)
            _, has_begun, rest = printed.partition(begun)
            if has_begun:
                break
            if not _retreat(launch.grant, complaint := hidden_output(printed).strip()[-1500:]):
                raise MeasureError("target-unreachable", f"{launch.target} didn't start.", _FIX, complaint or None)
        text, has_ended, rest = rest.partition(ended)
        status, _, after_text = rest.partition("\n")
        if has_ended and status.isdecimal() and in_time:
            return Trial(text, int(status), after_text)
        if not in_time:
            return Trial(text, None)
        message, fix = f"The container of {launch.target} was lost.", "Check the engine's log, and run again."
        raise MeasureError("target-unreachable", message, fix, hidden_output(text).strip()[-1500:] or None)


def _retreat(grant: Grant, printed: str) -> bool:
    try:
        return grant.retreat(printed)
    except TargetError as error:  # A driver too old for NVIDIA's image says nothing about the model.
        fix = "Upgrade the host's driver, or name an older release."
        raise MeasureError(error.finding.code, error.finding.message, fix, error.finding.evidence) from None


def _image_of(release: str) -> str:
    table = load_releases()
    if release not in table.releases:
        message = f"ortwatch knows no image of TensorRT {release}." if release else "trtexec: names no release."
        fix = f"Use one of {', '.join(table.releases)}, or trtexec:IMAGE. `matrix` takes a bare trtexec: for several."
        raise InputError("bad-target", message, fix)
    return f"{os.environ.get('ORTWATCH_TRTEXEC_REPOSITORY') or table.repository}:{table.releases[release].tag}"


def _allowed_engines() -> Sequence[str]:
    chosen = os.environ.get("ORTWATCH_TRTEXEC_ENGINE")
    if chosen and chosen not in ENGINES:
        raise InputError("bad-target", f"ORTWATCH_TRTEXEC_ENGINE is {chosen!r}.", "Set it to docker or podman.")
    return [chosen] if chosen else ENGINES


def _first_that_answers(names: Sequence[str]) -> Engine:
    if not (installed := [Engine(name) for name in names if shutil.which(name)]):
        message = f"trtexec: needs {' or '.join(names)}, which isn't installed or isn't on the PATH."
        raise MeasureError("engine-missing", message, "Install it.")
    errors = []
    for engine in installed:
        try:
            sweep(engine)
        except MeasureError as error:
            errors.append(error)
        else:
            return engine
    raise errors[0]
