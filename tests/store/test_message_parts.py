"""Each message is stored once, from the worker to the store, and every exchange reads back whole."""

import json
import random
from contextlib import asynccontextmanager, closing

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splitvane.bus.journal import Journal
from splitvane.clock import DAY
from splitvane.hub.retention import expiry_clock, service
from splitvane.plan import Change
from splitvane.protocols.apis import MODEL_APIS
from splitvane.protocols.reading import ReplyReader
from splitvane.protocols.request import Request
from splitvane.proxy.messages import MessageCache
from splitvane.proxy.recorder import Recorder
from splitvane.records import Exchange
from splitvane.store import message_parts, texts
from splitvane.store.database import scalar
from splitvane.transcript import Message, Tool, ToolCall, Transcript, read_split
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.journals import journalled
from tests.support.proxy import transcript_in
from tests.support.upstream import completion

CHAT = MODEL_APIS["chat"]
LIMIT = 2**24
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Look it up.", "parameters": {}}}]


@pytest.fixture
async def local(tmp_path, monkeypatch):
    monkeypatch.setattr(expiry_clock, "CONFIRM_SECONDS", 0)
    monkeypatch.setattr(service, "LOCAL_RESEND_SECONDS", 0)
    async with local_hub(tmp_path, TWO_ARMS + "[transcripts]\nmax_megabytes = 1") as running:
        yield running


def reading_of(api, reply):
    reading = ReplyReader(api.reply())
    reading.feed(json.dumps(reply).encode())
    reading.end()
    return reading


class Conversation:
    """One user's growing chat, with the transcript that each call must read back as."""

    def __init__(self, local, user, size=100, prompt="Help."):
        self.local, self.user, self.size, self.chance = local, user, size, random.Random(user)
        self.messages, self.expected = [{"role": "system", "content": prompt}], {}

    def call(self, cache, *, admitted=True):
        self.local.clock.time += 1
        question, answer = (self.chance.randbytes(self.size // 2).hex() for _ in range(2))
        self.messages.append({"role": "user", "content": question})
        self.body = json.dumps({"model": "m", "messages": self.messages, "tools": TOOLS}).encode()
        self.messages.append({"role": "assistant", "content": answer})
        record, reading = self.local.exchange(self.user), reading_of(CHAT, completion(answer))
        record.transcript = cache.split(record, Request(CHAT, self.body), (), reading, LIMIT)
        self.expected[record.id] = reading.transcript(CHAT, self.body)
        if admitted:
            assert cache.admit(record.transcript)
        return record

    async def stored(self):
        return await self.local.hub.store.read(texts.transcripts, list(self.expected))


def following(local):
    """A worker's cache, which a new plan empties."""
    cache = MessageCache()
    local.hub.control.listeners.append(cache.clear)
    return cache


def on_disk(local):
    return b"".join(path.read_bytes() for path in local.hub.config.data.rglob("*") if path.is_file())


def bodies(*records):
    return [part.body for each in records for part in read_split(each.transcript).new_parts if part.body]


WORDS = st.text(max_size=8)
CALLS = st.builds(ToolCall, st.just("look"), st.just('{"a":1}'), st.sampled_from("ab"), WORDS)
TURNS = st.builds(Message, st.just("user"), WORDS) | st.builds(Message, st.just("assistant"), WORDS, st.tuples(CALLS))
CHANGES = st.sampled_from([(), (Change(append="More."),), (Change(prompt="New."),), (Change(swap=("Help", "Aid")),)])


@settings(max_examples=30)
@given(st.sampled_from(sorted(MODEL_APIS)), st.lists(TURNS, max_size=30), CHANGES, st.booleans(), st.integers(0, 3))
def test_a_split_transcript_joins_to_the_whole_one_in_every_api(name, turns, changes, has_prompt, system_at):
    api = MODEL_APIS[name]
    body = api.write("m", api.write_messages([Message("user", "Hi"), *turns]), [api.write_tool(Tool("look", "Look."))])
    if has_prompt:
        api.add_prompt(body, "Help.")
    if system_at:
        body[api.history_field].insert(system_at, {"role": "system", "content": [{"type": "text", "text": "Help on."}]})
    data, reading, record = json.dumps(body).encode(), reading_of(api, completion()), Exchange("e", 0)

    record.transcript = MessageCache().split(record, Request(api, data), changes, reading, LIMIT)

    assert transcript_in(record) == reading.transcript(api, data, changes)


@pytest.mark.parametrize("size", [200, 6000])
async def test_200_calls_through_several_workers_are_stored_in_about_their_own_size(local, size):
    talk, caches = Conversation(local, "ada", size), [MessageCache(), MessageCache()]
    records = []
    for number in range(200):
        if number == 120:
            caches[0] = MessageCache()
        records.append(talk.call(talk.chance.choice(caches)))
    await local.add(*records[:150])
    await local.add(*records[150:])

    stored = "SELECT sum(size) FROM (SELECT size FROM texts UNION ALL SELECT size FROM message_parts)"
    assert await talk.stored() == talk.expected
    assert await local.hub.store.read(scalar, stored) < (0.7 if size > 1000 else 1.8) * len(talk.body)


async def test_a_transcript_whose_answer_is_lost_is_missing_and_not_empty(local):
    talk = Conversation(local, "ada", 400)
    first, second = (talk.call(MessageCache()) for _ in range(2))
    await local.add(first, second)
    answer_key = read_split(second.transcript).part_keys[-1]

    await local.hub.store.write(scalar, f"DELETE FROM message_parts WHERE key = {answer_key}")

    assert await talk.stored() == {first.id: talk.expected[first.id]}


async def test_users_share_only_the_prompt_and_the_tools(local):
    cache, ada, bo = MessageCache(), Conversation(local, "ada"), Conversation(local, "bo")
    bo.chance = random.Random("ada")

    first, second = (read_split(talk.call(cache).transcript) for talk in (ada, bo))

    assert ada.messages == bo.messages
    assert first.part_keys[:2] == second.part_keys[:2]
    assert set(first.part_keys[2:]).isdisjoint(second.part_keys)


def test_images_credentials_and_moving_cache_markers_are_not_sent():
    api, cache, record = MODEL_APIS["messages"], MessageCache(), Exchange("e", 0)
    image = {"type": "image", "source": {"type": "base64", "data": "PIXELS"}}
    sent = []
    for marker in ({"cache_control": {"type": "ephemeral"}}, {}):
        turn = {"role": "user", "content": [image, {"type": "text", "text": "Look.", **marker}]}
        body = {"messages": [turn], "mcp_servers": [{"authorization_token": "SECRET"}]}
        record.transcript = cache.split(record, Request(api, json.dumps(body).encode()), (), reading_of(api, {}), LIMIT)
        sent.append(record.transcript)
        cache.admit(record.transcript)

    assert b"Look." in sent[0]
    assert b"PIXELS" not in sent[0]
    assert b"SECRET" not in sent[0]
    assert read_split(sent[1]).new_parts == []


@asynccontextmanager
async def recording(folder):
    folder.mkdir()
    with closing(Journal(folder, 2**30)) as journal:
        async with Recorder(journal) as recorder:
            yield journal, recorder


async def test_after_a_shed_batch_every_stored_transcript_is_whole(local, tmp_path):
    talk = Conversation(local, "ada", 200_000)
    async with recording(tmp_path / "worker") as (journal, recorder):
        journal.limit_bytes = 300_000
        recorder.exchange(shed := talk.call(recorder.messages, admitted=False))
        made_before_the_loss = talk.call(recorder.messages, admitted=False)
        await recorder.commit()
        journal.limit_bytes = 2**30
        recorder.exchange(made_before_the_loss)
        recorder.exchange(later := talk.call(recorder.messages, admitted=False))
        await recorder.commit()
        batch = journalled(journal)
    await local.add(*batch.exchanges)

    assert [each.id for each in batch.exchanges] == [shed.id, made_before_the_loss.id, later.id]
    assert batch.counts["transcripts_dropped"] == 2
    assert await talk.stored() == {later.id: talk.expected[later.id]}


async def test_a_transcript_whose_earlier_batch_was_lost_says_so_until_the_parts_come_again(local):
    talk, cache = Conversation(local, "ada"), following(local)
    talk.call(cache)
    await local.add(second := talk.call(cache), counts={"batches_lost": 1})
    assert (await talk.stored())[second.id].cut

    await local.service.retention.expire()
    await local.add(talk.call(cache))

    assert (await talk.stored())[second.id] == talk.expected[second.id]


async def test_forget_removes_the_user_s_parts_and_prompt_and_a_continued_conversation_is_whole(local):
    cache = following(local)
    ada, bo = Conversation(local, "ada", prompt="Ada is a nurse."), Conversation(local, "bo")
    hers, his = [ada.call(cache) for _ in range(3)], [bo.call(cache) for _ in range(3)]
    await local.add(*hers, *his)

    await local.client.post("/api/forget", json={"user": "ada"})

    assert [body in on_disk(local) for body in bodies(*hers)] == [False, True, *[False] * 5]
    assert await bo.stored() == bo.expected
    await local.add(anew := ada.call(cache))
    assert await ada.stored() == {anew.id: ada.expected[anew.id]}


async def test_a_dropped_exchange_takes_no_prompt_from_others_and_leaves_no_message(local):
    cache, ada, bo = following(local), Conversation(local, "ada"), Conversation(local, "bo")
    local.clock.time += 5
    await local.client.post("/api/forget", json={"user": "ada"})
    local.clock.time -= 5
    await local.add(late := ada.call(cache), bo.call(cache))
    local.clock.time += 5

    await local.service.retention.expire()

    assert await bo.stored() == bo.expected
    assert bodies(late)[-1] not in on_disk(local)


async def test_a_message_expires_with_the_last_transcript_that_has_it(local):
    talk, cache = Conversation(local, "ada"), following(local)
    await local.add(first := talk.call(cache), second := talk.call(cache))
    local.clock.time += 10 * DAY
    del talk.messages[1:3]
    await local.add(third := talk.call(cache))

    for days in (21, 2):
        local.clock.time += days * DAY
        await local.service.retention.expire()

    assert await talk.stored() == {third.id: talk.expected[third.id]}
    assert [body in on_disk(local) for body in bodies(first, second)] == [True, True, False, False, True]
    for days in (10, 2):
        local.clock.time += days * DAY
        await local.service.retention.expire()
    assert not await local.hub.store.read(message_parts.any_stored)


async def test_the_size_cap_counts_messages_once_and_keeps_whole_transcripts(local):
    cache, talks = following(local), [Conversation(local, f"user-{n}", 30_000) for n in range(6)]
    await local.add(*(talk.call(cache) for talk in talks for _ in range(8)))

    await local.service.retention.expire()

    stored = "SELECT sum(size) FROM (SELECT size FROM texts UNION ALL SELECT size FROM message_parts)"
    assert 0.6 * 2**20 < await local.hub.store.read(scalar, stored) <= 0.75 * 2**20
    assert await talks[0].stored() == {}
    assert await talks[-1].stored() == talks[-1].expected


async def test_an_export_holds_few_whole_transcripts_at_once_however_small_they_are_stored(local, monkeypatch):
    talk, cache, read = Conversation(local, "ada", 1000), MessageCache(), []
    await local.add(*(talk.call(cache) for _ in range(20)))
    monkeypatch.setattr(texts, "PART_BYTES", 100_000)
    transcripts = texts.transcripts
    monkeypatch.setattr(texts, "transcripts", lambda db, ids: read.append(len(ids)) or transcripts(db, ids))

    response = await local.client.post("/api/export", json={"subject": "transcripts", "format": "jsonl"})

    rows = map(json.loads, (await response.read()).splitlines())
    assert {row["id"]: msgspec.convert(row["transcript"], Transcript) for row in rows} == talk.expected
    assert len(read) >= 4


async def test_a_damaged_part_or_transcript_costs_only_itself(local):
    cache, ada, bo = MessageCache(), Conversation(local, "ada"), Conversation(local, "bo")
    await local.add(first := ada.call(cache), second := ada.call(cache), bo.call(cache))
    damage = f"""UPDATE texts SET body = 'x' WHERE exchange_id = '{first.id}';
        UPDATE message_parts SET body = 'x' WHERE key = {read_split(first.transcript).new_parts[2].key}"""
    await local.hub.store.write(scalar, damage)

    assert {key: each.cut for key, each in (await ada.stored()).items()} == {second.id: True}
    assert await bo.stored() == bo.expected
