"""Delivering alerts to a webhook."""

import asyncio

import pytest
from structlog.testing import capture_logs

from splitvane.store import alerts
from tests.support.history import DAY, NO_EXPERIMENT, History
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.needs import eventually, free_port
from tests.support.receiver import deliver, fire_and_resolve, receiver

HOOKED = NO_EXPERIMENT + '[alerts]\nwebhook_url_env = "HOOK"\ndashboard_url = "https://splitvane.example"\n'
NO_ROLLBACK = TWO_ARMS.replace("[exp", "[experiments.tone]\nauto_rollback = false\n[exp", 1)


@pytest.fixture
async def hook(monkeypatch):
    async with receiver() as made:
        monkeypatch.setenv("HOOK", made.url)
        yield made


async def test_an_incident_is_posted_once_as_it_fires_and_once_as_it_resolves(tmp_path, hook):
    async with local_hub(tmp_path, HOOKED) as local:
        history, sending = History(local), asyncio.create_task(local.service.monitor.run())
        for days, level in ((3, 0.84), (0.5, 0.4), (0.5, 0.4), (1, 1.0)):
            await history.live(days, task_success=level)
            await local.look()
        await eventually(lambda: len(hook.received) == 2)
        sending.cancel()

    fired, resolved = hook.received
    assert (fired["status"], fired["name"], fired["metric"]) == ("firing", "degradation", "task_success")
    assert fired["example_urls"][0] == f"https://splitvane.example/answers/{fired['examples'][0]}"
    assert (resolved["status"], resolved["id"]) == ("resolved", fired["id"])


async def test_an_incident_long_past_pages_nobody(tmp_path, hook):
    async with local_hub(tmp_path, HOOKED) as local:
        history = History(local)
        for days, level in ((3, 0.84), (0.5, 0.4), (4, 0.95)):
            await history.live(days, task_success=level)
        assert len((await local.look()).alerts) == 1
        await deliver(local, 2)
    assert not hook.attempts


async def test_messages_back_off_outlive_a_restart_and_keep_their_order(tmp_path, hook):
    hook.status = 503
    async with local_hub(tmp_path, HOOKED) as local:
        await fire_and_resolve(local)
        assert await deliver(local, 4) == [1, 2, 4, 8]
        assert "it answered 503" in (await local.look()).notices[-1].message
    hook.status = 200
    async with local_hub(tmp_path, HOOKED, local.clock) as local:
        await local.look()
        await deliver(local, 4)
    assert [each["status"] for each in hook.received] == ["firing", "resolved"]


async def test_retry_after_is_honoured(tmp_path, hook):
    hook.status, hook.headers = 429, {"Retry-After": "30"}
    async with local_hub(tmp_path, HOOKED) as local:
        await fire_and_resolve(local)
        assert [await local.service.monitor.webhooks.deliver() for _ in range(2)] == [30, 30]
    assert hook.attempts == 1


async def test_a_redirect_is_not_followed(tmp_path, hook):
    async with receiver() as elsewhere, local_hub(tmp_path, HOOKED) as local:
        hook.status, hook.headers = 307, {"Location": elsewhere.url}
        await fire_and_resolve(local)
        await deliver(local, 1)
    assert (hook.attempts, elsewhere.attempts) == (1, 0)


@pytest.mark.parametrize(("status", "age", "attempts"), [(400, 0, 5), (503, 2 * DAY, 1)])
async def test_a_hopeless_message_is_counted_and_does_not_hold_up_the_next(tmp_path, hook, status, age, attempts):
    hook.status = status
    async with local_hub(tmp_path, HOOKED) as local:
        await fire_and_resolve(local)
        local.clock.time += age
        await deliver(local, attempts)
        hook.status = 200
        await deliver(local, 2)
        series = await (await local.client.get("/metrics")).text()

    assert [each["status"] for each in hook.received] == ["resolved"]
    assert 'splitvane_webhook_attempts_total{channel="webhook",result="abandoned"} 1.0' in series


async def test_the_address_is_in_no_log_report_or_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK", f"http://127.0.0.1:{free_port()}/T0PSECRET")
    async with local_hub(tmp_path, HOOKED) as local:
        with capture_logs() as logs:
            await fire_and_resolve(local)
            await deliver(local, 1)
        report = await local.look()

    assert "ClientConnectorError" in report.notices[-1].message
    assert "T0PSECRET" not in f"{logs}{report}"
    assert not any(b"T0PSECRET" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


async def test_a_variable_that_is_not_set_is_named_before_any_alert(tmp_path):
    async with local_hub(tmp_path, HOOKED) as local:
        assert "set HOOK to an HTTP address" in (await local.look()).notices[-1].message


async def test_a_slack_compatible_address_gets_text_that_stays_text(tmp_path, hook):
    async with local_hub(tmp_path, HOOKED.replace("webhook_url", "slack_url")) as local:
        await fire_and_resolve(local, "<!channel> & *more*")
        await deliver(local, 2)

    fired, resolved = hook.received
    assert fired["text"].startswith("Firing: config rejected. &lt;!channel&gt; &amp; *more*\n")
    assert resolved["text"].startswith("Resolved")


async def test_a_slack_message_that_an_earlier_version_queued_is_still_sent(tmp_path, hook):
    async with local_hub(tmp_path, HOOKED.replace("webhook_url", "slack_url")) as local:
        await local.hub.store.write(alerts.save, [], [alerts.OutboxMessage("slack", '{"text": "Old"}', local.clock())])
        await deliver(local, 1)
    assert hook.received == [{"text": "Old"}]


async def test_an_arm_is_named_only_once_the_other_has_held_and_the_alert_is_sent_again_as_that_changes(tmp_path, hook):
    async with local_hub(tmp_path, HOOKED.replace(NO_EXPERIMENT, NO_ROLLBACK)) as local:
        history = History(local)
        await history.live(3, 800, ["current", "candidate"], task_success=0.84)
        for arm, count, level in (("current", 60, 0), ("candidate", 5, 1), ("candidate", 60, 1), ("candidate", 60, 0)):
            await history.live(0.002, count / 0.002, [arm], task_success=level)
            await local.look()
        await deliver(local, 8)
    messages = [each for each in hook.received if each["name"] == "degradation"]

    assert [each["arms"] for each in messages] == [[], ["tone=current"], ["tone=candidate", "tone=current"]]
    assert [each["update"] for each in messages] == [0, 1, 2]
    assert "arm of tone" not in messages[0]["summary"]
    assert len({each["id"] for each in messages}) == 1
