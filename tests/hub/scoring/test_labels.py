"""The labelling queue, labels and calibration, through the API of a real hub."""

import json

import pytest

from splitvane.scorers import registry
from splitvane.store import erasure, labels, scores
from splitvane.store.database import scalar
from splitvane.transcript import Transcript
from tests.support.hub import TWO_ARMS, local_hub

CONFIG = TWO_ARMS + '[scorers.quality]\nkind = "judge"\nbase_url = "http://127.0.0.1:9"\nmodel = "m"\n'
SAID = Transcript("Hello.", prompt="Be brief.", caller_prompt="Be kind.")


@pytest.fixture
async def hub(tmp_path):
    async with local_hub(tmp_path, CONFIG) as local:
        yield local


async def judged(hub, users, arm, value=1.0, each=1, transcript=SAID):
    made = [hub.exchange(f"{arm}-{user}", arm, transcript=transcript) for user in users for _ in range(each)]
    version = registry.version("quality", hub.hub.config.scorers)
    await hub.add(*made)
    new = [scores.ScoreRow(one.id, "quality", version, "quality", value, None, False, None, 0) for one in made]
    await hub.hub.store.write(scores.add, new)
    return made


async def label(hub, rater, score, *ids):
    given = [{"id": key, "rater": rater, "score": score} for key in ids]
    return await (await hub.client.post("/api/labels", json={"labels": given})).json()


async def offered(hub, rater):
    return await (await hub.client.get("/api/labels/next", params={"rater": rater})).json()


async def label_all(hub, rater):
    seen = []
    while item := (await offered(hub, rater))["item"]:
        seen.append(item["id"])
        await label(hub, rater, 3, item["id"])
    return seen


async def test_the_queue_is_blind_and_shuffled_with_one_answer_a_user(hub):
    made = await judged(hub, range(15), "current", each=3) + await judged(hub, range(15), "candidate", each=3)
    users = {exchange.id: exchange.user_id for exchange in made}

    first = await offered(hub, "Ada")
    assert first == await offered(hub, " ada ")
    assert json.dumps(first["item"]["transcript"]) == '{"answer": "Hello."}'
    assert (set(first["item"]), first["rubric"]["scale"]) == ({"id", "transcript"}, 3)

    seen = await label_all(hub, "ada")
    assert sorted(users[key] for key in seen) == sorted(set(users.values()))
    assert len({users[key].partition("-")[0] for key in seen[:15]}) == 2
    assert (await offered(hub, "ada"))["labelled"] == 30


async def test_a_share_of_the_answers_goes_to_three_raters_and_no_more(hub):
    await label(hub, "ada", 3, *(exchange.id for exchange in await judged(hub, range(80), "current")))

    second, third, fourth = [await label_all(hub, rater) for rater in ("bob", "cy", "di")]

    assert 3 < len(second) < 35
    assert (set(third), fourth) == (set(second), [])
    assert (await (await hub.client.get("/api/calibration")).json())["shared_items"] == len(second)


async def test_transcripts_that_outlived_their_neighbours_are_not_offered(hub):
    await judged(hub, ["kept for its vote"], "current")
    hub.clock.time += 1
    await judged(hub, ["expired"], "current", transcript=None)
    hub.clock.time += 1
    (recent,) = await judged(hub, ["recent"], "current")
    assert await label_all(hub, "ada") == [recent.id]


async def test_a_label_replaces_its_raters_last_and_goes_with_its_user(hub):
    (exchange,) = await judged(hub, ["x"], "current")
    assert await label(hub, "ada", 1, exchange.id, "nonsense") == {"stored": 1, "unknown": ["nonsense"]}
    await label(hub, "Ada", 2, exchange.id)
    assert "runs from 1 to 3" in (await label(hub, "ada", 5, exchange.id))["error"]
    assert await hub.hub.store.read(scalar, "SELECT list(value) FROM labels") == [0.5]

    await hub.hub.store.write(erasure.forget, exchange.user_id, hub.clock())
    assert await hub.hub.store.read(labels.count, "quality", "ada") == 0


async def test_calibration_corrects_an_arm_that_only_the_judge_prefers(hub):
    assert (await (await hub.client.get("/api/calibration")).json())["sentences"] == ["No answers are labelled yet."]
    current = await judged(hub, range(100), "current", 0.5)
    candidate = await judged(hub, range(100), "candidate", 1.0, each=2)
    await label(hub, "ada", 2, *(exchange.id for exchange in current[:40]))
    await label(hub, "ada", 1, *(exchange.id for exchange in candidate[:80]))

    result = await (await hub.client.get("/api/calibration", params={"scorer": "quality"})).json()

    arm = result["experiments"]["tone"]["candidate"]
    assert (arm["labels"], arm["users"], arm["judge_difference"], arm["difference"]) == (40, 100, 0.5, -0.5)
    assert result["judge"]["agreement"] == pytest.approx(1 / 3)
    assert result["sentences"][-1].endswith("worse.")


async def test_true_and_false_are_the_best_and_the_worst_score(hub):
    good, bad = await judged(hub, range(2), "current")

    await label(hub, "ada", True, good.id)
    await label(hub, "ada", False, bad.id)

    judge = (await (await hub.client.get("/api/calibration")).json())["judge"]
    assert (judge["agreement"], judge["sensitivity"], judge["specificity"]) == (0.5, 1, 0)
