from hypothesis import given
from hypothesis import strategies as st

from splitvane.hub.dashboard.marking import STRENGTH, Span, pieces

edges = st.integers(-2, 22)


@given(st.text(max_size=20), st.lists(st.builds(Span, st.sampled_from(STRENGTH), edges, edges, st.just(""))))
def test_the_text_is_whole_and_each_character_bears_its_strongest_mark(text, spans):
    shown = [(letter, piece.span and piece.span.kind) for piece in pieces(text, spans) for letter in piece.text]

    def strongest(place):
        kinds = (span.kind for span in spans if 0 <= span.start <= place < span.end <= len(text))
        return min(kinds, key=STRENGTH.index, default=None)

    assert shown == [(letter, strongest(place)) for place, letter in enumerate(text)]


def test_overlapping_findings_each_get_their_number_where_they_end():
    found = pieces("abcdef", [Span("hard", 0, 4, "", 1), Span("soft", 2, 4, "", 2), Span("soft", 3, 6, "", 3)])
    assert [(piece.text, piece.ends) for piece in found] == [("ab", []), ("c", []), ("d", [1, 2]), ("ef", [3])]
