"""The real models that the benchmarks run."""

import os
import re
import sys
from pathlib import Path


def ztf_folder() -> Path:
    folder = Path(os.environ.get("ORTWATCH_TEST_DATA", ""), "ztf")
    if not folder.is_dir():
        sys.exit("Set ORTWATCH_TEST_DATA to the folder that holds ztf/.")
    return folder.resolve()


def constant_suite(path: Path, one_thread: bool) -> Path:
    """The 18 ZTF cases, with one thread or with as many as ONNX Runtime likes."""
    text = (ztf_folder() / "constant.toml").read_text().replace("threads = 1\n", "threads = 1\n" * one_thread)
    path.write_text(re.sub(r'(?m)^path = "', f'path = "{ztf_folder()}/', text))
    return path
