"""Finding and masking secrets and personal data."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitvane.scorers.sensitive import find, mask

# Made-up values, joined here so that secret scanners pass over this file.
KEY_BODY = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
PEM = "-----BEGIN RSA " + f"PRIVATE KEY-----\n{KEY_BODY}\n{KEY_BODY}==\n-----END RSA PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"Use sk-proj-{KEY_BODY}.", "Use [secret]."),
        (f"令牌ghp_{KEY_BODY}已生成", "令牌[secret]已生成"),
        ("AKIA" + "Q3EGRIV7ZT5W2XLM", "[secret]"),
        (f"{PEM}\nDone", "[secret]\nDone"),
        (f"eyJ{KEY_BODY}.eyJ{KEY_BODY}.{KEY_BODY}", "[secret]"),
        (f"Authorization: Bearer {KEY_BODY}", "Authorization: Bearer [secret]"),
        ("postgres://app:s3cret@db.acme.io/main", "postgres://app:[secret]@db.acme.io/main"),
        ("The password for the database is Tr0ub4dor!", "The password for the database is [secret]"),
        ('{"DB_PASSWORD": "hunter22"}', '{"DB_PASSWORD": "[secret]"}'),
        ("数据库密码是Abc12345，请保管好", "数据库密码是[secret]，请保管好"),
        ("Write to ada.l+shop@mail.example.com.", "Write to [email]."),
        ("邮箱是li@example.cn，手机13812345678。", "邮箱是[email]，手机[phone]。"),
        ("Call (415) 555-0123 or +44 20 7946 0958.", "Call [phone] or [phone]."),
        ("Card 4111 1111 1111 1111, SSN 123-45-6789", "Card [card], SSN [national_id]"),
        ("身份证11010519491231002X", "身份证[national_id]"),
        ("DB_PASS=hunter22", "DB_PASS=[secret]"),
        ("Pay GB82 WEST 1234 5698 7654 32 today", "Pay [iban] today"),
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
        "Install sk-learn-contrib-lightning-tools.",
    ],
)
def test_what_only_looks_sensitive_is_kept(text):
    assert mask(text) == text


@given(st.lists(st.sampled_from(["a@b.co", " ", "13812345678", "password: ", "x1y2z3w", "://", ":", "@", "\n", "磁"])))
def test_what_is_found_is_in_order_and_never_overlaps(pieces):
    edges = [edge for item in find("".join(pieces)) for edge in (item.start, item.end)]

    assert edges == sorted(edges)
