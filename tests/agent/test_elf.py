"""The readers of a library's dynamic section and of its GPU code."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortwatch.agent import elf
from ortwatch.agent.elf import gpu_code
from tests.support.cache import output_of, program

ENTRIES = st.tuples(st.sampled_from([1, 2, 8]), st.integers(30, 130), st.booleans(), st.binary(max_size=40))
CONTAINERS = st.lists(st.tuples(st.lists(ENTRIES, max_size=4), st.integers(0, 3)), max_size=4)
DAMAGE = st.lists(st.tuples(st.integers(0, 1 << 20), st.sampled_from([b"\0" * 8, b"\xff" * 8, b"\x01", b"\x7f"])))


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    def compiled(*flags):
        folder = tmp_path_factory.mktemp("elf")
        (folder / "a.c").write_text('__attribute__((section(".nv_fatbin"))) const char code[5] = "12345";')
        linking = "-Wl,-soname,liba.so.1,--no-as-needed,-rpath,$ORIGIN/b:/c"
        output_of(program("gcc"), "-shared", "-o", folder / "a.so", folder / "a.c", linking, "-lm", *flags)
        return (folder / "a.so").read_bytes()

    return compiled


@pytest.fixture(scope="module")
def library(compiled):
    return compiled("-Wl,--enable-new-dtags")


def fatbin(containers):
    data = b""
    for entries, padding in containers:
        body = b"".join(
            struct.pack("<H2xIQ12xI8xQ16x", kind, 64, len(payload), number, exact << 20) + payload
            for kind, number, exact, payload in entries
        )
        data += struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body + bytes(-len(body) % 8 + 8 * padding)
    return data


def damaged(data, damage, reach):
    changed = bytearray(data)
    for at, new in damage:
        at = reach[at % len(reach)]
        changed[at : at + len(new)] = new
    return bytes(changed)


def test_a_librarys_name_needs_and_search_paths_are_read(library, compiled):
    assert elf.dynamic(library) == ("liba.so.1", ["libm.so.6", "libc.so.6"], [], ["$ORIGIN/b", "/c"])
    assert elf.dynamic(compiled("-Wl,--disable-new-dtags"))[2:] == (["$ORIGIN/b", "/c"], [])


def test_a_section_is_found_by_its_name(library):
    span = elf.section(library, ".nv_fatbin")
    assert (library[span.start : span.stop], len(elf.section(library, ".nv"))) == (b"12345", 0)


def test_what_is_no_library_reads_as_none(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "script").write_text("INPUT(libcuda.so.1)")
    for name in ("empty", "script", "missing", "."):
        with elf.mapped(str(tmp_path / name)) as data:
            assert (elf.dynamic(data), len(elf.section(data, ".text"))) == (None, 0)


@given(DAMAGE, st.none() | st.integers(0, 16_000))
def test_a_damaged_library_is_read_within_its_bounds(library, damage, length):
    dynamic, (sections,) = elf.section(library, ".dynamic"), struct.unpack_from("<40xQ", library)
    data = damaged(library, damage, [*range(6, 600), *dynamic, *range(sections, len(library), 4)])[:length]
    read, span = elf.dynamic(data), elf.section(data, ".nv_fatbin")
    assert read is None or all(isinstance(name, str) for name in read.needed)
    assert not span or 0 <= span.start < span.stop <= len(data)


@given(CONTAINERS, st.binary(max_size=20))
def test_all_gpu_code_is_listed_once_and_in_order(containers, before):
    data = before + fatbin(containers)
    entries = sorted({entry[:3] for entries, _ in containers for entry in entries})
    assert gpu_code(data + fatbin([([(2, 999, False, b"")], 0)]), range(len(before), len(data))) == {
        name: [f"{number}{'a' * exact}" for kind, number, exact in entries if kind == wanted]
        for name, wanted in (("ptx", 1), ("native", 2))
    }


@given(CONTAINERS, DAMAGE, st.integers(0, 2000))
def test_damaged_gpu_code_is_read_to_its_end(containers, damage, length):
    data = fatbin([([(2, 86, False, b"")], 0), *containers])
    found = gpu_code(damaged(data, damage, range(80, len(data) + 1))[: 80 + length], range(10**9))
    assert "86" in found["native"]
