import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ortwatch.agent.frames import HEADER, MAGIC, MAX_BLOB, MAX_MESSAGE, Channel, Closed, Garbled

values = st.recursive(st.none() | st.integers() | st.text(st.characters()) | st.floats(allow_nan=False), st.lists)
messages = st.dictionaries(st.text(), values, max_size=4)


@contextmanager
def holding(data=b""):
    """A channel that reads `data` and then finds the other side gone."""
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(data)
        file.seek(0)
        yield Channel(file.fileno(), file.fileno())


def sent(*frames):
    with holding() as channel:
        for frame in frames:
            channel.send(*frame)
        return os.pread(channel.read_fd, 1 << 24, 0)


@given(st.lists(st.tuples(messages, st.binary()), max_size=4))
def test_frames_arrive_as_they_were_sent(frames):
    with holding(sent(*frames)) as channel:
        assert [channel.receive() for _ in frames] == frames


@given(messages, st.binary(), st.data())
def test_a_frame_that_is_cut_short_is_never_delivered(message, blob, data):
    whole = sent((message, blob))
    with holding(whole[: data.draw(st.integers(0, len(whole) - 1))]) as channel, pytest.raises(Closed):
        channel.receive()


@given(st.binary() | st.binary().map(lambda text: HEADER.pack(MAGIC, len(text), 0) + text))
def test_any_bytes_end_as_closed_or_garbled(data):
    with holding(data) as channel, pytest.raises((Closed, Garbled)):
        while True:
            assert isinstance(channel.receive()[0], dict)


@pytest.mark.parametrize(
    "data",
    [
        HEADER.pack(MAGIC, MAX_MESSAGE + 1, 0),
        HEADER.pack(MAGIC, 2, MAX_BLOB + 1),
        HEADER.pack(MAGIC, 100_000, 0) + b"[" * 100_000,
    ],
    ids=["text", "blob", "depth"],
)
def test_a_frame_over_a_limit_is_refused(data):
    with holding(data) as channel, pytest.raises(Garbled):
        channel.receive()


def test_a_blob_larger_than_a_pipe_crosses_it():
    ends, blob = os.pipe(), os.urandom(3 << 20)
    channel = Channel(*ends)
    with ThreadPoolExecutor() as pool:
        pool.submit(channel.send, {}, blob)
        assert channel.receive() == ({}, blob)
    os.close(ends[0])
    with pytest.raises(Closed):
        channel.send({})
    os.close(ends[1])
