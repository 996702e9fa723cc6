"""Framing of server-sent events."""

import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.errors import MalformedReply
from app.protocol.sse import Framer, encode

BOM = b"\xef\xbb\xbf"
PARTS = [b"data:", b"data: ", b"data", b"event: ", b"id: 1", b":", b" ", b"x", "潮".encode()]
ENDINGS = [b"\n", b"\r", b"\r\n", b"\n\n", b"\r\n\r\n"]
streams = st.lists(st.sampled_from(PARTS + ENDINGS), max_size=40).map(b"".join)


def by_the_standard(stream):
    found, name, data = [], b"", []
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix(BOM))[:-1]:
        field, _, value = line.partition(b":")
        if not line:
            found += [(name, b"\n".join(data))] if data else []
            name, data = b"", []
        elif field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")
    return found


def framed(stream, cuts=(), **options):
    framer, edges = Framer(**options), [0, *sorted(cuts), len(stream)]
    return [event for start, end in pairwise(edges) for event in framer.feed(stream[start:end])]


@settings(max_examples=300)
@given(st.sampled_from([b"", BOM]), streams, st.lists(st.integers(0, 120), max_size=8))
def test_events_do_not_depend_on_where_the_bytes_are_split(mark, stream, cuts):
    stream = mark + stream
    expected = by_the_standard(stream)
    assert framed(stream) == expected
    assert framed(stream, cuts) == expected
    assert framed(stream, range(len(stream))) == expected


@given(st.binary().filter(lambda data: b"\r" not in data), st.sampled_from([b"", b"ping"]))
def test_an_encoded_event_is_read_back_as_it_was(data, name):
    assert framed(encode(data, name)) == [(name, data)]


@pytest.mark.parametrize("ending", [b"\n\n", b"\r\n\r\n"])
def test_the_size_limit_does_not_depend_on_where_the_bytes_are_split(ending):
    fits, too_long = b"data: 1234" + ending, b"data: 12345" + ending
    for cut in range(len(too_long)):
        assert framed(fits * 3, [cut], limit=10) == [(b"", b"1234")] * 3
        with pytest.raises(MalformedReply, match="more than 10 bytes"):
            framed(too_long, [cut], limit=10)


def test_a_line_that_never_ends_is_refused_at_the_limit():
    framer = Framer(limit=100)
    assert framer.feed(b"x" * 100) == []
    with pytest.raises(MalformedReply):
        framer.feed(b"x")


def test_a_huge_event_in_tiny_writes_is_not_searched_again_and_again():
    """Were it, this would scan a terabyte and run into the suite's timeout."""
    framer, piece = Framer(), b"x" * 100
    framer.feed(b"data: ")
    assert not any(framer.feed(piece) for _ in range(150_000))
    assert framer.feed(b"\n\n") == [(b"", piece * 150_000)]


def test_the_error_field_of_old_llama_cpp_builds_is_an_error_event():
    assert framed(b'error: {"code":500}\n\n') == [(b"error", b'{"code":500}')]


@settings(max_examples=300)
@given(streams, streams, st.sampled_from(ENDINGS))
def test_a_lone_event_is_what_feeding_it_would_give(before, inside, ending):
    framer, chunk = Framer(), b"data: {" + inside + ending
    framer.feed(before)
    if (data := framer.lone_event(chunk)) is not None:
        assert framer.feed(chunk) == [(b"", data)]
    assert Framer().lone_event(b"data: {}\n\n") == b"{}"
