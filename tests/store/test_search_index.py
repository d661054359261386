"""Searchable copies follow the text that they were made from: into the store, and out of it."""

import random

import pytest

from splitvane.clock import DAY
from splitvane.hub.retention import expiry_clock, service
from splitvane.proxy.messages import MessageCache
from splitvane.store import answers, erasure, search_filters, search_index
from splitvane.store.database import scalar
from splitvane.transcript import Message, ToolCall, Transcript
from tests.store.test_message_parts import Conversation
from tests.store.test_upgrade import expected, upgraded  # noqa: F401
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.votes import conversation

COPIES = "SELECT count(*) FROM texts WHERE kind = 'search'"


@pytest.fixture
async def local(tmp_path, monkeypatch):
    monkeypatch.setattr(expiry_clock, "CONFIRM_SECONDS", 0)
    monkeypatch.setattr(service, "LOCAL_RESEND_SECONDS", 0)
    async with local_hub(tmp_path, TWO_ARMS + "[transcripts]\nmax_megabytes = 1\nkeep_days = 2") as running:
        yield running


async def found(local, query):
    page = await (await local.client.get("/api/exchanges", params={"q": query})).json()
    assert page["unsearched"] == 0
    return [each["id"] for each in page["exchanges"]]


def on_disk(local):
    return b"".join(path.read_bytes() for path in local.hub.config.data.rglob("*") if path.is_file())


async def add_secrets(local):
    exchange = local.exchange("ada", transcript=conversation("zanzibar", "quagga"))
    await local.add(exchange, local.feedback("thumbs", 0, id=exchange.id, comment="xylophone"))
    return exchange


async def test_forget_removes_the_copies_and_their_bytes(local):
    await add_secrets(local)
    await local.add(kept := local.exchange("bo", transcript=conversation("wombat")))
    assert await found(local, "xylophone")

    await local.client.post("/api/forget", json={"user": "ada"})

    assert await local.hub.store.read(scalar, COPIES) == 1
    assert await found(local, "wombat") == [kept.id]
    assert [word for word in (b"zanzibar", b"quagga", b"xylophone", b"wombat") if word in on_disk(local)] == [b"wombat"]


async def test_text_that_is_erased_while_it_is_being_copied_does_not_come_back(local):
    await add_secrets(local)
    batch = await local.hub.store.read(search_index.next_batch)
    await local.hub.store.write(erasure.forget, "ada", local.clock())
    await local.hub.store.write(search_index.add, batch)
    assert await local.hub.store.read(scalar, COPIES) == 0


async def test_a_copy_expires_with_its_text_however_late_it_was_made(local):
    exchange = await add_secrets(local)
    local.clock.time += 1.9 * DAY
    assert await found(local, "quagga") == [exchange.id]

    for days in (0.2, 0, 1.1, 0):
        local.clock.time += days * DAY
        await local.service.retention.expire()

    assert await found(local, "quagga") == []
    assert await found(local, "xylophone") == []
    assert b"quagga" not in on_disk(local)


async def test_copies_count_towards_the_cap_and_go_with_their_transcripts(local):
    talks = [Conversation(local, f"user-{number}", 6000) for number in range(120)]
    await local.add(*(talk.call(MessageCache()) for talk in talks))
    await local.service.retention.expire()
    assert await found(local, talks[0].messages[1]["content"][:30])

    await local.service.retention.expire()

    kept = await local.hub.store.read(scalar, "SELECT count(*) FROM texts WHERE kind = 'transcript'")
    assert 0 < kept < 120
    assert await local.hub.store.read(scalar, COPIES) == kept


async def test_a_long_conversation_is_found_turn_by_turn_and_stays_near_its_own_size(local, monkeypatch):
    monkeypatch.setattr(search_index, "BATCH_ROWS", 64)
    talk, cache = Conversation(local, "ada", 6000), MessageCache()
    await local.add(*(records := [talk.call(cache) for _ in range(200)]))
    await local.service.search.catch_up()

    assert await found(local, talk.messages[1 + 2 * 70]["content"][100:130]) == [records[70].id]
    stored = "SELECT sum(size) FROM (SELECT size FROM texts UNION ALL SELECT size FROM message_parts)"
    assert await local.hub.store.read(scalar, stored) < 1.5 * len(talk.body)


async def test_the_steps_between_a_question_and_its_answer_are_not_found_by_it(local):
    call = ToolCall("look", "{}", "c", "found")
    asked, step = Message("user", "quagga"), Message("assistant", tool_calls=(call,))
    await local.add(
        local.exchange("u", id="1", transcript=Transcript("", (asked,), tool_calls=(call,)), final=False),
        local.exchange("u", id="2", transcript=Transcript("", (asked, step), tool_calls=(call,)), final=False),
        local.exchange("u", id="3", transcript=Transcript("Done.", (asked, step, step))),
    )
    assert await found(local, "quagga") == ["3", "1"]


async def test_the_transcripts_of_the_first_release_are_searched(tmp_path, expected):  # noqa: F811
    async with upgraded(tmp_path, expected) as local:
        await local.service.search.catch_up()
        first = (await (await local.client.get("/api/exchanges")).json())["exchanges"][0]
        assert first["id"] in await found(local, f'"{first["answer"][:100]}"')
        originals = "SELECT count(*) FROM texts WHERE kind IN ('transcript', 'comment')"
        assert await local.hub.store.read(scalar, COPIES) == await local.hub.store.read(scalar, originals)


async def test_filters_skip_periods_and_never_a_match(local, monkeypatch):
    monkeypatch.setattr(search_filters, "PERIOD_COPIES", 8)
    monkeypatch.setattr(search_index, "MOST_SCANS", 2)
    chance, said = random.Random(1), {}
    # The second round arrives late, into periods that have their filters. Some times are shared.
    for _ in range(2):
        for number in range(40):
            text = " ".join("".join(chance.choices("abcdefgh退款", k=chance.randint(1, 9))) for _ in range(5))
            exchange = local.exchange("u", transcript=conversation(text, "?"), started_at=local.clock() + number // 3)
            said[exchange.id] = text, exchange
        await local.add(*(exchange for _, exchange in list(said.values())[-40:]))
        await local.service.search.catch_up()

    for text, _ in chance.sample(list(said.values()), 15):
        part = text[(start := chance.randrange(len(text) - 7)) : start + 7].strip()
        assert set(await found(local, f'"{part}"')) == {key for key, (each, _) in said.items() if part in each}, part
    assert len(await local.hub.store.read(search_filters.candidates, ["a"])) > 5
    assert len(await local.hub.store.read(search_filters.candidates, ["hippopotamus"])) == 1


async def test_a_filter_keeps_no_trace_of_erased_words(local, monkeypatch):
    monkeypatch.setattr(search_filters, "PERIOD_COPIES", 4)
    await local.add(local.exchange("ada", transcript=conversation("hippopotamus")))
    await local.add(*(local.exchange("bo", transcript=conversation(), started_at=local.clock() + n) for n in range(12)))
    await local.service.search.catch_up()
    filters = "SELECT list(since ORDER BY since) FROM search_filters"
    before = await local.hub.store.read(scalar, filters)

    await local.client.post("/api/forget", json={"user": "ada"})

    assert await local.hub.store.read(scalar, filters) == before[1:]
    assert len(await found(local, "disk")) == 12
    await local.service.search.catch_up()
    assert len(await local.hub.store.read(search_filters.candidates, ["hippopotamus"])) == 1


async def test_a_common_word_has_a_lower_bound_for_its_count_and_every_page(local, monkeypatch):
    monkeypatch.setattr(search_filters, "PERIOD_COPIES", 15)
    monkeypatch.setattr(answers, "RECENT_PERIODS", 3)
    await local.add(*(local.exchange("u", transcript=conversation(), started_at=local.clock() + n) for n in range(110)))
    pages = [await (await local.client.get("/api/exchanges?q=disk")).json()]
    while pages[-1]["next"]:
        pages.append(await (await local.client.get(f"/api/exchanges?{pages[-1]['next']}")).json())

    assert not pages[0]["is_exact"]
    assert 25 < pages[0]["total"] < 110
    assert len({each["id"] for page in pages for each in page["exchanges"]}) == 110
    assert "<b>At least" in await (await local.client.get("/answers?q=disk")).text()
    assert "<b>110 exchanges" in await (await local.client.get("/answers?q=disk&count=all")).text()
