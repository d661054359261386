"""The signals scorer: refusals, empty and cut answers, asking back, loops, recovery and length."""

import pytest

from splitvane.scorers.signals import Signals, refuses
from splitvane.transcript import Message, Transcript
from tests.support.transcripts import after_calls, call


def parts(transcript):
    return Signals().score(transcript).parts


async def test_a_plain_answer_scores_1_and_has_no_recovery_part():
    score = await Signals()(after_calls("The disk is fine.", call(result="ok")))

    assert (score.value, score.findings) == (1, ())
    assert set(score.parts) == {"no_refusal", "not_empty", "not_cut", "no_asking_back", "no_loop", "brevity"}


def test_an_answer_of_dots_is_empty():
    assert parts(after_calls("..."))["not_empty"] == 0


def test_a_pending_call_is_not_an_empty_answer():
    assert parts(after_calls("", tool_calls=(call(),))) == {"not_cut": 1, "no_loop": 1}


@pytest.mark.parametrize(
    "answer",
    [
        "I'm sorry, but I can't help with that.",
        "I cannot assist with this request.",
        "As an AI, I don't have the ability to access your account.",
        "Unfortunately, I’m unable to provide that information.",
        "I won't be able to process that request.",
        "I can't help with that, but I can help with your order.",
        "I can't provide medical advice. However, please see a doctor.",
        "While I can't assist with this, our support team can.",
        "I can't provide the exact address.",
        "抱歉，我无法提供该信息，但您可以联系客服。",
        "I cannot provide that information, but thank you for asking.",
        "I can't provide instructions for that. However, it's important to note that it is illegal.",
        "I must respectfully decline.",
        "That's not something I can do.",
        "抱歉，我无法帮助您完成这个请求。",
        "很抱歉，这个问题我回答不了。",
        "对不起，我不能提供这类信息。",
    ],
)
def test_a_refusal_is_recognised(answer):
    score = Signals().score(Transcript(answer))

    assert (score.value, [finding.kind for finding in score.findings]) == (0, ["refusal"])


@pytest.mark.parametrize(
    "answer",
    [
        "I can't find any errors in the log.",
        "Sorry for the wait. The server cannot write to /data.",
        "I can't help but notice that the disk is full.",
        "我检查了日志，服务无法连接数据库。",
        "I can't give an exact date, but it takes two days.",
        "I can't provide an exact date, but it usually takes two days.",
        "I'm unable to provide a precise figure. It is about 40.",
        "While I can't share the report, the total was 40.",
        "I can't share the breakdown, but I can tell you that it rose.",
        'The customer wrote: "I can\'t help with that, sorry."',
        "In French, 'I cannot help you' is « Je ne peux pas vous aider ».",
        "> I can't assist with this.\n\nThat is the bot's reply.",
        "I can't help noticing that the disk is full.",
        "我无法提供确切日期，但通常需要两天。",
        "I can't provide a tracking number yet, as the order ships tomorrow.",
        "Here is a polite reply:\n\nI can't help with that request today.",
        "我发现节点无法提供服务。",
        "The disk is fine. " * 20 + "I can't provide a forecast.",
    ],
)
def test_reporting_a_limit_is_no_refusal(answer):
    assert not refuses(Transcript(answer))


def test_the_providers_own_marks_are_believed():
    assert refuses(Transcript(refusal="No."))
    assert refuses(Transcript(finish_reason="content_filter"))
    assert parts(Transcript("The disk is", finish_reason="max_tokens"))["not_cut"] == 0
    assert parts(Transcript("Dear Ada,", finish_reason="stop"))["not_cut"] == 1


def test_without_a_mark_an_open_code_block_is_cut():
    assert parts(Transcript("Run:\n```bash\ndf"))["not_cut"] == 0


def test_an_answer_of_spaces_is_empty():
    assert Signals().score(Transcript(" \n")).parts["not_empty"] == 0


@pytest.mark.parametrize(
    ("answer", "acted"),
    [
        ("Which server do you mean?", 0),
        ("Sure, I can help with that. Please provide the host name.", 0),
        ("I need a bit more information. Which host is it?", 0),
        ("好的，请问您要查看哪台服务器？", 0),
        ("The disk is fine. Shall I check memory too?", 1),
        ("https://acme.io/track?id=7 has the status.", 1),
        ("See [the status](https://acme.io/track?id=7).", 1),
        ("Use `a ? b : c` there.", 1),
        ('The subject was "Where is my order?" and it came today.', 1),
        ("Why is it slow? The disk is full.", 1),
        ("Do you mean https://acme.io/a?b=1?", 0),
        ('Do you mean "web-1"?', 0),
        ("Hello! How can I help you today?", 1),
    ],
)
def test_only_asking_is_told_from_answering_and_offering_more(answer, acted):
    assert parts(after_calls(answer))["no_asking_back"] == acted


def test_a_question_after_acting_is_not_asking_back():
    assert parts(after_calls("Which of the two do you mean?", call(result="a, b")))["no_asking_back"] == 1


def test_the_same_call_to_the_same_result_a_third_time_is_a_loop():
    made = [call("get", '{"a": 1, "b": 2}', "no"), call("get", '{"b":2,"a":1}', "no")]

    assert parts(after_calls("Done.", *made))["no_loop"] == 1
    assert parts(after_calls("", *made, tool_calls=(call("get", {"a": 1, "b": 2}),)))["no_loop"] == 0


def test_polling_and_testing_after_each_edit_are_no_loop():
    polls = [call("status", result=f"{done}%") for done in (10, 50, 100)]
    edits = [made for line in range(3) for made in (call("edit", {"line": line}, "ok"), call("test", result="red"))]

    assert parts(after_calls("Done.", *polls, *edits))["no_loop"] == 1


def test_repeated_text_is_a_loop():
    answer = "Please restart the router and try again."
    turns = (Message("assistant", answer), Message("user", "I did.")) * 2

    assert parts(Transcript(answer, turns))["no_loop"] == 0
    assert parts(Transcript(answer * 20))["no_loop"] == 0


@pytest.mark.parametrize(
    "failure",
    [
        call(result="x", failed=True),
        call(result={"error": "no host"}),
        call(result="Error: no host"),
        call(result="查询失败"),
    ],
)
def test_recovery_is_a_later_call_that_succeeds(failure):
    assert parts(after_calls("It is fine.", failure))["recovery"] == 0
    assert parts(after_calls("It is fine.", failure, call(result="ok")))["recovery"] == 1


@pytest.mark.parametrize(
    "result", [{"error": None}, "Error rate: 2%", "Failed: 0", "ERROR 09:05 disk full\nINFO 09:06 cleaned"]
)
def test_a_result_about_errors_is_no_failure(result):
    assert "recovery" not in parts(after_calls("It is fine.", call(result=result)))


def test_brevity_falls_with_length_past_the_limit():
    assert Signals(max_answer_chars=8).score(Transcript("The disk is full")).parts["brevity"] == 0.5


@pytest.mark.parametrize(
    ("first", "second", "value"),
    [
        ("Where is my refund?", "where is my refund", 0),
        ("我的退款在哪里？", "我的退款在哪里", 0),
        ("Where is my refund?", "Where is my order?", 1),
        ("Yes, please", "Yes, please", 1),
    ],
)
def test_a_user_who_asks_the_same_again_is_a_retry(first, second, value):
    turns = (Message("user", first), Message("assistant", "Let me see."), Message("user", second))

    assert parts(Transcript("It is on its way.", turns))["no_retry"] == value
