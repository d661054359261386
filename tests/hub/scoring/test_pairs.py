import json

import pytest

from splitvane.clock import DAY
from splitvane.records import Evidence, ShadowReply
from splitvane.store import expiry
from splitvane.transcript import Message, Tool, ToolCall, Transcript, pack
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.judge import mock_judge, record

SHADOWED = TWO_ARMS + "[experiments.tone]\nshadow = 1.0\nshadow_calls_per_day = 5\n"
PAIRS = "/api/experiments/tone/pairs"


def is_choice(body):
    return "Which of two replies" in body["messages"][0]["content"]


def likes_good(body):
    text = record(body)["reply"]["text"]
    if not is_choice(body):
        return 3 if "good" in text else 1
    first, second = ("good" in reply["text"] for reply in json.loads(text).values())
    return 2 + second - first


@pytest.fixture
async def judge():
    async with mock_judge(likes_good) as judge:
        yield judge


@pytest.fixture
async def hub(tmp_path, judge):
    async with local_hub(tmp_path, SHADOWED + judge.table(more="calls_per_minute = 1e6")) as hub:
        yield hub


def pair(hub, user, served="A good one.", shadow="A poor one.", **reply):
    planned = hub.hub.control.run_of("tone").planned
    asked = Transcript(served, (Message("user", "Help"),), prompt="Control's prompt")
    live = hub.exchange(user, "current", transcript=asked, answer_chars=len(served))
    text = pack({"challenger": Transcript(shadow, prompt="Be brief.", **reply)})
    link = ShadowReply(live.id, "tone", planned.comparison("shadow", planned.arm("candidate")), text)
    return live, hub.exchange(user, "candidate", shadow=link, answer_chars=len(shadow), cost_usd=0.01)


async def shadow_result(hub, *pairs):
    await hub.add(*(each for both in pairs for each in both))
    while not await hub.service.pairing.score():
        pass
    await hub.service.pairing.apply_caps()
    return (await hub.look()).experiments["tone"].arms["candidate"].shadow


async def get(hub, path):
    return await (await hub.client.get(path)).json()


async def test_a_worse_shadow_is_found_and_enters_no_live_result(hub):
    result = await shadow_result(hub, *(pair(hub, f"u{n}") for n in range(20)))

    live = hub.hub.report.experiments["tone"]
    assert (result.pairs, result.losses, result.finding) == (20, 20, "worse")
    assert result.metrics["quality"].difference == -1
    assert hub.hub.report.exchanges == 20
    assert live.arms["candidate"].exchanges == 0
    assert live.state == "running"


async def test_a_shadow_that_meets_a_warm_cache_is_not_called_better_on_cost_or_time(hub):
    pairs = [pair(hub, f"u{n}", "Same.", "Same.") for n in range(40)]
    for n, (served, shadow) in enumerate(pairs):
        served.cost_usd, shadow.cost_usd = 0.01 + n / 1e4, 0.002
        served.latency_seconds, shadow.latency_seconds = 2 + n / 100, 1.0

    result = await shadow_result(hub, *pairs)

    assert result.metrics["cost_usd"].movement == "lower"
    assert result.metrics["latency_seconds"].movement == "lower"
    assert any("prompt cache" in note for note in result.notes)


async def test_a_judge_that_always_picks_the_first_gives_ties_and_sees_no_prompt(hub, judge):
    judge.answer = lambda body: 1

    result = await shadow_result(hub, pair(hub, "ada", shadow="", tool_calls=(ToolCall("refund"),)))

    assert result.ties == 1
    assert result.tools_differ == 1
    assert sum(map(is_choice, judge.bodies)) == 2
    assert "Be brief" not in json.dumps(judge.bodies)


async def test_the_largest_losses_come_first_and_stay_text(hub):
    await shadow_result(hub, pair(hub, "ada", "Poor.", "So good."), pair(hub, "bo", shadow="<b>Poor.</b>"))

    listed = await get(hub, PAIRS)

    assert [each["challenger"]["answer"] for each in listed] == ["<b>Poor.</b>", "So good."]
    assert "&lt;b&gt;Poor" in await (await hub.client.get("/experiments/tone/pairs")).text()


async def test_pairs_are_listed_after_their_experiment_has_left_the_config(hub):
    await shadow_result(hub, pair(hub, "ada", "Poor.", "So good."), pair(hub, "bo"))

    await hub.reconfigure('upstream = "http://127.0.0.1:9"\n')
    await hub.look()

    assert len(await get(hub, PAIRS)) == 2
    assert [each["challenger"]["answer"] for each in await get(hub, f"{PAIRS}?outcome=wins")] == ["So good."]


async def test_blind_ratings_correct_the_judge(hub):
    changed = (Tool("refund", "The challenger's own prompt for it."),)
    await shadow_result(hub, *(pair(hub, f"u{n}", tool_changes=changed) for n in range(30)))
    sides = []

    while offered := await get(hub, f"{PAIRS}/next?rater=ada"):
        assert "prompt" not in json.dumps(offered)
        sides.append("a" if "poor" in offered["a"]["answer"] else "b")
        rating = {key: offered[key] for key in ("id", "comparison")} | {"rater": "ada", "choice": sides[-1]}
        await hub.client.post("/api/pairs/ratings", json=rating)

    result = await shadow_result(hub)
    assert set(sides) == {"a", "b"}
    assert result.preference.difference == -1
    assert result.corrected_preference.difference == 1


async def test_forget_erases_a_users_pairs_and_a_shadow_that_comes_late(hub):
    served, late = pair(hub, "ada")
    await shadow_result(hub, pair(hub, "ada"), pair(hub, "bo"), [served])
    hub.clock.time += 1

    await hub.client.post("/api/forget", json={"user": "ada"})

    assert (await shadow_result(hub, [late])).pairs == 1
    assert await hub.hub.store.read(lambda db: len(db.execute("FROM texts WHERE kind = 'pair'").fetchall())) == 1


async def test_the_text_of_a_pair_expires_and_its_figures_stay(hub):
    await shadow_result(hub, pair(hub, "ada"))

    await hub.hub.store.write(expiry.expire, hub.clock() + 2 * DAY, hub.clock() + DAY, 1e9, 0)

    (listed,) = await get(hub, PAIRS)
    assert listed["challenger"] is None
    assert listed["figures"]["preference"] == -1


async def test_the_plan_stops_a_shadow_at_its_cap_until_the_next_day(hub):
    await shadow_result(hub, *(pair(hub, "ada", "Same.", "Same.") for _ in range(5)))
    assert hub.hub.control.plan.capped_shadows == {"tone": hub.clock() // DAY}

    hub.clock.time += DAY
    await shadow_result(hub)

    assert hub.hub.control.plan.capped_shadows == {}


async def test_an_edited_arm_starts_its_pairs_afresh(hub):
    await shadow_result(hub, pair(hub, "ada"))

    await hub.reconfigure(hub.config_path.read_text().replace("Be brief.", "Be kind."))

    assert (await shadow_result(hub)).pairs == 0


async def test_a_shadow_with_no_pairs_says_why(hub):
    await hub.add(counts={"shadow_unsafe": 7})
    await hub.look()

    assert "7 shadow calls not made, because their request could act" in (await shadow_result(hub)).notes[0]


async def test_while_nobody_is_enrolled_the_headline_gives_the_next_step(tmp_path):
    async with local_hub(tmp_path, SHADOWED + "traffic = 0.0") as hub:
        assert "`splitvane replay tone`" in (await hub.look()).experiments["tone"].reason


async def test_evidence_that_an_agent_posts_for_the_served_answer_gives_it_no_advantage(hub):
    served, shadow = pair(hub, "ada", "Same.", "Same.")
    served.protocol = "agent"
    posted = Evidence(served.id, hub.clock(), (ToolCall("df", result="91%"),))

    result = await shadow_result(hub, (served, shadow, posted))

    assert result.tools_differ == 0
    assert result.ties == 1
