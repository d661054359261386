"""The W3C trace headers."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitvane.protocols.trace_context import baggage, trace_ids

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.mark.parametrize(
    ("header", "ids"),
    [
        (f"00-{TRACE}-{SPAN}-01", (TRACE, SPAN)),
        (f"01-{TRACE.upper()}-{SPAN}-03-later", (TRACE, SPAN)),
        (f"00-{TRACE}-{SPAN}-00", (TRACE, None)),
        (f"00-{'0' * 32}-{SPAN}-01", (None, None)),
        (f"00-{TRACE}-{SPAN}-011", (None, None)),
        (TRACE, (None, None)),
    ],
)
def test_only_a_valid_traceparent_names_a_trace_and_only_a_sampled_one_a_span(header, ids):
    assert trace_ids(header) == ids


@given(st.dictionaries(st.from_regex(r"[a-z.]+", fullmatch=True), st.text(), min_size=1))
def test_baggage_gives_back_any_values(members):
    first, *others = (f"{key} = {quote(value, safe='')} ;note=1" for key, value in members.items())

    assert baggage([first, ", ".join(others)] if others else [first]) == members
