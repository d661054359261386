"""Finding a template's values in a prompt, and filling another with them."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splitvane.config.templates import TemplateConfig
from splitvane.plan import Change
from splitvane.protocols.chat import CHAT
from splitvane.protocols.messages import MESSAGES
from splitvane.protocols.request import Request
from splitvane.protocols.templates import Fit, filled, fit_text

OLD = "You help {name}.\nDocuments:\n{docs}\nBe kind.\n"
NEW = "<docs>{docs}</docs>\nBe brief with {name}.\n"


def change(old=OLD, new=NEW, **settings):
    return Change(template=TemplateConfig(old=old, new=new, **settings).template)


def chat(prompt):
    return Request(CHAT, json.dumps({"messages": [{"role": "system", "content": prompt}]}).encode())


def served(prompt, made):
    return json.loads(chat(prompt).apply([made]))["messages"][0]["content"]


@pytest.mark.parametrize("docs", ["", "{name} {{ x }} ${docs} \\1", "退款\n\n政策", "Be kind.\nBe kind.\n"])
def test_values_stay_text(docs):
    assert served(OLD.format(name="Ada", docs=docs), change()) == NEW.format(name="Ada", docs=docs)


def test_a_final_newline_that_the_app_drops_is_dropped_again():
    assert served(OLD.format(name="Ada", docs="d").strip(), change()) == NEW.format(name="Ada", docs="d").strip()


def splits(parts, text):
    """Every list of values that fills the template to give this text, by trying them all."""
    if not text.startswith(parts[0]):
        return []
    rest = text[len(parts[0]) :]
    if len(parts) == 1:
        return [] if rest else [[]]
    return [[rest[:end], *others] for end in range(len(rest) + 1) for others in splits(parts[2:], rest[end:])]


@settings(max_examples=400)
@given(st.lists(st.text("ab", min_size=1, max_size=3), min_size=2, max_size=4), st.data())
def test_a_prompt_fits_exactly_when_it_splits_in_one_way(fixed, data):
    parts = tuple(part for place, text in enumerate(fixed) for part in (f"v{place}", text))[1:]
    values = {name: data.draw(st.text("abc", max_size=3)) for name in parts[1::2]}
    text = data.draw(st.just(filled(parts, values)) | st.text("abc", max_size=10))

    found, every = fit_text(parts, text), splits(parts, text)

    assert ([list(found.values.values())] if isinstance(found, Fit) else []) == (every if len(every) == 1 else [])


@pytest.mark.parametrize(
    ("prompt", "where"),
    [
        ("You route calls.", 'line 1, where the template goes on with "help "'),
        ("You help Ada.\nDocs:\nsecret\nBe kind.\n", 'line 2, where the template goes on with "uments:\\n"'),
        ("You help Ada.\nDocuments:\nsecret\nBe nice.\n", 'line 4, where the template goes on with "kind."'),
        ("You help Ada.\nDocuments:\nsecret\nBe kind.\nMore.", "line 4, where the template ends"),
        ("You help Ada.\nDocuments:\nsecret.\nDocuments:\nx\nBe kind.\n", 'set short = ["name"]'),
    ],
)
def test_a_misfit_says_where_without_quoting_the_prompt(prompt, where):
    said = str(chat(prompt).misfit(change().template))

    assert where in said
    assert not re.search("secret|Ada", said)


def test_a_short_variable_ends_at_the_first_occurrence():
    made = change("Today is {day}\n{docs}", "{docs}\nIt is {day}.", short=["day"])

    assert served("Today is Monday\none\ntwo", made) == "one\ntwo\nIt is Monday."


def test_variables_that_stay_together_need_no_sure_split():
    made = change("Use {docs}\n{notes}", "Read {docs}\n{notes}!")

    assert served("Use a\nb\nc", made) == "Read a\nb\nc!"


def test_a_variable_that_is_used_twice_must_have_one_value():
    template = change("Hi {name}. Bye {name}.", "{name}!").template

    assert chat("Hi Ada. Bye Ada.").misfit(template) is None
    assert chat("Hi Ada. Bye Bob.").misfit(template) is not None


@pytest.mark.parametrize(
    ("old", "new", "texts"),
    [
        ("Rules.", "New rules.", ["New rules.", "Docs: d"]),
        ("Rules.\n\nDocs: {docs}", "New rules.\n\nMore.\n\nRead {docs}", ["New rules.\n\nMore.", "Read d"]),
        ("Rules.\nDocs: {docs}", "{docs} is all.", ["d is all."]),
    ],
)
def test_a_cache_marker_stays_on_the_fixed_part(old, new, texts):
    marker = {"cache_control": {"type": "ephemeral"}}
    blocks = [{"type": "text", "text": "Rules.", **marker}, {"type": "text", "text": "Docs: d"}]
    request = Request(MESSAGES, json.dumps({"system": blocks, "messages": []}).encode())

    system = json.loads(request.apply([change(old, new)]))["system"]

    assert [block["text"] for block in system] == texts
    assert system[0].items() >= marker.items()


def test_swaps_act_at_once_and_not_on_each_other():
    assert served("cats and dogs", Change(swap=("cats", "dogs", "dogs", "birds"))) == "dogs and birds"


@pytest.mark.parametrize(
    "made",
    [
        Change(append="Be brief.", prepend="Hello."),
        Change(swap=("Be kind.", "Be kind. Be brief.")),
        change(new=OLD.replace("{docs}", "<docs>{docs}</docs>")),
        change(),
    ],
)
def test_a_change_that_the_app_has_made_itself_is_not_made_twice(made):
    before = OLD.format(name="Ada", docs="d")

    assert chat(before).unmade(made) == made
    assert chat(served(before, made)).unmade(made) == Change()


@pytest.mark.parametrize(
    ("old", "sent"), [("Rules.\nDocs:\n{docs}", ["Rules.\nDocs:\n", "d"]), ("{docs}\nRules.", ["d", "\nRules."])]
)
def test_a_value_in_a_block_of_its_own_is_not_taken_for_empty(old, sent):
    blocks = [{"type": "text", "text": text} for text in sent]
    request = Request(MESSAGES, json.dumps({"system": blocks, "messages": []}).encode())

    assert "nothing for docs" in str(request.misfit(change(old, "New rules.\n<docs>{docs}</docs>").template))
    assert request.misfit(change(old, old.replace("Rules", "New rules")).template) is None
