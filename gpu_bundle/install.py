"""Install the bundle into a new virtual environment, with no installer and no network."""

import platform
import re
import sys
import sysconfig
import tarfile
import tempfile
import venv
from collections.abc import Collection, Mapping
from importlib.metadata import Distribution, distributions
from pathlib import Path

from gpu_bundle import BundleError
from gpu_bundle.parts import join

PLATFORM = "Linux", "x86_64"
_NVIDIA_LIBRARIES = re.compile(r"nvidia-.*|tensorrt.*-libs")


def python_in(folder: Path) -> Path:
    return folder / "bin" / "python"


def packages_in(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))


def make_environment(folder: Path, python_version: str, source: Path) -> None:
    """Make an environment that can import what is in `source`, and none of the host's packages."""
    here = ".".join(platform.python_version_tuple()[:2]), platform.system(), platform.machine()
    if here != (python_version, *PLATFORM):
        wanted, found = ("Python {} on {} {}".format(*each) for each in ((python_version, *PLATFORM), here))
        raise BundleError(
            f"This bundle is for {wanted}, and {sys.executable} is {found}. "
            "Fix: start it with such a Python, or build it with another --python-version."
        )
    venv.create(folder, symlinks=True)
    (packages_in(folder) / "source.pth").write_text(f"{source}\n")


def unpack(parts_folder: Path, checksums: Mapping[str, str], packages: Path) -> None:
    with tempfile.TemporaryFile() as archive:
        join(parts_folder, checksums, archive)
        archive.seek(0)
        with tarfile.open(fileobj=archive) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian 12's Python has no filters.
            tar.extractall(packages)


def host_packages() -> dict[str, Distribution]:
    """Return this Python's packages by their normalised names. Of two with one name, the first is imported."""
    named = [(each.metadata["Name"], each) for each in distributions()]
    return {re.sub(r"[-_.]+", "-", name).lower(): each for name, each in reversed(named) if name}


def require(names: Collection[str], installed: Mapping[str, Distribution]) -> None:
    """Refuse a host that lacks a package that was left out, or has no list of that package's files."""
    if missing := [name for name in names if name not in installed or not installed[name].read_text("RECORD")]:
        raise BundleError(
            f"The bundle leaves out {', '.join(missing)}, which pip hasn't installed for {sys.executable}. "
            "Fix: start it with the Python that --host-has described, or build it with a shorter list."
        )


def borrow(names: Collection[str], installed: Mapping[str, Distribution], packages: Path) -> dict[str, str]:
    """Link the host's copies of these packages and of NVIDIA's libraries, and return their versions.

    Its other packages stay out of sight, since another wheel of ONNX Runtime would change what is checked.
    """
    wanted = {name: each for name, each in installed.items() if name in names or _NVIDIA_LIBRARIES.fullmatch(name)}
    for package in wanted.values():
        for entry in {file.parts[0] for file in package.files or ()} - {"..", "/", "__pycache__"}:
            _link(Path(str(package.locate_file(entry))).absolute(), packages / entry)
    return {name: wanted[name].version for name in sorted(wanted)}


def _link(source: Path, place: Path) -> None:
    """Link a file or folder. A folder that the bundle has too, such as `nvidia`, gains the entries that it lacks."""
    if not (place.is_symlink() or place.exists()):
        place.symlink_to(source)
    elif place.is_dir() and not place.is_symlink():
        for child in source.iterdir():
            _link(child, place / child.name)
