import os

from ortwatch.agent.frames import HEAD, TAIL, Capture


def test_a_flood_keeps_its_start_and_its_end_and_is_told_once():
    reading, writing = os.pipe()
    capture = Capture(reading)
    for piece in [b"first", *[b"\xff" * 4000] * 500, b"last"]:
        os.write(writing, piece)
        capture.drain()
    text = capture.take()
    assert (text[:5], text[-4:], text.count("[...]")) == ("first", "last", 1)
    assert len(text) < HEAD + TAIL + 10
    os.write(writing, b"more")
    os.close(writing)
    assert (capture.take(), capture.fds) == ("more", [])
    os.close(reading)
