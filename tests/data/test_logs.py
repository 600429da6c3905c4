import gzip
import io
import itertools
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortwatch.data.text_files import BLOCK_BYTES, read_log
from ortwatch.records.finding import InputError

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"))


class Pipe(io.RawIOBase):
    """Gives short reads, as a pipe does."""

    def __init__(self, chunks):
        self.chunks = iter(chunks)

    def read(self, size=-1):
        return next(self.chunks, b"")


def read(data: bytes) -> str:
    return "".join(read_log(io.BytesIO(data)))


@given(TEXT, st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]), st.integers(1, 9))
def test_a_marked_log_reads_back_exactly_however_it_arrives(text, encoding, size):
    data = ("\ufeff" + text).encode(encoding)
    assert "".join(read_log(Pipe(data[at : at + size] for at in range(0, len(data), size)))) == text


@given(TEXT)
def test_an_unmarked_log_is_utf8(text):
    assert read(text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_other_wide_text_keeps_its_ascii(encoding):
    assert read("CUDA failure 100\r\nnext\r\n".encode(encoding)) == "CUDA failure 100\r\nnext\r\n"


def test_wide_text_within_narrow_text_is_read():
    assert read(b"odd\n\n" + "CUDA failure".encode("utf-16-le") + "\ncafé".encode()) == "odd\n\nCUDA failure\ncafé"


def test_wide_text_added_to_a_marked_log_by_powershell_is_read():
    assert read("C\0U\0D\0A\0".encode("utf-16")) == "CUDA"


@given(st.binary(), st.binary())
def test_invalid_bytes_cost_only_themselves(before, after):
    assert "\nCUDA failure 100\n" in read(b"log" + before + b"\nCUDA failure 100\n" + after)


def test_lines_are_never_cut():
    line = b"x" * 999 + b"\n"
    blocks = list(read_log(io.BytesIO(line * 1000)))
    assert len(blocks) > 1
    assert {len(block) % len(line) for block in blocks} == {0}


def test_an_endless_line_comes_in_bounded_pieces():
    pieces = itertools.islice(read_log(Pipe(itertools.repeat(b"x" * 50_000))), 20)
    assert 0 < max(map(len, pieces)) <= 2 * BLOCK_BYTES


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress])
def test_a_compressed_log_is_refused_and_not_called_clean(compress):
    with pytest.raises(InputError, match="compressed"):
        read(compress(b"libcudnn.so.9: cannot open shared object file"))
