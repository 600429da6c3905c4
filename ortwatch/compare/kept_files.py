"""Choose the files that start an environment's build again, and lay them out as a virtual environment.

Wherever they came from, the loaded packages go in its site-packages, and the loaded libraries in its `lib`.
"""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ortwatch.agent import elf
from ortwatch.agent.files import file_hash, group_hash
from ortwatch.compare.kept_store import Contents, Copy, NotKept
from ortwatch.targets.transport.agent import LoadedFiles

PYTHON, LIBRARIES, BASE = "bin/python", "lib", "base"
"""`BASE` is the prefix of the standard library."""
_LARGE = 1 << 20
"""From this size, a package's library is kept only if it was loaded. Unused providers take hundreds of megabytes."""
_GLIBC = re.compile(r"ld-|lib(c|m|mvec|dl|rt|pthread|util|resolv|anl)[.-]")
"""These work only with the loader that they were built with, so a copy of them can't be used."""
_LIBRARY = re.compile(r".*\.so(\.[\w.-]*)?")
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_NEVER_IMPORTED = re.compile(
    r"\..*|__pycache__|tests?|include|(site|dist)-packages|config-3.*|ensurepip|idlelib|sitecustomize\.py"
    r"|.*\.(pyi|pxd|h|a)"
)
Files = Iterator[tuple[str, str]]
"""Each file's place in the copy, and its path on this host."""


def pack(contents: Contents, loaded: LoadedFiles, library: str | None) -> tuple[Copy, dict[str, str]]:
    """Return a build's copy, and the path of each of its objects. The files must still be as they were measured."""
    files, links = {}, {}
    for place, path in dict(_files(loaded)).items():
        # A library is known by the name of its real file, so a link to it must stay a link.
        if _LIBRARY.fullmatch(place) and (name := _real_name(path)) != os.path.basename(place):
            links[place], place = name, os.path.join(os.path.dirname(place), name)
        files[place] = path
    measured = [path for paths in loaded.hashed.values() for path in paths]
    hashes = {path: file_hash(path) for path in {*files.values(), *measured}}
    for name, paths in loaded.hashed.items():
        if group_hash(hashes[path] for path in paths) != contents.files.get(name):
            raise NotKept(f"{name} has changed since it was measured.")
    sources = {hashes[path]: path for path in files.values()}
    copy = Copy(
        contents,
        library=library and f"{LIBRARIES}/{_real_name(library)}",
        files={place: hashes[path] for place, path in files.items()},
        links=links,
        sizes={name: os.path.getsize(path) for name, path in sources.items()},
    )
    return copy, sources


def _files(loaded: LoadedFiles) -> Files:
    standard = Path(loaded.standard_library)
    site = f"lib/{standard.name}/site-packages"
    every_path = (path for paths in loaded.paths.values() for path in paths)
    libraries = {os.path.realpath(path) for path in every_path if _LIBRARY.fullmatch(path)}
    for name, paths in loaded.paths.items():
        if name == "python":
            yield PYTHON, paths[0]
            yield from _tree(f"{BASE}/{standard.parent.name}/{standard.name}", str(standard))
        elif name in loaded.packages:
            for root in reversed(loaded.packages[name]):  # The first folder wins, as on import.
                yield from _package(site, name, root, paths, libraries)
        elif name.endswith(".pth"):
            yield f"{site}/{name}", paths[0]
        elif not _GLIBC.match(name):
            yield from ((f"{LIBRARIES}/{alias}", paths[0]) for alias in _names_of(paths[0]))


def _package(site: str, name: str, root: str, modules: list[str], libraries: set[str]) -> Files:
    """Yield a package's loaded modules, and the files that it may need later."""
    if not os.path.isdir(root):
        yield f"{site}/{os.path.basename(root)}", root
        return
    metadata = glob.glob(f"{glob.escape(root)}[-_]*.dist-info/METADATA")  # Some read their own version there.
    yield from ((f"{site}/{os.path.relpath(path, os.path.dirname(root))}", path) for path in metadata)
    for place, path in _tree(f"{site}/{name}", root):
        if _LIBRARY.fullmatch(place):
            is_needed = os.path.realpath(path) in libraries or os.path.getsize(path) < _LARGE
        else:  # A checkout may hold credentials, so only an installed package is kept whole.
            is_needed = bool(metadata or _INSTALLED.search(root))
        if is_needed:
            yield place, path
    yield from ((f"{site}/{name}{path.removeprefix(root)}", path) for path in modules if path.startswith(f"{root}/"))


def _tree(place: str, folder: str, above: tuple[str, ...] = ()) -> Files:
    if (real := os.path.realpath(folder)) in above:
        return
    for entry in list(os.scandir(folder)):
        if _NEVER_IMPORTED.fullmatch(entry.name) or not os.access(entry, os.R_OK):
            continue
        if entry.is_dir():
            yield from _tree(f"{place}/{entry.name}", entry.path, (*above, real))
        elif entry.is_file():
            yield f"{place}/{entry.name}", entry.path


def _real_name(path: str) -> str:
    return os.path.basename(os.path.realpath(path))


def _names_of(library: str) -> set[str]:
    """Return the names that a library may be asked for by. conda's OpenBLAS, for one, is also libcblas.so.3."""
    folder, name = os.path.split(library)
    with elf.mapped(library) as data:
        soname = os.path.basename(found.soname) if (found := elf.dynamic(data)) else ""
    links = [entry for entry in os.scandir(folder) if entry.is_symlink() and _LIBRARY.fullmatch(entry.name)]
    same = [link.name for link in links if os.path.exists(link) and os.path.samefile(link, library)]
    return {name, soname or name, *same}
