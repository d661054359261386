from hypothesis import given
from hypothesis import strategies as st

from splitvane.protocols.sse import EventReader

lines = st.text(st.characters(codec="utf-8", exclude_characters="\r\n") | st.sampled_from("\u2028\u0085: 磁"))
events = st.lists(st.tuples(st.sampled_from(["", "ping", "message_delta"]), st.lists(lines, min_size=1, max_size=3)))


def read(pieces, limit=10**6):
    reader = EventReader(limit)
    return [event for piece in pieces for event in reader.feed(piece)] + reader.end()


@given(events, st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), st.lists(st.integers(0, 300)))
def test_events_come_out_as_written_whatever_the_line_ends_and_cuts(written, line_end, comments, cuts):
    text = []
    for name, data in written:
        text += [": keep-alive", "", ""] * comments + [f"event: {name}"] * bool(name)
        text += [*(f"data: {line}" for line in data), ""]
    stream = "".join(line + line_end for line in text).encode()
    cuts = sorted(cuts)

    found = read(stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))

    assert found == [(name.encode(), "\n".join(data).encode()) for name, data in written]


@given(st.lists(st.sampled_from([b"data", b":", b" ", b"\r", b"\n", b"\xff", b"event", b"x"])))
def test_any_bytes_read_the_same_one_at_a_time_as_all_at_once(parts):
    stream = b"".join(parts)

    assert read(bytes([byte]) for byte in stream) == read([stream])


def test_only_one_space_after_the_colon_is_dropped():
    assert read([b"data:a\n\ndata:  b\n\nid: 4\nretry: 5\n\n"]) == [(b"", b"a"), (b"", b" b")]


def test_an_event_past_the_limit_is_left_out_and_the_next_is_read():
    reader = EventReader(100)

    found = [
        event
        for piece in (b"data: " + b"x" * 200, b"x" * 200 + b"\n", b"\ndata: next\n\n")
        for event in reader.feed(piece)
    ]

    assert (found, reader.dropped) == ([(b"", b"next")], True)
