"""Choose and pack the files that start an environment's build again.

A copy has each loaded package in `site-packages`, and each loaded library in `lib`, wherever they came from.
"""

import glob
import hashlib
import io
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ortwatch.agent import elf
from ortwatch.agent.files import file_hash, group_hash
from ortwatch.compare.kept_store import Contents, Copy, NotKept
from ortwatch.targets.transport.agent import LoadedFiles

PACKAGES, LIBRARIES, PYTHON = "site-packages", "lib", "bin/python"
_LARGE = 1 << 20
"""From this size a file is an object of its own, and a library is kept only if it was loaded."""
_GLIBC = re.compile(r"ld-|lib(c|m|mvec|dl|rt|pthread|util|resolv|anl)[.-]")
"""These work only with the loader that they were built with, so a copy of them can't be used."""
_LIBRARY = re.compile(r".*\.so(\.[\w.-]*)?")
_NEVER_IMPORTED = re.compile(r"\..*|__pycache__|tests?|include|site-packages|config-3.*|.*\.(pyi|pxd|h|a)")


@dataclass(frozen=True)
class Listing:
    """Where a build's files were when it was measured."""

    contents: Contents
    loaded: LoadedFiles
    library: str | None


def pack(listing: Listing) -> tuple[Copy, dict[str, bytes | str]]:
    """Read a build's files, and return its copy and the source of each object. They must be as they were measured."""
    loaded, packer = listing.loaded, _Packer(listing.loaded)
    has_python = bool(loaded.standard_library and not listing.library)
    for name, paths in loaded.paths.items():
        if name in loaded.packages:
            packer.add(name, _package(name, loaded.packages[name], paths))
        elif name.endswith(".pth"):
            packer.add("", [(f"{PACKAGES}/{name}", paths[0])])
        elif name != "python" and not _GLIBC.match(name) and (has_python or not name.startswith("libpython")):
            packer.add("", [(f"{LIBRARIES}/{alias}", paths[0]) for alias in (name, _soname(paths[0])) if alias])
    if has_python and (folder := loaded.standard_library):
        packer.add("python", [(PYTHON, loaded.python), *_tree(f"{LIBRARIES}/{os.path.basename(folder)}", folder)])
    for name, paths in loaded.hashed.items():
        if group_hash(map(packer.hash_of, paths)) != listing.contents.files.get(name):
            raise NotKept(f"{name} is no longer as it was measured.")
    archives = {hashlib.sha256(data).hexdigest(): data for data in map(_archive, packer.small.values())}
    large = {packer.hash_of(path): path for path in packer.large.values()}
    copy = Copy(
        listing.contents,
        python=None if listing.library else PYTHON if has_python else loaded.python,
        library=listing.library and f"{LIBRARIES}/{os.path.basename(os.path.realpath(listing.library))}",
        archives=list(archives),
        large={place: packer.hash_of(path) for place, path in packer.large.items()},
        links=packer.links,
        sizes={name: len(data) for name, data in archives.items()} | {n: os.path.getsize(p) for n, p in large.items()},
    )
    return copy, {**archives, **large}


class _Packer:
    """Sorts files into small ones, which are read at once and grouped, large ones, and links."""

    def __init__(self, loaded: LoadedFiles) -> None:
        self.small: dict[str, dict[str, bytes]] = {}
        self.large: dict[str, str] = {}
        self.links: dict[str, str] = {}
        self._hashes: dict[str, str] = {}
        self._loaded = {path for paths in loaded.paths.values() for path in paths}
        self._libraries = {os.path.realpath(path) for path in self._loaded if _LIBRARY.fullmatch(path)}

    def add(self, group: str, files: Iterable[tuple[str, str]]) -> None:
        """Add files, each as its place in the copy and its path."""
        for place, path in dict(files).items():
            size = os.path.getsize(path)
            if _LIBRARY.fullmatch(place):
                real = os.path.realpath(path)
                if size >= _LARGE and real not in self._libraries and group != "python":
                    continue
                # A library is known by the name of its real file, so a link to it must stay a link.
                if (name := os.path.basename(real)) != os.path.basename(place):
                    self.links[place], place = name, os.path.join(os.path.dirname(place), name)
            if size >= _LARGE or place == PYTHON:
                self.large[place] = path
                continue
            with open(path, "rb", buffering=0) as file:
                self.small.setdefault(group, {})[place] = data = file.read()
            if path in self._loaded:
                self._hashes[path] = hashlib.sha256(data).hexdigest()

    def hash_of(self, path: str) -> str:
        if path not in self._hashes:
            self._hashes[path] = file_hash(path)
        return self._hashes[path]


def _package(name: str, roots: list[str], loaded: list[str]) -> Iterator[tuple[str, str]]:
    """Yield a package's files, with those that it may import later. The first of its folders wins, as on import."""
    for root in reversed(roots):
        if not os.path.isdir(root):
            yield f"{PACKAGES}/{os.path.basename(root)}", root
            continue
        yield from _tree(f"{PACKAGES}/{name}", root)
        yield from ((f"{PACKAGES}/{name}{path[len(root) :]}", path) for path in loaded if path.startswith(f"{root}/"))
        for path in glob.glob(f"{glob.escape(root)}[-_]*.dist-info/METADATA"):  # Some read their own version there.
            yield f"{PACKAGES}/{os.path.relpath(path, os.path.dirname(root))}", path


def _tree(place: str, folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    if (real := os.path.realpath(folder)) in above:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if _NEVER_IMPORTED.fullmatch(entry.name) or not os.access(entry, os.R_OK):
            continue
        if entry.is_dir():
            yield from _tree(f"{place}/{entry.name}", entry.path, (*above, real))
        elif entry.is_file():
            yield f"{place}/{entry.name}", entry.path


def _soname(path: str) -> str:
    with elf.mapped(path) as data:
        return os.path.basename(found.soname) if (found := elf.dynamic(data)) else ""


def _archive(files: dict[str, bytes]) -> bytes:
    """Return a ZIP archive with no times in it, so that equal files give equal bytes."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for place in sorted(files):
            archive.writestr(zipfile.ZipInfo(place), files[place])
    return buffer.getvalue()
