"""Store copies of builds in ortwatch's home by content, under a cap, for as long as a track needs them.

A copy is a list of objects, which is written after them. So whatever a kill leaves behind is on no list, and is swept.
"""

import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from pydantic import TypeAdapter

from ortwatch.agent.files import file_hash
from ortwatch.data.text_files import remove_abandoned_parts, replacing
from ortwatch.records.home import home, room_in

T = TypeVar("T")
CAP = "ORTWATCH_KEEP_GB"
_RESERVE = 200 << 20
"""The bytes that are left free on the disk, since the history is on it too."""
_LISTINGS = 200
"""How many builds' paths are remembered, for an `accept` that comes later."""
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class NotKept(Exception):
    """A build can't be kept, or its copy can't be used. The message is a sentence that says why."""


class NoRoom(NotKept):
    pass


@dataclass(frozen=True)
class Contents:
    """What identifies an environment's build. `files` and `variables` are those of its `Environment`."""

    build: str
    files: dict[str, str]
    variables: dict[str, str]

    @property
    def name(self) -> str:
        return f"{digest(self.build)}-{digest(json.dumps(self.files, sort_keys=True))}"

    def agrees_with(self, other: "Contents") -> bool:
        """Say whether both are one build. Either may have loaded more libraries on use than the other."""
        return self.build == other.build and all(other.files.get(name, one) == one for name, one in self.files.items())


@dataclass(frozen=True)
class Copy:
    """A kept build. Its paths are relative to the folder that it is unpacked into."""

    contents: Contents
    python: str | None
    """The interpreter, whose path is absolute if it wasn't kept. A `lib:` target has none."""
    library: str | None
    archives: list[str]
    """The objects that hold the small files."""
    large: dict[str, str]
    """The object of each large file."""
    links: dict[str, str]
    sizes: dict[str, int]
    """The size of each object."""


@dataclass(frozen=True)
class Needs:
    """What one track of one history needs."""

    history_file: str | None = None
    baselines: list[str] = field(default_factory=list)
    """The names of copies."""
    spare: list[str] = field(default_factory=list)
    """The copies of its latest other builds, newest first, which a person may still accept."""
    images: dict[str, int] = field(default_factory=dict)
    """The size of each image that is protected from pruning, by its build's id."""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


class Store:
    """Everything that changes the store must be called inside `locked`."""

    def __init__(self) -> None:
        self.folder = home() / "kept"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):
            for name in ("objects", "copies", "listings", "needs", "started"):
                (self.folder / name).mkdir(mode=0o700, exist_ok=True)
            yield

    def read(self, kind: type[T], name: str) -> T | None:
        """Return a record, or None if it is missing or damaged."""
        with suppress(OSError, ValueError):
            document = json.loads((self.folder / name).read_bytes())
            record: T = _adapter(kind).validate_python(document)
            return record
        return None

    def write(self, name: str, record: object) -> None:
        text, path = json.dumps(record, default=vars), self.folder / name
        if not path.exists() or path.read_bytes() != text.encode():
            with replacing(path, "ascii") as file:
                file.write(text)

    def copies_of(self, contents: Contents) -> list[Copy]:
        """Return the copies of a build whose objects are all there, with the fullest first."""
        copies = self._all(Copy, f"copies/{digest(contents.build)}-*").values()
        whole = [copy for copy in copies if all(self._has(name, size) for name, size in copy.sizes.items())]
        found = [copy for copy in whole if copy.contents.agrees_with(contents)]
        return sorted(found, key=lambda copy: -len(copy.contents.files))

    def add(self, copy: Copy, sources: Mapping[str, bytes | str], cap: float) -> None:
        """Store a copy. `sources` has the bytes of each object, or the path of its file."""
        new = {name: size for name, size in copy.sizes.items() if not self._has(name, size)}
        self.require_room(sum(new.values()), cap)
        if new and sum(new.values()) + _RESERVE > room_in(self.folder):
            raise NoRoom(f"It takes {_megabytes(sum(new.values()))}, and the disk of {self.folder} is nearly full.")
        for name in new:
            part, source = self.folder / "objects" / f"{name}.part", sources[name]
            try:
                part.write_bytes(source) if isinstance(source, bytes) else shutil.copyfile(source, part)
                part.chmod(0o500)
                part.replace(part.with_name(name))
            finally:
                part.unlink(missing_ok=True)
        self.write(f"copies/{copy.contents.name}", copy)

    def require_room(self, size: int, cap: float) -> None:
        images = {build: size for needs in self._all(Needs, "needs/*").values() for build, size in needs.images.items()}
        used = sum(images.values()) + sum(path.stat().st_size for path in self.folder.glob("objects/*"))
        if size and used + size > cap:
            amounts = f"It takes {_megabytes(size)}, and {_megabytes(used)} are in use"
            raise NoRoom(f"{amounts} of the {cap / 2**30:g} GB that {CAP} allows.")

    def give_up_spares(self) -> None:
        """Delete the copies that no baseline needs, and those of histories whose file is gone."""
        for name, needs in self._all(Needs, "needs/*").items():
            if needs.history_file and not os.path.exists(needs.history_file):
                self.write(f"needs/{name}", Needs(images=needs.images))
            else:
                self.write(f"needs/{name}", replace(needs, spare=[]))
        self.sweep()

    def sweep(self) -> None:
        """Delete what no track needs, and what a killed process has left."""
        needed = {name for needs in self._all(Needs, "needs/*").values() for name in (*needs.baselines, *needs.spare)}
        copies = [copy for name in needed if (copy := self.read(Copy, f"copies/{name}"))]
        objects = {name for copy in copies for name in copy.sizes}
        unused = [path for path in self.folder.glob("copies/*") if path.name not in needed]
        unused += [path for path in self.folder.glob("objects/*") if path.name not in objects]
        unused += sorted(self.folder.glob("listings/*"), key=os.path.getmtime)[:-_LISTINGS]
        for path in unused:
            path.unlink()
        for name in ("listings", "needs"):
            remove_abandoned_parts(self.folder / name)
        for folder in self.folder.glob("started/*"):
            with suppress(BlockingIOError, FileNotFoundError), _claimed(folder):
                shutil.rmtree(folder)

    def new_folder(self, stack: ExitStack) -> Path:
        """Make a folder to unpack a copy into. It lasts until the stack closes, or this process dies."""
        folder = Path(tempfile.mkdtemp(dir=self.folder / "started"))
        stack.enter_context(_claimed(folder))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def checked(self, name: str) -> Path:
        """Return an object's path. A damaged one is deleted, so that the next run of its build stores it again."""
        path = self.folder / "objects" / name
        if file_hash(str(path)) != name:
            path.unlink()
            raise NotKept(f"{path} was damaged.")
        return path

    def _has(self, name: str, size: int) -> bool:
        path = self.folder / "objects" / name
        return path.exists() and path.stat().st_size == size

    def _all(self, kind: type[T], pattern: str) -> dict[str, T]:
        records = {path.name: self.read(kind, f"{path.parent.name}/{path.name}") for path in self.folder.glob(pattern)}
        return {name: record for name, record in records.items() if record and not name.startswith(".")}


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _megabytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MB"
