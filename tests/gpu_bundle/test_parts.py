import hashlib
import io
import random

import pytest

from gpu_bundle import BundleError
from gpu_bundle.parts import join, split

CONTENT = random.Random(0).randbytes(250)


@pytest.fixture
def checksums(tmp_path):
    return split(io.BytesIO(CONTENT), tmp_path, "runtime", part_bytes=20)


def test_parts_keep_to_their_size_and_join_in_order(checksums, tmp_path):
    assert [(tmp_path / name).stat().st_size for name in checksums] == [20] * 12 + [10]
    assert checksums["runtime-2.part"] == hashlib.sha256(CONTENT[20:40]).hexdigest()
    join(tmp_path, checksums, joined := io.BytesIO())
    assert joined.getvalue() == CONTENT


def test_a_smaller_build_leaves_no_earlier_part_behind(checksums, tmp_path):
    split(io.BytesIO(b"other"), tmp_path, "driver")
    split(io.BytesIO(b"small"), tmp_path, "runtime")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["driver-1.part", "runtime-1.part"]


def test_every_missing_or_damaged_part_is_named_and_nothing_is_joined(checksums, tmp_path):
    (tmp_path / "runtime-3.part").unlink()
    (tmp_path / "runtime-13.part").write_bytes(CONTENT[240:-1] + bytes([CONTENT[-1] ^ 1]))
    with pytest.raises(BundleError, match=r"^runtime-3.part is missing, runtime-13.part is damaged.* Fix: copy them"):
        join(tmp_path, checksums, joined := io.BytesIO())
    assert joined.getvalue() == b""
