"""Which templates and prompts a config takes, and how it reads them."""

from pathlib import Path

import pytest

from splitvane.config.loading import validate
from splitvane.config.root import Config
from splitvane.errors import UserError


def experiment(**arms):
    table = {"match": "all", "arms": {"current": {}, **arms}}
    config = validate(Config, {"upstream": "http://127.0.0.1:9", "experiments": {"e": table}}, Path("splitvane.toml"))
    return config.planned().experiments[0]


@pytest.mark.parametrize(
    ("old", "parts"),
    [
        ("Hi {name}.", ("Hi ", "name", ".")),
        ("Hi {{ user.name }}, {{day}}.", ("Hi ", "user.name", ", ", "day", ".")),
        ("Hi ${name}.", ("Hi ", "name", ".")),
        ("你好{客户}。", ("你好", "客户", "。")),
        ('Reply {{"a": 1}} on {docs}', ('Reply {"a": 1} on ', "docs", "")),
        ('Reply {"a": {"b": 1}} on {docs}', ('Reply {"a": {"b": 1}} on ', "docs", "")),
        ("{item} costs ${price:.2f}", ("", "item", " costs $", "price:.2f", "")),
        ("Keep {this} and ${{ price }}", ("Keep {this} and $", "price", "")),
    ],
)
def test_each_syntax_is_read_and_the_rest_stays_text(old, parts):
    (template,) = experiment(new={"template": {"old": old, "new": f"Hello. {old}"}}).templates

    assert template.old == parts
    assert template.new == (f"Hello. {parts[0]}", *parts[1:])


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("Use {a}{b}.", "{b} then {a}", 'where "a" ends and "b" begins'),
        ("Use {a} {b}.", "{b} then {a}", 'where "a" ends and "b" begins'),
        ("{all}", "Be brief. {all}", "no fixed text"),
        ("Use {docs} as {{format}}.", "{docs}", "either may be plain text"),
        ("Use {docs}.", "Read {doc}.", 'variable "doc"'),
        ("Use\n{% if a %}{{ a }}{% endif %}", "x", "logic on line 2"),
        ("Use {{#each docs}}{{ this }}{{/each}}", "x", "logic"),
        ("Use {{ docs }}.", "Use {{ docs | upper }}.", "logic"),
        ("Use ${a ? b : c}.", "x", "logic"),
        ("Use {docs}.", "Use {len(docs)} of {docs}.", "logic"),
    ],
)
def test_a_template_that_cannot_be_filled_safely_is_refused(old, new, problem):
    with pytest.raises(UserError, match=problem):
        experiment(new={"template": {"old": old, "new": new}})


@pytest.mark.parametrize("prompt", ["Use {docs}.", "Use {{ docs }}.", "Use ${docs}.", "{% if a %}x{% endif %}"])
def test_a_prompt_with_a_placeholder_is_refused_unless_it_is_literal(prompt):
    with pytest.raises(UserError, match="literal = true"):
        experiment(new={"prompt": prompt})

    assert experiment(new={"prompt": prompt, "literal": True}).arm("new").change.prompt == prompt


def test_json_in_a_prompt_is_no_placeholder():
    prompt = 'Reply as {"answer": {"text": "..."}} or {}.'

    assert experiment(new={"prompt": prompt}).arm("new").change.prompt == prompt


def test_an_arm_for_testers_moves_nobody_and_narrows_nothing():
    before = experiment(new={"append": "Be brief."})
    after = experiment(new={"append": "Be brief."}, draft={"weight": 0, "swap": {"old": "a", "new": "b"}})

    assert after.salt == before.salt
    assert after.match == before.match


def test_control_needs_a_weight():
    with pytest.raises(UserError, match="is the control"):
        experiment(current={"weight": 0}, new={"append": "Be brief."})
