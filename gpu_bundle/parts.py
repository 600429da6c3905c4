"""Split an archive into parts with checksums, and join them again."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from gpu_bundle import BundleError

PART_BYTES = 48_000_000


def split(archive: BinaryIO, folder: Path, name: str, part_bytes: int = PART_BYTES) -> dict[str, str]:
    """Write NAME-1.part and so on, in place of any earlier ones. Return each file's SHA-256, in order."""
    for earlier in folder.glob(f"{name}-*.part"):
        earlier.unlink()
    checksums: dict[str, str] = {}
    while content := archive.read(part_bytes):
        path = folder / f"{name}-{len(checksums) + 1}.part"
        path.write_bytes(content)
        checksums[path.name] = hashlib.sha256(content).hexdigest()
    return checksums


def faults(folder: Path, checksums: Mapping[str, str]) -> list[str]:
    """Describe each part that is missing or has other contents."""
    found = []
    for name, checksum in checksums.items():
        if not (folder / name).is_file():
            found.append(f"{name} is missing")
        elif hashlib.sha256((folder / name).read_bytes()).hexdigest() != checksum:
            found.append(f"{name} is damaged or from another build")
    return found


def join(folder: Path, checksums: Mapping[str, str], archive: BinaryIO) -> None:
    """Write the whole archive, or nothing if any part is wrong."""
    if wrong := faults(folder, checksums):
        raise BundleError(f"{', '.join(wrong)}. Fix: copy {'them' if wrong[1:] else 'it'} to {folder}.")
    for name in checksums:
        archive.write((folder / name).read_bytes())
