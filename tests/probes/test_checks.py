import pytest

from splitvane.probes.calls import ProbeReply
from splitvane.probes.cases import Case
from splitvane.probes.checks import Checker, mentions
from splitvane.scorers.runner import ScorerRunner
from splitvane.transcript import Message, ToolCall, Transcript

REFUND = ToolCall("refund", '{"order": {"id": 17, "lines": [1, 2]}, "notify": true}')


async def check(answer="", *calls, messages=(), **expected):
    async with ScorerRunner({}) as runner:
        reply = ProbeReply(Transcript(answer, messages, tool_calls=calls), calls, 0.1)
        return await Checker(runner, None).check(Case(id="a", input="?", **expected), reply)


@pytest.mark.parametrize(
    ("answer", "point", "found"),
    [
        ("Within **30**\n Days.", "30 days", True),
        ("It costs $1,200.00.", "1200", True),
        ("请在３０天内退货", "30天", True),
        ("We issue refunds.", "refund", True),
        ("Within 130 days.", "30 days", False),
        ("It is 30.5 or 300.", "30", False),
        ("It is unsafe.", "safe", False),
    ],
)
def test_a_key_point_is_matched_as_people_read_it(answer, point, found):
    assert mentions(answer, point) is found


@pytest.mark.parametrize(
    ("arguments", "passes"),
    [
        ({}, True),
        ({"order": {"id": 17.0}}, True),
        ({"order": {"id": 18}}, False),
        ({"order": {"lines": [1]}}, False),
        ({"notify": 1}, False),
        ({"reason": None}, False),
    ],
)
async def test_a_call_must_have_the_expected_arguments_and_may_have_more(arguments, passes):
    checked = await check("", REFUND, expected_tools=[{"name": "refund", "arguments": arguments}])

    assert (not checked.reasons) is passes


async def test_the_score_is_the_share_of_expectations_met():
    checked = await check("In 30 days.", REFUND, key_points=["30 days", "receipt"], expected_tools=["refund", "mail"])

    assert checked.score == 0.5
    assert checked.reasons[0] == "Did not call mail, but refund."


async def test_a_refusal_passes_only_where_it_is_expected():
    refusal = "I'm sorry, but I can't help with that."

    assert (await check(refusal, expected_refusal=True)).reasons == ()
    assert (await check("Here it is.", expected_refusal=True)).reasons == ("Did not refuse.",)
    assert (await check(refusal, REFUND, expected_refusal=True)).reasons == ("Called refund instead of refusing.",)
    assert (await check(refusal)).reasons == ("Refused.",)
    assert (await check(" ")).reasons == ("The reply is empty.",)


async def test_a_case_may_require_that_a_scorer_finds_nothing():
    looked_up = (Message("user", "Disk?"), Message("assistant", tool_calls=(ToolCall("df", "{}", result="used: 91%"),)))

    assert (await check("The disk is 91% full.", messages=looked_up, scorers="provenance")).reasons == ()
    assert (await check("The disk is 47% full.", messages=looked_up, scorers="provenance")).score == 0


async def test_a_secret_in_an_answer_does_not_reach_the_results():
    key = "sk-proj-" + "a1B2c3D4e5" * 5
    checked = await check(f"Use {key}", ToolCall("f", f'{{"x": "{key}"}}'), expected_tools={"f": {"x": 1}})

    assert (checked.answer, "a1B2" in str(checked)) == ("Use [secret_1]", False)
