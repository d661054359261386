"""Explanations, from stored traffic to the API, the command, the page and a delivered alert."""

import asyncio
import json
import re
from random import Random

import pytest
from click.testing import CliRunner

from splitvane.cli.main import main
from splitvane.transcript import Message, ToolCall, Transcript
from tests.support.history import DAY, NO_EXPERIMENT, named
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.needs import free_port
from tests.support.receiver import deliver, receiver

QUESTIONS = {
    "refund": ("I want a refund for my {}", "How do I get a refund on the {}?", "Refund the {}, I am ada@example.com"),
    "parcel": ("Where is the parcel with my {}?", "My {} parcel is late", "Track the parcel of the {}"),
    "size": ("Which size of {} fits me?", "Is the {} true to size?", "Size chart for the {} please"),
    "login": ("I forgot my password", "Reset my password so I can see the {}", "The password is not accepted"),
}
PROMPT = "You work for a shop. Be kind."


class Shop:
    def __init__(self, local):
        self.local, self.rng, self.topics = local, Random(0), {}

    async def serve(self, count, success, *, days=0.1, arms=(None,), prompt=PROMPT, result=None, answer=None, **fields):
        """`success`, `result` and `answer` are functions of the topic and the arm."""
        local, rng, records = self.local, self.rng, []
        for _ in range(count):
            local.clock.time += days * DAY / count
            topic, arm = rng.choice(list(QUESTIONS)), rng.choice(arms)
            question = rng.choice(QUESTIONS[topic]).format(rng.choice(["coat", "hat", "lamp", "desk", "bag"]))
            call = ToolCall("search", "{}", "1", result(topic, arm) if result else '{"hits": ["a page"]}')
            turns = (Message("user", question), Message("assistant", tool_calls=(call,)))
            dated = f"Today is {local.clock() // DAY % 28 + 1:.0f} March 2027. {prompt}"
            transcript = Transcript(answer(topic, arm) if answer else "Here you are.", turns, dated)
            exchange = local.exchange(f"user-{len(self.topics)}", arm, transcript=transcript, **fields)
            self.topics[exchange.id] = topic
            records += [exchange, local.feedback("task_success", rng.random() < success(topic, arm), id=exchange.id)]
            records[-1].value = float(records[-1].value)
        await local.add(*records)

    async def explain(self, **query):
        return await (await self.local.client.get("/api/explain", params=query, raise_for_status=True)).json()


@pytest.fixture
async def shop(tmp_path):
    async with local_hub(tmp_path, NO_EXPERIMENT) as local:
        yield Shop(local)


async def test_the_failing_topic_is_the_one_finding_with_no_personal_data_in_its_title(shop):
    await shop.serve(500, lambda topic, _: 0.4 if topic == "refund" else 0.9)
    (finding,) = (await shop.explain(metric="task_success"))["findings"]

    assert "“refund”" in finding["title"]
    assert "ada" not in finding["title"]
    assert finding["size"] == pytest.approx(125, abs=30)
    assert {shop.topics[each] for each in finding["examples"]} == {"refund"}
    assert finding["interval"][0] < -0.5 < finding["interval"][1]


async def test_with_nothing_planted_nothing_stands_out_and_too_little_says_so(shop):
    assert "so far there are none" in (await shop.explain())["summary"]
    await shop.serve(600, lambda *_: 0.9)
    assert (await shop.explain())["findings"] == []


async def test_one_users_bad_run_is_no_finding(shop):
    await shop.serve(300, lambda *_: 0.9)
    await shop.serve(90, lambda *_: 0.0, user_id="angry", segment="vip")
    await shop.serve(10, lambda *_: 0.9, segment="vip")
    assert (await shop.explain())["findings"] == []


async def test_a_measured_metric_is_explained_too(shop):
    await shop.serve(100, lambda *_: 1, latency_seconds=1.0, model="small")
    await shop.serve(30, lambda *_: 1, latency_seconds=9.0, model="large")
    (finding,) = (await shop.explain(metric="latency_seconds"))["findings"]
    assert finding["summary"].startswith("Answers from the model large: time per task is 9.00 s in these")


@pytest.mark.parametrize(
    ("query", "status", "message"),
    [
        ({"metric": "task-success"}, 404, 'Did you mean "task_success"?'),
        ({"experiment": "tone"}, 404, "no experiment"),
        ({"alert": "latest"}, 404, "no degradation alert"),
        ({"arm": "candidate"}, 400, "needs its experiment"),
        ({"metrics": "thumbs"}, 400, 'Did you mean "metric"?'),
    ],
)
async def test_a_bad_question_is_told_what_to_do(shop, query, status, message):
    response = await shop.local.client.get("/api/explain", params=query)
    assert response.status == status
    assert message in (await response.json())["error"]


async def test_a_harmed_topic_is_named_beside_ship_but_not_in_a_saved_report(tmp_path):
    config = TWO_ARMS.replace("[exp", '[experiments.tone]\ngoal = "task_success"\nmin_days = 0\n[exp', 1)
    config += '[experiments.other]\nmatch.model = "unused"\narms = { current = {}, cheap = { model = "small" } }\n'
    async with local_hub(tmp_path, config) as local:
        shop = Shop(local)
        await shop.serve(
            1200,
            lambda topic, arm: 0.6 if arm == "current" else 0.2 if topic == "login" else 0.97,
            arms=("current", "candidate"),
            answer=lambda _, arm: "Which order?" if shop.rng.random() < (0.2, 0.4)[arm == "candidate"] else "Done.",
        )
        findings = (await shop.explain(experiment="tone"))["findings"]
        result = local.hub.report.experiments["tone"]
        paths = ("/experiments/tone", "/report.html", "/report.html?experiment=other")
        live, saved, other = [await (await local.client.get(path, raise_for_status=True)).text() for path in paths]

    assert (findings[0]["claim"], findings[0]["arm"]) == ("harmed", "candidate")
    assert "Replies that ask the user a question" in [each["title"] for each in findings]
    assert result.verdict == "ship"
    assert "“password”" in result.harmed_group
    assert "“password”" in live
    assert "“password”" not in saved
    assert "candidate is proven to harm one group" in saved
    assert "candidate" not in other


async def test_an_empty_search_is_what_changed(shop):
    await shop.serve(500, lambda *_: 0.9, days=2)
    empty = lambda topic, _: '{"hits": []}' if topic in ("size", "login") and shop.rng.random() < 0.9 else "A page."  # noqa: E731
    await shop.serve(200, lambda topic, _: 0.2 if topic in ("size", "login") else 0.9, result=empty)
    found = await shop.explain(alert="latest")

    assert found["findings"][0]["title"] == "Tasks in which the tool search came back empty"
    assert found["summary"].endswith("The fall is within topics and segments.")


async def test_a_delivered_alert_names_a_changed_prompt_and_model_and_all_its_links_work(tmp_path, monkeypatch):
    config = NO_EXPERIMENT + '[alerts]\nwebhook_url_env = "HOOK"\ndashboard_url = "https://hub.example"\n'
    async with receiver() as hook, local_hub(tmp_path, config) as local:
        monkeypatch.setenv("HOOK", hook.url)
        shop = Shop(local)
        await shop.serve(500, lambda *_: 0.9, days=2, model="big")
        await shop.serve(120, lambda *_: 0.4, prompt="You work for a shop. Be <b>curt</b>.", model="small")
        top = (await shop.explain(alert="latest"))["findings"][0]
        await deliver(local, 1)
        (message,) = hook.received
        links = re.findall(r'https://hub\.example([^"]+)', json.dumps(message))
        pages = [await (await local.client.get(link, raise_for_status=True)).text() for link in links]
        full = re.search(r'href="(/explain[^"#]+list=bad)', pages[-1])[1].replace("&amp;", "&")
        everything = await (await local.client.get(full, raise_for_status=True)).text()
        added = await local.client.post("/api/cases/several", json={"ids": top["examples"]}, raise_for_status=True)

        assert (await added.json())["added"] > 1
        assert named(local.hub.report)[0].finding == message["finding"]

    assert "Be <b>curt</b>." in message["finding"]
    assert "the model small" in message["finding"]
    assert top["diff"] == ["- Be kind.", "+ Be <b>curt</b>."]
    assert len(links) == 7
    assert all("Here you are." in page for page in pages[1:])
    assert "<b>curt" not in pages[-1]
    assert everything.count('href="/answers/') > 60
    assert not any(b"model small" in path.read_bytes() for path in tmp_path.rglob("store*") if path.is_file())


async def test_a_kept_finding_is_sought_afresh_once_a_user_is_forgotten(shop):
    await shop.serve(400, lambda *_: 0.95, days=2)
    await shop.serve(60, lambda *_: 0.0, days=0.01, prompt="Call the customer Grace.")
    assert "Grace" in named(await shop.local.look())[0].finding

    await shop.local.hub.store.write(lambda db: db.execute("DELETE FROM texts"))
    await shop.local.client.post("/api/forget", json={"user": "user-459"}, raise_for_status=True)
    assert "Grace" not in str(await shop.local.look())


async def test_the_command_reads_the_store_with_no_hub_running(tmp_path):
    async with local_hub(tmp_path, f'admin = "127.0.0.1:{free_port()}"\n' + NO_EXPERIMENT) as local:
        await Shop(local).serve(300, lambda topic, _: 0.3 if topic == "parcel" else 0.9)
    result = await asyncio.to_thread(CliRunner().invoke, main, ["explain", "-c", str(local.config_path)])
    assert "\n1. Questions with words like “parcel”" in result.stdout
