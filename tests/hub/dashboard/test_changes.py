from hypothesis import given
from hypothesis import strategies as st

from splitvane.hub.dashboard.changes import changes
from splitvane.plan import Change

prompts = st.text("ab .\n磁", min_size=1, max_size=60)


def side(found, signs):
    lines = (line for block in found.prompt for line in block.lines if line.sign in signs)
    return ["".join(text for text, _ in line.words) for line in lines]


@given(prompts, prompts)
def test_both_prompts_can_be_read_back_from_their_diff(before, after):
    found = changes(Change(prompt=before), Change(prompt=after), None)
    if before == after:
        assert found.prompt == []
    else:
        assert (side(found, ("", "-")), side(found, ("", "+"))) == (before.splitlines(), after.splitlines())


def test_a_swap_stresses_the_words_that_differ_and_folds_the_rest_of_the_callers_prompt():
    callers = "".join(f"Rule {n}.\n" for n in range(20)) + "Answer at once, and be polite."
    found = changes(Change(), Change(swap=("at once", "slowly")), callers)
    stressed = [(line.sign, text) for line in found.prompt[-1].lines for text, differs in line.words if differs]
    assert stressed == [("-", "at once"), ("+", "slowly")]
    assert [len(block.lines) for block in found.prompt if block.folded] == [16]


def test_a_swap_shows_though_no_callers_prompt_has_been_seen():
    found = changes(Change(), Change(swap=("Be quick.", "Be careful.")), None)
    assert (side(found, ("-",)), side(found, ("+",))) == (["Be quick."], ["Be careful."])


def test_only_settings_that_differ_are_listed():
    found = changes(Change(model="m", body={"top_p": 1}), Change(model="m", body={"temperature": 0.2}), "Hi.")
    assert found == ([], {"body.top_p": ("1", None), "body.temperature": (None, "0.2")})
