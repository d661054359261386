import json

import pytest

from splitvane.protocols.feedback import FeedbackBody
from splitvane.protocols.identity import named, user_named
from tests.support.proxy import proxied, question


def claude_code(session, account="a1"):
    return json.dumps({"device_id": "d1", "account_uuid": account, "session_id": session})


@pytest.mark.parametrize(
    ("given", "user"),
    [
        (claude_code("s7"), "a1"),
        (claude_code("s7", account=""), "d1"),
        ("user_ab12_account_a1_session_s7", "a1"),
        ("user_ab12_account__session_s7", "ab12"),
        ('{"session_id": "s7"}', '{"session_id": "s7"}'),
        ("session_planner", "session_planner"),
        ("Nan", "Nan"),
        ("nonesuch", "nonesuch"),
        (0, "0"),
    ],
)
def test_an_id_names_one_user_whatever_the_session(given, user):
    assert user_named(given) == user


@pytest.mark.parametrize(
    "given",
    [
        *("None", "null", "NULL", "undefined", "NaN", "nil", "<nil>", "(null)", "[object Object]", "N/A", "-"),
        *("anonymous", "AnonymousUser", "user-None", "user_undefined", "{user_id}", "${USER_ID}", "{{ user.id }}"),
        "00000000-0000-0000-0000-000000000000",
    ],
)
def test_what_a_program_sends_for_a_missing_id_names_nobody(given):
    assert user_named(given) is None
    assert named(given) is None


async def test_twenty_sessions_are_one_user_in_one_arm_whom_feedback_can_name(tmp_path):
    async with proxied(tmp_path) as (_, proxy):
        for session in range(20):
            body = question(metadata={"user_id": claude_code(f"s{session}")})
            await proxy.record(await proxy.post(body, headers={"X-Splitvane-User": "undefined"}))

    assert {record.user_id for record in proxy.records.exchanges.values()} == {"a1"}
    assert len({record.arms["tone"] for record in proxy.records.exchanges.values()}) == 1
    assert FeedbackBody(user=claude_code("s3"), metric="thumbs", value=True).user == "a1"


async def test_a_placeholder_is_no_user_and_no_task(tmp_path):
    async with proxied(tmp_path) as (_, proxy):
        record = await proxy.record(await proxy.post(question(user="None"), headers={"X-Splitvane-Task": "null"}))

    assert record.user_id is None
    assert record.task is None
    assert not record.runs
