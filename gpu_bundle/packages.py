"""Choose the packages that a bundle carries, and fetch them for the host's Python."""

import subprocess
import tempfile
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from gpu_bundle import BundleError

ROOT = Path(__file__).parents[1]
RUNTIME = "onnxruntime-gpu"
"""`doctor` needs this package, so the driver's archive has it too, without its large libraries."""
_FOR_TESTS = ("hypothesis", "jsonschema-rs", "psycopg[binary]", "pytest")
_NOT_FOR_THE_DRIVER = {"apprise", "babel", "onnx", "pandas", "plotly", "prefect", "scipy"}
"""The large dependencies that the tests with the marker `driver` do without."""


@dataclass(frozen=True)
class Contents:
    pins: list[str]
    borrowed: list[str]
    """The names of the packages that it leaves to the host."""


def read_packages(path: Path) -> dict[str, str | None]:
    """Read a file of names, or what `pip freeze` prints. Return each package's version, where it is given."""
    try:
        lines = [line.partition("#")[0].strip() for line in path.read_text().splitlines()]
        listed = [Requirement(line) for line in lines if line and not line.startswith("-")]
    except (OSError, UnicodeError, InvalidRequirement) as error:
        raise BundleError(
            f"Can't read the packages in {path}: {error}\nFix: list one on each line, as `pip freeze` does."
        ) from None
    return {
        canonicalize_name(each.name): next((pin.version for pin in each.specifier if pin.operator == "=="), None)
        for each in listed
    }


def choose(python: str, host_has: Mapping[str, str | None], extra: Sequence[str]) -> dict[str, Contents]:
    """Return what goes into each archive, in the order of installing."""
    needs = [*tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"], *_FOR_TESTS]
    preferred = read_packages(ROOT / "constraints.txt") | {name: pin for name, pin in host_has.items() if pin}
    everything = _resolve(python, [*needs, *extra], preferred)
    driver = _resolve(python, [each for each in needs if Requirement(each).name not in _NOT_FOR_THE_DRIVER], everything)
    first = {name: pin for name, pin in everything.items() if name in driver}
    rest = {name: pin for name, pin in everything.items() if name not in driver or name == RUNTIME}
    return {"driver": divide(first, host_has), "runtime": divide(rest, host_has)}


def divide(needed: Mapping[str, str | None], host_has: Mapping[str, str | None]) -> Contents:
    """Leave out a package that the host has in the needed version, or in one that wasn't given."""
    borrowed = [name for name, version in needed.items() if name in host_has and host_has[name] in (None, version)]
    return Contents([f"{name}=={version}" for name, version in needed.items() if name not in borrowed], borrowed)


def fetch(python: str, requirements: Iterable[str], folder: Path, *flags: str) -> None:
    _uv_pip("install", python, "--no-deps", "--target", folder, *flags, *requirements)


def _resolve(python: str, requirements: Sequence[str], preferred: Mapping[str, str | None]) -> dict[str, str | None]:
    with tempfile.TemporaryDirectory() as folder:
        wanted, pins = Path(folder, "requirements.in"), Path(folder, "requirements.txt")
        wanted.write_text("\n".join(requirements))
        # uv keeps the versions in its output file as far as they meet the requirements.
        pins.write_text("".join(f"{name}=={version}\n" for name, version in preferred.items()))
        _uv_pip("compile", python, wanted, "--only-binary=:all:", "--output-file", pins)
        return read_packages(pins)


def _uv_pip(command: str, python: str, *arguments: str | Path) -> None:
    host = f"--python-version={python}", "--python-platform=x86_64-manylinux_2_28"
    done = subprocess.run([find_uv_bin(), "pip", command, *host, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise BundleError(f"uv failed:\n{done.stderr}Fix: check --with, --python-version and the package index.")
