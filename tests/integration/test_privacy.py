"""Nothing private leaves by default: not to a judge, a webhook, a saved report, a case file, the metrics or the log."""

import json

from tests.support.commands import splitvane
from tests.support.judge import mock_judge
from tests.support.needs import eventually
from tests.support.receiver import receiver
from tests.support.serving import serving
from tests.support.upstream import mock_upstream

PRIVATE = {
    "key": "AKIA" + "Q3EGRIV7ZT5W2XLM",
    "password": "opensesame",
    "card": "4111 1111 1111 1111",
    "phone": "4155552671",
    "mobile": "07700 900123",
    "ssn": "078051120",
    "user": "customer-8812",
    "segment": "grace@example.com",
    "pinned": "tester-4471",
    "header": "tenant-b7f3",
    "in the prompt": "sk-" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4",
}
CONFIG = f"""
[alerts]
webhook_url_env = "HOOK"
[experiments.tone]
pin.{PRIVATE["pinned"]} = "candidate"
[experiments.tone.arms.current]
[experiments.tone.arms.candidate]
append = "Call the API with {PRIVATE["in the prompt"]}."
headers.X-Tenant = "{PRIVATE["header"]}"
[scorers.safety]
sample = 1.0
"""
ACCOUNT = {name: PRIVATE[name] for name in ("key", "password", "phone", "ssn")}
MESSAGES = [
    {"role": "user", "content": f"My card is {PRIVATE['card']}. Try {PRIVATE['mobile']}."},
    {
        "role": "assistant",
        "tool_calls": [{"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "c", "content": json.dumps(ACCOUNT)},
]


async def test_no_outlet_holds_a_private_value(tmp_path):
    async with (
        mock_upstream() as upstream,
        mock_judge() as judge,
        receiver() as hook,
        serving(tmp_path, upstream.url, CONFIG + judge.table(), env={"HOOK": hook.url}) as served,
    ):
        upstream.reply(f"Log in with {PRIVATE['password']}. We will ring {PRIVATE['phone']}.")
        for user in (PRIVATE["user"], *(f"user-{number}" for number in range(40))):
            headers = {"X-Splitvane-Segment": PRIVATE["segment"]}
            reply = await served.chat(
                user,
                messages=MESSAGES if user == PRIVATE["user"] else [MESSAGES[0] | {"content": "Hi"}],
                headers=headers,
            )
            vote = {"id": reply.headers["X-Splitvane-Id"], "metric": "thumbs", "value": user != PRIVATE["user"]}
            await served.feedback(vote | {"comment": f"Ring {PRIVATE['mobile']}"})
            upstream.reply("Hello.")
        await eventually(lambda: len(judge.bodies) == 41)
        await splitvane(tmp_path, "cases", "--from", "down", "-o", "cases.jsonl")
        pinned = f'{PRIVATE["pinned"]} = "candidate"'
        served.config_path.write_text(served.config_path.read_text().replace(pinned, pinned.replace("ate", "at")))
        await eventually(lambda: any(alert["name"] == "config_rejected" for alert in hook.received), 60)
        async with served.http.get(f"{served.admin}/report.html") as response:
            saved = await response.text()
        outlets = {
            "judge": json.dumps(judge.bodies),
            "webhook": json.dumps(hook.received),
            "saved report": saved,
            "case file": (tmp_path / "cases.jsonl").read_text(),
            "metrics": await served.metrics(),
            "log": served.log,
        }

    for outlet, text in outlets.items():
        assert [name for name, value in PRIVATE.items() if value in text] == [], outlet
    assert "[card_1]" in outlets["judge"]
    assert "[card_1]" in outlets["case file"]
    assert "Call the API with" in outlets["saved report"]
    assert "splitvane_" in outlets["metrics"]
