"""The model of the loader is held against the real one, on small libraries that are built here."""

import os
import shutil

import pytest

from ortwatch.agent.libraries import cached
from tests.support.cache import output_of, program
from tests.support.driver import REPOSITORY, answer

# Names that no machine has, and that count as NVIDIA's.
LEAF, MIDDLE = "libnvleaf.so.1", "libnvmiddle.so.1"
PREDICT_THEN_LOAD = """
import ctypes
from ortwatch.agent import libraries, procfs
{first}
model = libraries.Loader({{}})
model.needs_of({top!r})
try:
    ctypes.CDLL({top!r})
except OSError:
    pass
real = [path for path in procfs.mapped_files() if "libnvleaf" in path]
result = model.libraries["libnvleaf.so.1"]["real"], real[0] if real else None
"""


def build(path, *needs, flags=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    linking = f"-Wl,-soname,{path.name},--no-as-needed"
    output_of(program("gcc"), "-shared", "-o", path, linking, *needs, *flags, "-xc", os.devnull)
    return path


def searching(kind, folders):
    return [f"-Wl,--{'enable' if kind == 'RUNPATH' else 'disable'}-new-dtags,-rpath,{folders}"]


@pytest.fixture
def leaves(tmp_path):
    return {name: build(tmp_path / name / LEAF) for name in ("own", "on_path")}


@pytest.mark.parametrize(
    ("kind", "direct", "on_path", "winner"),
    [
        ("RPATH", True, True, "own"),
        ("RUNPATH", True, True, "on_path"),
        ("RUNPATH", True, False, "own"),
        ("RPATH", False, False, "own"),
        ("RUNPATH", False, False, None),
    ],
)
def test_the_copy_that_is_predicted_is_the_one_that_loads(tmp_path, leaves, kind, direct, on_path, winner):
    needed = leaves["own"] if direct else build(tmp_path / "own" / MIDDLE, leaves["own"])
    top = build(tmp_path / "top.so", needed, flags=searching(kind, "$ORIGIN/own"))
    code = PREDICT_THEN_LOAD.format(first="", top=str(top))
    assert answer(code, tmp_path / ("on_path" if on_path else "nothing")) == [winner and str(leaves[winner])] * 2


def test_a_library_that_was_preloaded_is_taken_whatever_its_file_is_called(tmp_path, leaves):
    top, preloaded = build(tmp_path / "top.so", leaves["own"]), leaves["own"].rename(tmp_path / "libnvleaf.so.580.65")
    code = PREDICT_THEN_LOAD.format(first=f"ctypes.CDLL({str(preloaded)!r})", top=str(top))
    assert answer(code, tmp_path / "on_path") == [str(preloaded)] * 2


def test_of_two_copies_in_the_cache_the_loaders_choice_comes_first(tmp_path, leaves):
    ldconfig = shutil.which("ldconfig") or program("/sbin/ldconfig")
    for order in (["own", "on_path"], ["on_path", "own"]):
        (tmp_path / "ld.so.conf").write_text("".join(f"/{name}\n" for name in order))
        output_of(ldconfig, "-X", "-r", tmp_path, "-f", "/ld.so.conf", "-C", "/ld.so.cache")
        assert cached(str(tmp_path / "ld.so.cache")) == [f"/{name}/{LEAF}" for name in order]
    os.truncate(tmp_path / "ld.so.cache", 60)
    assert cached(str(tmp_path / "ld.so.cache")) == cached(str(tmp_path / "missing")) == []


def test_what_a_library_opens_later_is_followed_to_a_wheel_that_is_off_the_path(tmp_path):
    leaf = build(tmp_path / "site" / "nvidia" / "leaf" / "lib" / LEAF)
    build(tmp_path / "on_path" / MIDDLE, leaf)
    build(tmp_path / "site" / "nvidia" / "leaf" / "lib" / "libnvopener.so.1")
    build(tmp_path / "on_path" / "libnvopener.so.1")
    code = f"""
import sys
from ortwatch.agent.libraries import Loader
sys.path.append({str(tmp_path / "site")!r})
model = Loader({{"libnvopener.so.1": [{MIDDLE!r}]}})
model.add_nvidia_libraries(None)
result = model.libraries
"""
    libraries = answer(code, tmp_path / "on_path")
    assert MIDDLE in libraries["libnvopener.so.1"]["needs"] and LEAF in libraries[MIDDLE]["needs"]
    assert (libraries[LEAF]["path"], libraries[LEAF]["elsewhere"]) == (None, [str(leaf.parent)])
    assert libraries["libnvopener.so.1"]["elsewhere"] == []


def test_condas_python_finds_its_environments_libraries_with_no_path(portable_python, tmp_path):
    library = portable_python / "lib" / "libsqlite3.so.0"
    top = str(build(tmp_path / "top.so", library))
    code = PREDICT_THEN_LOAD.format(first="", top=top).replace(LEAF, library.name).replace("libnvleaf", "libsqlite3")
    python = [portable_python / "bin" / "python3", "-I", "-c"]
    printed = output_of("env", "-i", *python, f"import sys; sys.path.append({str(REPOSITORY)!r})\n{code}print(*result)")
    assert printed.split() == [str(library.resolve())] * 2
