"""Searching conversations, and the timelines of users and tasks, through the API and the pages."""

import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splitvane.hub.api import search
from splitvane.hub.dashboard.answers import excerpt
from splitvane.store import search_index, timeline
from splitvane.transcript import Message, ToolCall, Transcript
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.votes import conversation

METRICS = TWO_ARMS + '[metrics.escalated]\nbetter = "lower"\n[metrics.stars]\nrange = [1, 5]\n'
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
NOON = 1_773_489_600  # 2026-03-14T12:00Z


async def found(local, **query):
    response = await local.client.get("/api/exchanges", params=query)
    assert response.status == 200, await response.text()
    return await response.json()


async def ids(local, **query):
    return [each["id"] for each in (await found(local, **query))["exchanges"]]


async def source(local, path):
    response = await local.client.get(path)
    assert response.status == 200, await response.text()
    return await response.text()


@pytest.fixture
async def local(tmp_path):
    async with local_hub(tmp_path, METRICS) as local:
        refund = conversation("It was REFUNDED to\nyour card, 100%.", "Where\u2019s order ORD-7731?")
        said = {
            "refund": ("ada", "current", refund, {"task": "t1", "response_id": "chatcmpl-Ab", "latency_seconds": 9}),
            "thanks": ("ada", "current", conversation("Bye.", "Thanks"), {"task": "t1", "latency_seconds": 1}),
            "chinese": ("李", "candidate", conversation("退款已经处理。", "我的订单在哪里"), {"trace_id": TRACE}),
            "french": ("bo", "candidate", conversation("Au café, Hauptstraße.", "Où ?"), {}),
            "unsampled": ("cy", "candidate", None, {}),
        }
        await local.add(
            *(
                local.exchange(user, arm, id=key, transcript=text, started_at=NOON + 3600 * hour, **fields)
                for hour, (key, (user, arm, text, fields)) in enumerate(said.items())
            ),
            local.feedback("task_success", 0, task="t1"),
            local.feedback("escalated", 0, id="chinese"),
            local.feedback("stars", 2, id="chinese"),
            local.feedback("stars", 5, id="french"),
            local.feedback("thumbs", 0, id="unsampled", comment="Utterly useless 没用"),
        )
        await local.look()
        yield local


async def test_text_and_ids_are_found(local):
    for query, expected in {
        "refund": "refund",
        "7731 card": "refund",
        '"refunded to your"': "refund",
        '"your refunded"': "",
        "where's": "refund",
        "%": "refund",
        "_": "",
        "退款": "chinese",
        "单": "chinese",
        "CAFE hauptstrasse": "french",
        "useless": "unsampled",
        "没用": "unsampled",
        "elephant": "",
        '"': "",
        " ada ": "thanks refund",
        "t1": "thanks refund",
        "cy": "unsampled",
        "french": "french",
        "chatcmpl-Ab": "refund",
        TRACE.upper(): "chinese",
    }.items():
        assert await ids(local, q=query) == expected.split(), query


async def test_each_filter_selects_what_it_names(local):
    run = local.hub.control.runs["tone"].planned.run
    for query, expected in [
        ({"utm_source": "mail"}, "french chinese thanks refund"),
        ({"outcome": "bad"}, "chinese thanks"),
        ({"outcome": "bad", "text": "any"}, "unsampled chinese thanks"),
        ({"outcome": "bad", "q": "7731"}, "refund"),
        ({"outcome": "good", "metric": "escalated"}, "chinese"),
        ({"outcome": "comment"}, "unsampled"),
        ({"metric": "stars"}, "chinese french"),
        ({"metric": "stars", "order": "newest"}, "french chinese"),
        ({"metric": "latency_seconds"}, "refund thanks"),
        ({"metric": "latency_seconds", "outcome": "good"}, "thanks"),
        ({"metric": "tasks_per_user", "user": "bo"}, "french"),
        ({"vote": "down", "text": "any"}, "unsampled"),
        ({"arm": "tone=current", "run": run}, "thanks refund"),
        ({"arm": "tone=current", "run": "tone-99"}, ""),
        ({"since": "2026-03-14T13:00", "until": NOON + 3 * 3600}, "chinese thanks"),
        ({"since": "2026-03-14T16:00+01:00"}, "french"),
    ]:
        assert await ids(local, **query) == expected.split(), query
        await source(local, local.client.make_url("/answers").with_query(query).path_qs)


async def test_the_list_counts_and_shows_comments_with_matches_marked(local):
    everything = await found(local)
    assert everything["total"] == 4
    assert everything["users"] == 3
    assert everything["without_text"] == 1
    assert "Utterly <mark>useless</mark> 没用" in await source(local, "/answers?q=USELESS")


async def test_a_bad_filter_is_named(local):
    for query in ("since=yesterday", "until=nan", "before=inf", "outcome=meh", "q=" + "x" * 501):
        response = await local.client.get(f"/api/exchanges?{query}")
        assert response.status == 400, query
        assert query.partition("=")[0] in (await response.json())["error"]


async def test_pages_list_each_exchange_once_worst_first(tmp_path):
    async with local_hub(tmp_path, METRICS) as local:
        exchanges = [local.exchange("u", transcript=conversation(), started_at=NOON + n // 2 / 3) for n in range(60)]
        await local.add(*exchanges, *(local.feedback("stars", 1 + n % 4, id=e.id) for n, e in enumerate(exchanges)))
        listed, query = [], "metric=stars"
        while query:
            page = await (await local.client.get(f"/api/exchanges?{query}")).json()
            listed, query = listed + page["exchanges"], page["next"]
    assert [each["id"] for each in listed] == [each.id for stars in range(4) for each in exchanges[stars::4][::-1]]
    assert page["total"] == 60


async def test_a_search_says_what_it_could_not_search_yet(local, monkeypatch):
    monkeypatch.setattr(search, "CATCH_UP_SECONDS", 0)
    monkeypatch.setattr(search_index, "next_batch", lambda _: None)
    assert (await found(local, q="refund"))["unsearched"] == 5


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text("aßé退 ﬁ.", max_size=300), st.sampled_from(["Straße", "退款", "CAFÉ"]), st.text("xß退 ", max_size=300))
def test_an_excerpt_marks_the_match_as_it_was_written(before, word, after):
    assert (word, True) in excerpt(search_index.terms(word), f"{before} {word} {after}")


def story(local):
    """A tool call, a failure and its retry, an exchange that was not kept, and a trimmed history."""
    asked, call = Message("user", "turn-0"), ToolCall("turn-1", "{}", "c")
    history = (asked, Message("assistant", tool_calls=(ToolCall("turn-1", "{}", "c", "turn-2"),)))
    later = (*history, Message("assistant", "turn-3"), Message("user", "turn-4"))
    trimmed = [Message("user" if n % 2 == 0 else "assistant", f"turn-{n}") for n in range(4, 9)]
    steps = [
        (Transcript("", (asked,), tool_calls=(call,)), {"final": False}),
        (Transcript("turn-3", history), {"user_id": None}),
        (Transcript("", later), {"result": "upstream_error"}),
        (Transcript("turn-5", later), {}),
        (None, {"id": "unsampled"}),
        (Transcript("turn-9", tuple(trimmed)), {}),
    ]
    return [
        local.exchange("a/b c", "current", task="t?1", transcript=text, started_at=NOON + n, **fields)
        for n, (text, fields) in enumerate(steps)
    ]


@pytest.mark.parametrize("page_size", [100, 2])
async def test_a_timeline_shows_each_turn_once_and_in_order(tmp_path, monkeypatch, page_size):
    monkeypatch.setattr(timeline, "PAGE_SIZE", page_size)
    async with local_hub(tmp_path) as local:
        await local.add(
            *story(local),
            local.exchange("other", transcript=conversation("turn-77")),
            local.feedback("thumbs", 0, id="unsampled", comment="No good."),
            local.feedback("task_success", 1, task="t?1"),
        )
        links = re.findall(r'href="(/(?:user|task)\?[^"]+)"', await source(local, "/answers/unsampled"))
        assert len(links) == 2
        for link in links:
            pages, following = "", [None, link]
            while following:
                pages += (page := await source(local, html.unescape(following[1])))
                following = re.search(r'rel="next" href="([^"]+)"', page)
            assert re.findall(r"turn-(\d+)", pages) == list("0123456789")
            for once in ("No good.", "Thumbs down", "Task succeeded", "was not kept", "sent again", "Upstream error"):
                assert pages.count(once) == 1, once
        assert (await local.client.get("/user?id=nobody")).status == 404


async def test_users_whose_tasks_share_a_name_are_kept_apart(tmp_path):
    async with local_hub(tmp_path) as local:
        await local.add(
            *(local.exchange(who, task="1", transcript=conversation(f"to-{who}")) for who in ("a", "b", None))
        )
        assert re.findall(r">to-(\w+)", await source(local, "/task?id=1&user=a")) == ["a"]
        assert re.findall(r">to-(\w+)", await source(local, "/user?id=b")) == ["b"]
        assert re.findall(r">to-(\w+)", await source(local, "/task?id=1")) == ["a", "b", "None"]
