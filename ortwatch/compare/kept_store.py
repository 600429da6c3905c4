"""Store copies of builds in ortwatch's home by content, under a cap, for as long as a track needs them.

An object is a file that is named by its hash. A copy is a list of objects, and is written after them. So whatever a
kill leaves behind is on no list, and is swept.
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
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from pydantic import TypeAdapter

from ortwatch.agent.files import file_hash
from ortwatch.data.text_files import remove_abandoned_parts, replacing
from ortwatch.records.home import home, room_in

T = TypeVar("T")
CAP = "ORTWATCH_KEEP_GB"
_RESERVE = 200 << 20
"""The bytes that are left free on the disk, since the history is on it too."""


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
    library: str | None
    """The runtime of a `lib:` target, whose copy has no Python."""
    files: dict[str, str]
    """The object at each path."""
    links: dict[str, str]
    sizes: dict[str, int]
    """The size of each object."""


@dataclass(frozen=True)
class Needs:
    """What one track of one history needs."""

    history_file: str | None = None
    baselines: list[str] = field(default_factory=list)
    """The names of its baselines' copies."""
    spares: list[str] = field(default_factory=list)
    """The names of the copies that a person's decision may still make a baseline's, newest first."""
    images: dict[str, int] = field(default_factory=dict)
    """The size of each image that is protected from pruning, by its build's id."""


_COPY, _NEEDS = TypeAdapter(Copy), TypeAdapter(Needs)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


class Store:
    """The folder `kept` in ortwatch's home. Everything that changes it must be called inside `locked`."""

    def __init__(self) -> None:
        self.folder = home() / "kept"
        self._objects = self.folder / "objects"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):
            for name in ("objects", "copies", "needs", "started"):
                (self.folder / name).mkdir(mode=0o700, exist_ok=True)
            yield

    def copies_of(self, contents: Contents) -> list[Copy]:
        """Return the copies of a build whose objects are all there, with the fullest first."""
        sizes = self._sizes()
        whole = [copy for copy in self.listed(contents).values() if copy.sizes.items() <= sizes.items()]
        return sorted(whole, key=lambda copy: -len(copy.contents.files))

    def listed(self, contents: Contents) -> dict[str, Copy]:
        """Return the copies of a build by name. One that has lost an object may get it back from another build."""
        copies = self._read(_COPY, f"copies/{digest(contents.build)}-*")
        return {name: copy for name, copy in copies.items() if copy.contents.agrees_with(contents)}

    def add(self, copy: Copy, sources: Mapping[str, str], cap: float) -> None:
        """Store a copy. `sources` has the path of each object's file."""
        new = dict(copy.sizes.items() - self._sizes().items())
        self.require_room(size := sum(new.values()), cap)
        if size and size + _RESERVE > room_in(self.folder):
            raise NoRoom(f"It takes {_megabytes(size)}, and the disk of {self.folder} is nearly full.")
        part = f"{self._objects}/part"
        for name in new:
            shutil.copyfile(sources[name], part)  # A hard link would change with an edit in place.
            os.chmod(part, 0o500)
            os.replace(part, f"{self._objects}/{name}")
        self._write(f"copies/{copy.contents.name}", copy)

    def unpack(self, copy: Copy, stack: ExitStack) -> Path:
        """Check a copy's objects and link them into a new folder, which lasts until the stack closes."""
        for name in copy.sizes:
            if file_hash(path := f"{self._objects}/{name}") != name:
                os.unlink(path)  # The next build that has this file then stores it again.
                raise NotKept(f"{path} was damaged.")
        folder = Path(tempfile.mkdtemp(dir=self.folder / "started"))
        stack.enter_context(_claimed(folder))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        for parent in {os.path.dirname(place) for place in copy.files}:
            (folder / parent).mkdir(parents=True, exist_ok=True)
        for place, name in copy.files.items():
            os.link(f"{self._objects}/{name}", f"{folder}/{place}")
        for place, destination in copy.links.items():
            (folder / place).symlink_to(destination)
        return folder

    def needs_of(self, scope: str) -> Needs:
        return self._read(_NEEDS, f"needs/{scope}").get(scope, Needs())

    def set_needs(self, scope: str, needs: Needs) -> None:
        if needs != self.needs_of(scope):
            self._write(f"needs/{scope}", needs)

    def require_room(self, size: int, cap: float) -> None:
        tracks = self._read(_NEEDS, "needs/*").values()
        images = {build: size for needs in tracks for build, size in needs.images.items()}
        used = sum(images.values()) + sum(self._sizes().values())
        if size and used + size > cap:
            amounts = f"It takes {_megabytes(size)}, and {_megabytes(used)} are in use"
            raise NoRoom(f"{amounts} of the {cap / 2**30:g} GB that {CAP} allows.")

    def give_up_spares(self, release_images: Callable[[str], object] | None = None) -> None:
        """Delete the copies that no baseline needs, and those of histories whose file is gone.

        Such a history's images count against the cap until `release_images` has been called with its scope.
        """
        for scope, needs in self._read(_NEEDS, "needs/*").items():
            if needs.history_file and not os.path.exists(needs.history_file):
                if release_images and needs.images:
                    release_images(scope)
                needs = Needs(needs.history_file, images={} if release_images else needs.images)
            self.set_needs(scope, replace(needs, spares=[]))
        self.sweep()

    def sweep(self) -> None:
        """Delete what no track needs, and what a killed process has left."""
        tracks = self._read(_NEEDS, "needs/*").values()
        needed = {name for needs in tracks for name in (*needs.baselines, *needs.spares)}
        for path in self.folder.glob("copies/*"):
            if path.name not in needed:
                path.unlink()
        objects = {name for copy in self._read(_COPY, "copies/*").values() for name in copy.sizes}
        for name in {*os.listdir(self._objects)} - objects:
            (self._objects / name).unlink()
        remove_abandoned_parts(self.folder / "needs")
        for folder in self.folder.glob("started/*"):
            with suppress(BlockingIOError, FileNotFoundError), _claimed(folder):
                shutil.rmtree(folder)

    def _sizes(self) -> dict[str, int]:
        sizes = {}
        for entry in os.scandir(self._objects) if os.access(self._objects, os.R_OK) else ():
            with suppress(FileNotFoundError):  # Another run may be sweeping.
                sizes[entry.name] = entry.stat().st_size
        return sizes

    def _read(self, kind: TypeAdapter[T], pattern: str) -> dict[str, T]:
        """Return records by their files' names, without those that are damaged."""
        records = {}
        for path in self.folder.glob(pattern):
            with suppress(OSError, ValueError):
                records[path.name] = kind.validate_python(json.loads(path.read_bytes()))
        return records

    def _write(self, name: str, record: object) -> None:
        with replacing(self.folder / name, "ascii") as file:
            file.write(json.dumps(record, default=vars))


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Lock a folder for as long as this process uses it. The lock ends with the process."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _megabytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MB"
