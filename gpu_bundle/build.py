"""Build the files that check ortwatch on an offline GPU host. docs/gpu.md says how to use them."""

import argparse
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipapp
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.data import ztf_folder
from gpu_bundle import BundleError, packages, parts
from gpu_bundle.checks import find_checks
from gpu_bundle.host import MANIFEST
from gpu_bundle.packages import ROOT, Contents

PROGRAM = "check.pyz"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "dist" / "gpu-bundle", help="default: dist/gpu-bundle")
    parser.add_argument(
        "--host-has", type=Path, metavar="FILE", help="leave these out: names, or the host's pip freeze"
    )
    parser.add_argument(
        "--with", dest="extra", action="append", default=[], metavar="REQUIREMENT", help="carry this too; repeatable"
    )
    parser.add_argument("--python-version", default="3.12", metavar="X.Y", help="the host's; default: %(default)s")
    arguments = parser.parse_args()
    folder, python, ztf = arguments.folder, arguments.python_version, ztf_folder()
    try:
        host_has = packages.read_packages(arguments.host_has) if arguments.host_has else {}
        manifest = {"commit": _commit(), "python": python, "checks": find_checks(ROOT)}
        folder.mkdir(parents=True, exist_ok=True)
        archives = {}
        for name, contents in packages.choose(python, host_has, arguments.extra).items():
            checksums = _unchanged_parts(folder, name, python, contents) or _pack(folder, name, python, contents)
            archives[name] = {**asdict(contents), "parts": checksums}
        _write_program(folder / PROGRAM, manifest | {"archives": archives}, ztf)
    except (BundleError, OSError) as error:
        sys.exit(f"The bundle wasn't built. {error}")
    for path in [folder / PROGRAM, *sorted(folder.glob("*.part"))]:
        print(f"{path.stat().st_size / 1e6:5.1f} MB  {path}")
    print(f"Copy them into one folder on the host, and run: python{python} {PROGRAM}")


def _commit() -> str | None:
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=ROOT, text=True).strip()
    return None


def _unchanged_parts(folder: Path, name: str, python: str, contents: Contents) -> dict[str, str] | None:
    """Return the last build's parts if they have these packages, so that they needn't be carried again."""
    with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(folder / PROGRAM) as files:
        manifest = json.loads(files.read(MANIFEST))
        archive = manifest["archives"][name]
        if (manifest["python"], archive["pins"]) == (python, contents.pins):
            return None if parts.faults(folder, archive["parts"]) else dict(archive["parts"])
    return None


def _pack(folder: Path, name: str, python: str, contents: Contents) -> dict[str, str]:
    print(f"Packing {len(contents.pins)} packages as {name}, without {len(contents.borrowed)} that the host has.")
    with tempfile.TemporaryDirectory() as staging, tempfile.TemporaryFile() as archive:
        if contents.pins:
            packages.fetch(python, contents.pins, Path(staging), "--only-binary=:all:")
        # The scripts there name this machine's Python, and uv's large program is of no use offline.
        shutil.rmtree(Path(staging, "bin"), ignore_errors=True)
        if name == "driver":
            for library in Path(staging).glob("onnxruntime/capi/libonnxruntime*"):
                library.unlink()
        # xz fits the driver's archive into one part, and would take many minutes over the other.
        compression: dict[str, Any] = (
            {"mode": "w:xz", "preset": 2} if name == "driver" else {"mode": "w:gz", "compresslevel": 6}
        )
        with tarfile.open(fileobj=archive, **compression) as tar:
            tar.add(staging, ".")
        archive.seek(0)
        return parts.split(archive, folder, name)


def _write_program(path: Path, manifest: Mapping[str, Any], ztf: Path) -> None:
    """Write the zip application: ortwatch, its checks, their data with its licences, and the parts' checksums."""
    with tempfile.TemporaryDirectory() as staging:
        source = Path(staging)
        packages.fetch(manifest["python"], [str(ROOT)], source, "--reinstall-package=ortwatch")
        for name in ("gpu_bundle", "tests"):
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", source)
        shutil.copytree(ztf, source / "test_data" / "ztf")
        (source / MANIFEST).write_text(json.dumps(manifest))
        zipapp.create_archive(source, path, main="gpu_bundle.host:main", compressed=True)


if __name__ == "__main__":
    main()
