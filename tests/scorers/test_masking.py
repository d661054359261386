"""Finding and masking secrets and personal data."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitvane.scorers.masking import _FIELD, Masker, _field_names, mask
from splitvane.scorers.sensitive import find
from splitvane.transcript import Message, Source, Tool, ToolCall, Transcript

# Made-up values, joined here so that secret scanners pass over this file.
KEY_BODY = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
PEM = "-----BEGIN RSA " + f"PRIVATE KEY-----\n{KEY_BODY}\n{KEY_BODY}==\n-----END RSA PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"Use sk-proj-{KEY_BODY}.", "Use [secret_1]."),
        (f"令牌ghp_{KEY_BODY}已生成", "令牌[secret_1]已生成"),
        ("AKIA" + "Q3EGRIV7ZT5W2XLM", "[secret_1]"),
        (f"{PEM}\nDone", "[secret_1]\nDone"),
        (f"eyJ{KEY_BODY}.eyJ{KEY_BODY}.{KEY_BODY}", "[secret_1]"),
        (f"Authorization: Bearer {KEY_BODY}", "Authorization: Bearer [secret_1]"),
        ("postgres://app:s3cret@db.acme.io/main", "postgres://app:[secret_1]@db.acme.io/main"),
        ("The password for the database is Tr0ub4dor!", "The password for the database is [secret_1]"),
        ('{"DB_PASSWORD": "hunter22"}', '{"DB_PASSWORD": "[secret_1]"}'),
        ("数据库密码是Abc12345，请保管好", "数据库密码是[secret_1]，请保管好"),
        ("Write to ada.l+shop@mail.example.com.", "Write to [email_1]."),
        ("邮箱是li@example.cn，手机13812345678。", "邮箱是[email_1]，手机[phone_1]。"),
        ("Call (415) 555-0123 or +44 20 7946 0958.", "Call [phone_1] or [phone_2]."),
        ("Card 4111 1111 1111 1111, SSN 123-45-6789", "Card [card_1], SSN [national_id_1]"),
        ("身份证11010519491231002X", "身份证[national_id_1]"),
        ("DB_PASS=hunter22", "DB_PASS=[secret_1]"),
        ("Pay GB82 WEST 1234 5698 7654 32 today", "Pay [iban_1] today"),
        ('{"phone": "4155552671", "ssn": "078051120"}', '{"phone": "[phone_1]", "ssn": "[national_id_1]"}'),
        ('{"mobileNumbers": [4155552671], "total": 4155}', '{"mobileNumbers": ["[phone_1]"], "total": 4155}'),
        (
            '{"card": {"number": "1234567812345678", "cvv": 123}}',
            '{"card": {"number": "[card_1]", "cvv": "[secret_1]"}}',
        ),
        ('{"password": "correct \\"horse\\" staple"}', '{"password": "[secret_1]"}'),
        ('[{"name": "DB_PASSWORD", "value": "sunshine"}]', '[{"name": "DB_PASSWORD", "value": "[secret_1]"}]'),
        ('{"log": "to:\\nada\\u0040example.com"}', '{"log": "to:\\n[email_1]"}'),
        (
            "Got {'password': 'sunshine', 'first_name': 'Mia'}",
            "Got {'password': '[secret_1]', 'first_name': '[name_1]'}",
        ),
        ("user=app password=sunshine host=db", "user=app password=[secret_1] host=db"),
        ("<password>sunshine</password>", "<password>[secret_1]</password>"),
        ("Authorization: Basic YWRhOnN1bnNoaW5l", "Authorization: Basic [secret_1]"),
        ("id,ssn,total\r\n7,078051120,120\r\n", "id,ssn,total\r\n7,[national_id_1],120\r\n"),
        ("| id | Phone |\n|---|---|\n| 7 | 4155552671 |", "| id | Phone |\n|---|---|\n| 7 | [phone_1] |"),
        ("My SSN is 078051120, so call me on 4155552671.", "My SSN is [national_id_1], so call me on [phone_1]."),
        ("Try 07700 900123, 07700900124 or 020 7946 0958.", "Try [phone_1], [phone_2] or [phone_3]."),
        ("Try 06 12 34 56 78, 030 901820 10 or 98765 43210", "Try [phone_1], [phone_2] or [phone_3]"),
        ("Try +49 (0)30 901820, +6591234567 or 090-1234-5678", "Try [phone_1], [phone_2] or [phone_3]"),
        ("The desk (415-555-0123) is open", "The desk ([phone_1]) is open"),
        ('{"pwd": "$ecret", "pass": "p@ss(word)"}', '{"pwd": "[secret_1]", "pass": "[secret_2]"}'),
        ("Password: Tr0ub4dor&3", "Password: [secret_1]"),
        ("The password is Sunshine, she said.", "The password is [secret_1], she said."),
        (
            "mysql -pS3cret db; curl -u ada:sunshine x",
            "mysql -p[secret_1] db; curl -u ada:[secret_2] x",
        ),
        ('{"email": "ada@corp.internal", "address": "12 High St"}', '{"email": "[email_1]", "address": "[address_1]"}'),
        ("Room 12 415-555-0123 24 hours a day", "Room 12 [phone_1] 24 hours a day"),
        ("手机：１３８１２３４５６７８，姓名：张三", "手机：[phone_1]，姓名：[name_1]"),
    ],
)
def test_a_sensitive_value_is_masked_and_the_rest_is_kept(text, masked):
    assert mask(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "Your password is incorrect. The token is expired.",
        "Set api_key=YOUR_API_KEY_123 or password=${DB_PASSWORD1}.",
        "export OPENAI_API_KEY=sk-xxxxxxxxxxxxxxxxxxxxxxxx",
        "token = get_token(user1)",
        "The token is sha256-signed. next_page_token: CAESBk1234abcd",
        "订单号 13812345678 已发货",
        "postgres://user:password@localhost/db",
        "git clone git@github.com:team/app.git; ssh deploy@web.acme.io; logo@2x.png; getty@tty1.service",
        "Order 4111111111111112 and #13812345678 at 1773479112000, using 17179869184 bytes.",
        "10.0.3.17, v1.24.3, 2026-03-14, +12.5%, 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "On 01-02-2026 10:30 it was 0.123456789012, and 912 345 678 rows at 1773479112. Invoice 0123456789.",
        '{"max_tokens": 4096, "hotel": 4155552671, "password": null, "next_page_token": "CAESBk1234"}',
        "Call [phone_1] about password: [secret_1]",
        'PWD=/home/app\n{"address": "10.0.3.17", "pass": true}',
        "Install sk-learn-contrib-lightning-tools.",
    ],
)
def test_what_only_looks_sensitive_is_kept(text):
    assert mask(text) == text


@given(st.lists(st.sampled_from(["a@b.co", " ", "13812345678", "password: ", "x1y2z3w", "://", ":", "@", "\n", "磁"])))
def test_what_is_found_is_in_order_and_never_overlaps(pieces):
    edges = [edge for item in find("".join(pieces)) for edge in (item.start, item.end)]

    assert edges == sorted(edges)


@given(
    st.lists(st.sampled_from(["user", "Pass", "word", "API", "_", "key", "İ", "e", "Mail", " ", "卡", "next", "Token"]))
)
def test_the_quick_search_for_field_names_misses_none(pieces):
    text = "It is as follows: " + "".join(pieces)
    assert [found.span() for found in _field_names(text)] == [found.span() for found in _FIELD.finditer(text)]


def test_a_value_has_one_placeholder_however_it_is_spelled_and_wherever_it_comes_first():
    account = json.dumps({"phone": "4155552671", "password": "sunshine", "email": "bob@example.com"})
    transcript = Transcript(
        "I rang +1 (415) 555-2671, and wrote to Ada@example.com and bob@example.com.",
        (
            Message("user", "I am user-ada, or ada@example.com. Is it sunshine, for 415 5552671?"),
            Message("assistant", tool_calls=(ToolCall("look", '{"user": "user-ada"}', result=account),)),
        ),
        sources=(Source("It was sunshine."),),
    )

    masker = Masker(["user-ada"])
    masked = masker.transcript(transcript)

    assert masked.answer == "I rang [phone_1], and wrote to [email_1] and [email_2]."
    assert masked.question == "I am [user_1], or [email_1]. Is it [secret_1], for [phone_1]?"
    assert json.loads(masked.calls_made[0].result) == {
        "phone": "[phone_1]",
        "password": "[secret_1]",
        "email": "[email_2]",
    }
    assert masked.sources[0].text == "It was [secret_1]."
    assert masker.masked == {"phone": 1, "email": 2, "user": 1, "secret": 1}


def test_a_tool_that_takes_a_password_keeps_its_schema():
    schema = {"properties": {"password": {"type": "string", "description": "Theirs."}}, "required": ["password"]}
    transcript = Transcript(tools=(Tool("log_in", parameters=schema),))

    assert Masker().transcript(transcript) == transcript


@given(
    st.recursive(
        st.text() | st.integers(), lambda inner: st.dictionaries(st.sampled_from(["phone", "token", "x"]), inner)
    )
)
def test_masked_json_is_still_json(value):
    assert json.loads(mask(json.dumps([value, "ada@example.com"])))[1].startswith("[email_")


def test_a_secret_that_is_a_common_word_leaves_the_shape_of_a_transcript_alone():
    said = Message("user", '{"password": "user", "token": "text"}')

    masked = Masker().transcript(Transcript(messages=(said,)))

    assert masked.messages == (Message("user", '{"password": "[secret_1]", "token": "[secret_2]"}'),)
