import pytest

from splitvane.analysis.metrics import FEEDBACK, Metric
from splitvane.hub.api.search import read_selection
from splitvane.store import answers, scores
from splitvane.store.scores import ScoreRow
from tests.support.hub import local_hub
from tests.support.votes import conversation


def score(key, value, severity=None, *, version="new", metric="rule"):
    return ScoreRow(key, "rule", version, metric, value, None, False, severity, 0)


@pytest.fixture
async def hub(tmp_path):
    async with local_hub(tmp_path) as hub:
        kept = {"transcript": conversation()}
        await hub.add(
            hub.exchange("u", "current", id="liked", segment="it's", **kept),
            hub.exchange("u", "candidate", id="disliked", segment="billing", **kept),
            hub.exchange("u", "candidate", id="changed-mind", **kept),
            hub.exchange("u", id="lookalike", arms={"overtone": "candidate-2"}, **kept),
            hub.exchange("u", id="tool-step", final=False, **kept),
            hub.exchange("u", id="failed", result="upstream_error", **kept),
            hub.exchange("u", "candidate", id="unsampled"),
            hub.feedback("thumbs", 1, id="liked"),
            hub.feedback("thumbs", 0, id="disliked", comment="No."),
            hub.feedback("thumbs", 0, id="changed-mind"),
            hub.feedback("thumbs", 1, id="changed-mind"),
            hub.feedback("thumbs", 0, id="unsampled"),
        )
        rows = [
            score("liked", 1),
            score("liked", 0, "hard", version="old"),
            score("liked", 0, metric="rule.part"),
            score("disliked", 0.5, "soft"),
            score("changed-mind", None),
            score("tool-step", 0, "hard"),
        ]
        await hub.hub.store.write(scores.add, rows)
        await hub.look()
        yield hub


async def page(hub, **selected):
    metrics = FEEDBACK | {name: Metric(name, "rule") for name in ("rule", "rule.part")}
    return await hub.hub.store.read(
        answers.page, read_selection({name: str(value) for name, value in selected.items()}), {"rule": "new"}, metrics
    )


async def test_each_filter_selects_what_it_names(hub):
    for selected, expected in [
        ({}, "liked disliked changed-mind lookalike failed"),
        ({"arm": "tone=candidate"}, "disliked changed-mind"),
        ({"segment": "it's"}, "liked"),
        ({"vote": "up"}, "liked changed-mind"),
        ({"vote": "down"}, "disliked"),
        ({"vote": "comment"}, "disliked"),
        ({"scorer": "rule"}, "liked disliked tool-step"),
        ({"below": 1}, "disliked tool-step"),
        ({"below": 0.5}, "tool-step"),
        ({"scorer": "rule.part", "below": 0.5}, "liked"),
        ({"finding": "any"}, "disliked tool-step"),
        ({"finding": "hard"}, "tool-step"),
        ({"finding": "any", "vote": "down", "arm": "tone=candidate", "segment": "billing"}, "disliked"),
    ]:
        assert {each.id for each in (await page(hub, **selected)).answers} == set(expected.split()), selected


async def test_an_answer_is_listed_with_its_vote_and_current_scores_after_its_text_has_gone(hub):
    await hub.hub.store.write(lambda db: db.execute("DELETE FROM texts").fetchall())
    (listed,) = (await page(hub, segment="billing")).answers
    assert listed.answer is None
    assert [(each.value, each.comment) for each in listed.feedback] == [(0, None)]
    assert listed.scores == [answers.ListedScore("rule", 0.5, "soft")]


async def test_the_next_page_is_not_shifted_by_new_traffic(tmp_path):
    async with local_hub(tmp_path) as hub:
        exchanges = [hub.exchange("u", transcript=conversation(), started_at=1e9 + n // 2 / 3) for n in range(50)]
        await hub.add(*exchanges)
        first = await page(hub)
        await hub.add(hub.exchange("u", transcript=conversation()))
        second = await page(hub, before=first.next.before, before_id=first.next.before_id)
    assert [each.id for each in first.answers + second.answers] == [each.id for each in reversed(exchanges)]
    assert second.next is None
