"""What the config decides about scorers: their faults, versions and composites."""

import pytest

from splitvane.config.loading import load
from splitvane.errors import UserError
from splitvane.scorers import registry
from splitvane.scorers.composite import combine
from splitvane.scorers.contract import Score, Unscored
from splitvane.scorers.safety import Safety
from splitvane.scorers.signals import Signals
from splitvane.transcript import Message, Tool, ToolCall, Transcript

JUDGE = '[scorers.q]\nkind = "judge"\nbase_url = "http://127.0.0.1:9/v1"\nmodel = "m"\n'
FILES = {
    "splitvane.toml": f"""upstream = "http://127.0.0.1:9"
{JUDGE}rubric = "tone.toml"
sample = 0.1
[scorers.mine]
kind = "custom"
function = "checks.py:check"
[scorers.safety]
[scorers.provenance]
[scorers.total]
kind = "composite"
weights = {{ q = 3, provenance = 1 }}
veto = "safety.secrets"
""",
    "tone.toml": '\ufeffdimension = "Tone"\r\ncriteria = "Kind."\r\nscale = 5\r\nguide = { 1 = "Rude", 5 = "Warm" }',
    "checks.py": "def check(transcript):\n    return 1\n",
}


def tables(folder, old="", new=""):
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(old, new))
    return load(folder / "splitvane.toml").scorers


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("sample = 0.1", 'sample = 0.5\nusd_per_day = 1\nconcurrency = 2\napi_key_env = "KEY"', set()),
        ("9/v1", "10/v1", set()),
        ("Kind.", "Polite.", {"q", "total"}),
        ('"m"', '"n"', {"q", "total"}),
        ("return 1", "return 0", {"mine"}),
        ("q = 3", "q = 2", {"total"}),
        ("[scorers.safety]", '[scorers.safety]\nallow = "x"', {"safety", "total"}),
    ],
)
def test_only_what_decides_scores_makes_a_new_version(tmp_path, old, new, changed):
    before, after = registry.versions(tables(tmp_path)), registry.versions(tables(tmp_path, old, new))
    assert {name for name in before if before[name] != after[name]} == changed


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('kind = "judge"', "", 'scorers.q.kind is required, as "q" is not a kind of scorer'),
        ('"judge"', '"jugde"', 'scorers.q.kind is "jugde". Did you mean "judge"?'),
        ("model =", "modle =", 'scorers.q.modle is not a known key. Did you mean "model"?'),
        ("tone.toml", "groundednes", 'Did you mean "groundedness"?'),
        ("criteria", "critera", 'scorers.q.rubric.critera is not a known key. Did you mean "criteria"?'),
        ("scale = 5", "", "scorers.q.rubric.guide.5 is outside the scale"),
        ('"Tone"', "Tone", "names tone.toml, which cannot be read"),
        ("py:check", "py:chek", 'which checks.py does not define. Did you mean "check"?'),
        ("checks.py:", "check.py:", "check.py, which is not a file"),
        ("return 1", "return (", "is not valid Python"),
        ("provenance = 1", "provnance = 1", 'scorers.total.weights names "provnance"'),
        ("provenance = 1", "total = 1", "a composite itself"),
        ("safety.secrets", "safety.secret", 'but safety has no such part. Did you mean "safety.secrets"?'),
        ("q = 3", '"q.tone" = 3', "but q has no such part"),
    ],
)
def test_a_fault_names_its_key_and_the_cure(tmp_path, old, new, message):
    with pytest.raises(UserError) as error:
        tables(tmp_path, old, new)
    assert message in str(error.value)


def test_every_shipped_rubric_loads(tmp_path):
    names = ("answer_quality", "task_completion", "intent", "tool_calls", "groundedness", "harmful_content")
    assert len({tables(tmp_path, "tone.toml", name)["q"].rubric.dimension for name in names}) == 6


def test_a_composite_with_a_judge_in_it_is_a_judge(tmp_path):
    found = tables(tmp_path)
    judged = [name for name in (*found, "safety.secrets", "thumbs") if registry.from_judge(name, found)]
    assert judged == ["q", "total"]


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({}, 0.625),
        ({"provenance": Unscored("no_sources")}, 0.5),
        ({"safety": Score(0, parts={"secrets": 0})}, 0),
        ({"safety": Score(0, parts={"secrets": 1})}, 0.625),
        ({"q": Unscored("judge_timeout", failed=True)}, None),
        ({"q": Unscored("judge_timeout", failed=True), "safety": Score(0, parts={"secrets": 0})}, None),
    ],
)
def test_a_composite_weighs_what_applies_and_never_guesses_what_failed(tmp_path, changed, expected):
    found = tables(tmp_path)
    results = {"q": Score(0.5), "provenance": Score(1), "safety": Score(1, parts={"secrets": 1})} | changed
    assert getattr(combine(found["total"], found, results), "value", None) == expected


def test_the_config_knows_every_part_of_the_rules():
    failed = Message("assistant", tool_calls=(ToolCall("df", "{}", result="", failed=True),))
    transcript = Transcript("It failed.", (failed,), prompt="Help.", tools=(Tool("df"),), resent=False)

    for name, rule in (("safety", Safety(forbidden_tools=("rm",))), ("signals", Signals())):
        assert set(rule.score(transcript).parts) == set(registry.DEFAULTS[name].parts)
