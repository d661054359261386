"""Alerts as chats, pagers and e-mail receive them. Each service's address is pointed at a receiver on loopback."""

import asyncio
import email
import email.policy
import socket

import pytest
from apprise.plugins import dingtalk, feishu, pagerduty, slack

from tests.support.history import NO_EXPERIMENT
from tests.support.hub import local_hub
from tests.support.receiver import deliver, fire_and_resolve, receiver

CONFIG = NO_EXPERIMENT + '[alerts]\napprise_url_env = "CHAT"\n'
FEISHU, DINGTALK = "feishu://abcdef", "dingtalk://abcdef123456"
MARKUP = '<!channel> <at user_id="all"></at> <b>[a](b)</b> for ada@example.com'


@pytest.fixture
async def chat(monkeypatch):
    resolve = socket.getaddrinfo

    def loopback_only(host, *rest, **named):
        assert host == "127.0.0.1"
        return resolve(host, *rest, **named)

    async with receiver() as made:
        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(slack.NotifySlack, "webhook_url", made.url)
        monkeypatch.setattr(feishu.NotifyFeishu, "notify_url", made.url)
        monkeypatch.setattr(dingtalk.NotifyDingTalk, "notify_url", made.url)
        monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", made.url)
        yield made


async def sent(tmp_path, monkeypatch, address, config=CONFIG, attempts=2):
    """Fire and resolve one alert, and return the report after so many attempts to deliver."""
    monkeypatch.setenv("CHAT", address)
    async with local_hub(tmp_path, config) as local:
        await fire_and_resolve(local, MARKUP)
        await deliver(local, attempts)
        return await local.look()


async def test_the_slack_setting_takes_slacks_own_address_and_text_stays_text(tmp_path, monkeypatch, chat):
    chat.reply = "ok"
    address = "https://hooks.slack.com/services/T000/B000/secret"
    await sent(tmp_path, monkeypatch, address, CONFIG.replace("apprise", "slack"))
    fired, resolved = (each["attachments"][0] for each in chat.received)

    assert fired["title"] == "Firing: config rejected"
    assert fired["text"].startswith("&lt;!channel&gt; ")
    assert "for [email_1]" in fired["text"]
    assert resolved["title"].startswith("Resolved")


async def test_feishu_gets_plain_text_that_mentions_nobody(tmp_path, monkeypatch, chat):
    await sent(tmp_path, monkeypatch, FEISHU)
    assert chat.received[0]["msg_type"] == "text"
    assert "<at " not in chat.received[0]["content"]["text"]


async def test_pagerduty_gets_one_incident_which_the_resolution_closes(tmp_path, monkeypatch, chat):
    await sent(tmp_path, monkeypatch, "pagerduty://integration@apikey")
    fired, resolved = chat.received

    assert [fired["event_action"], resolved["event_action"]] == ["trigger", "resolve"]
    assert fired["dedup_key"] == resolved["dedup_key"]


async def test_teams_gets_its_markdown_escaped(tmp_path, monkeypatch, chat):
    async with receiver(tls=True) as teams:
        host = teams.url.split("/")[2]
        await sent(tmp_path, monkeypatch, f"workflows://{host}/workflow/signature?verify=no")
    card = teams.received[0]["attachments"][0]["content"]

    assert r"\[a\]\(b\)" in card["body"][-1]["text"]
    assert "entities" not in card["msteams"]


async def test_email_is_plain_text(tmp_path, monkeypatch, chat):
    mails = []

    async def smtp(reader, writer):
        writer.write(b"220 ready\r\n")
        async for line in reader:
            if line.upper().startswith(b"DATA"):
                writer.write(b"354 go on\r\n")
                mails.append(
                    email.message_from_bytes(await reader.readuntil(b"\r\n.\r\n"), policy=email.policy.default)
                )
            writer.write(b"250 ok\r\n")
        writer.close()

    monkeypatch.setattr(socket, "getfqdn", lambda *_: "localhost")
    async with await asyncio.start_server(smtp, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        await sent(tmp_path, monkeypatch, f"mailto://127.0.0.1:{port}?from=hub@example.com&to=ops@example.com")

    assert mails[0]["Subject"] == "Firing: config rejected"
    assert mails[0].get_content_type() == "text/plain"


@pytest.mark.parametrize("setting", ["apprise", "webhook", "slack"])
@pytest.mark.parametrize(("address", "reply"), [(FEISHU, '{"code": 19024}'), (DINGTALK, '{"errcode": 310000}')])
async def test_a_refusal_with_status_200_is_a_failure(tmp_path, monkeypatch, chat, setting, address, reply):
    chat.reply = reply
    address = address if setting == "apprise" else chat.url
    report = await sent(tmp_path, monkeypatch, address, CONFIG.replace("apprise", setting))

    assert "Alerts are not reaching" in report.notices[-1].message
    assert "Resolved" not in str(chat.received)


async def test_a_broken_address_does_not_hold_up_another(tmp_path, monkeypatch, chat):
    chat.reply = '{"code": 0, "errcode": 310000}'
    await sent(tmp_path, monkeypatch, f"{DINGTALK} {FEISHU}")
    assert [each["content"]["text"][:6] for each in chat.received if "msg_type" in each] == ["Firing", "Resolv"]


async def test_an_address_that_apprise_does_not_know_is_named_without_being_shown(tmp_path, monkeypatch, chat):
    report = await sent(tmp_path, monkeypatch, "nosuch://T0PSECRET", attempts=0)
    assert report.notices[-1].message.startswith("Alerts cannot be sent: set CHAT to an Apprise address")
