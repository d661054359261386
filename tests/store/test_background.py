"""A background Response and its polls, from the real proxy into the real store."""

import pytest

from splitvane.store import background, erasure, expiry, texts
from splitvane.store.database import rows
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.proxy import proxied
from tests.support.replies import response, said
from tests.support.upstream import sse

ASKED = {"model": "gpt-5", "input": "Is it full?", "background": True}
USAGE = {"input_tokens": 10**5, "output_tokens": 0}
DONE = response(said("It is at 71%."), model="gpt-5", usage=USAGE)


async def job_and_polls(folder, *replies, asked=ASKED):
    async with proxied(folder) as (upstream, proxy):
        upstream.reply(response(status="queued", usage=None))
        await proxy.post(asked, path="/v1/responses")
        for reply in replies:
            (upstream.stream if type(reply) is list else upstream.reply)(reply)
            await (await proxy.session.get(f"{proxy.url}/v1/responses/resp_1")).read()
    return sorted(proxy.records.exchanges.values(), key=lambda record: record.started_at)


async def stored(folder, *batches):
    """The one exchange, its transcript, and whether it waits to be scored."""
    async with local_hub(folder, TWO_ARMS + "[scorers.signals]\nsample = 1.0") as hub:
        await hub.service.scoring.drain()
        for batch in batches:
            await hub.add(*batch)
        read = hub.hub.store.read
        (exchange,) = await read(rows, "FROM exchanges")
        transcript = (await read(texts.transcripts, [exchange["id"]])).get(exchange["id"])
        waiting = await read(rows, "FROM score_queue WHERE scorer = 'signals'")
        await hub.service.scoring.close()
    return exchange, transcript, len(waiting)


@pytest.mark.parametrize("order", ["in turn", "together", "polls first"])
async def test_the_poll_that_finds_the_job_done_completes_its_exchange_once(tmp_path, order):
    streamed = sse({"type": "response.completed", "response": DONE})
    records = await job_and_polls(tmp_path, response(status="in_progress"), streamed, DONE)
    job, *polls = records
    batches = {"in turn": [[each] for each in records], "together": [records], "polls first": [polls, [job]]}

    exchange, transcript, waiting = await stored(tmp_path, *batches[order])

    assert exchange["id"] == job.id
    assert exchange["user_id"] == "tester"
    assert exchange["final"]
    assert exchange["cost_usd"] == 0.125
    assert transcript.question == "Is it full?"
    assert transcript.answer == "It is at 71%."
    assert waiting == 1


async def test_a_job_that_is_still_running_is_no_answer_and_is_not_scored(tmp_path):
    exchange, _, waiting = await stored(tmp_path, await job_and_polls(tmp_path, response(status="in_progress")))

    assert not exchange["final"]
    assert waiting == 0


@pytest.mark.parametrize(("status", "result"), [("failed", "upstream_error"), ("cancelled", "cancelled")])
async def test_a_job_that_fails_or_is_cancelled_counts_as_that(tmp_path, status, result):
    exchange, _, waiting = await stored(tmp_path, await job_and_polls(tmp_path, response(status=status)))

    assert exchange["result"] == result
    assert waiting == 0


async def test_a_discount_that_the_price_list_lacks_leaves_the_cost_unknown(tmp_path):
    records = await job_and_polls(tmp_path, DONE, asked=ASKED | {"background_options": {"completion_window": "8h"}})

    assert (await stored(tmp_path, records))[0]["cost_usd"] is None


async def test_where_the_answer_s_text_was_dropped_no_empty_answer_is_left(tmp_path):
    job, poll = await job_and_polls(tmp_path, DONE)
    poll.transcript = None

    exchange, transcript, _ = await stored(tmp_path, [job, poll])

    assert exchange["final"]
    assert transcript is None


async def test_the_text_of_a_poll_that_has_no_job_is_soon_deleted(tmp_path):
    _, poll = await job_and_polls(tmp_path, DONE)
    async with local_hub(tmp_path) as hub:
        await hub.add(poll)
        await hub.hub.store.write(background.expire, poll.started_at + background.EARLY_POLL_SECONDS + 1)

        assert await hub.hub.store.read(rows, "FROM early_polls") == []
        assert await hub.hub.store.read(rows, "FROM exchanges") == []


async def test_forget_takes_the_text_of_a_poll_that_has_no_job(tmp_path):
    job, poll = await job_and_polls(tmp_path, DONE)
    job.finish_reason = "completed"
    async with local_hub(tmp_path) as hub:
        await hub.add(job, poll)
        assert len(await hub.hub.store.read(rows, "FROM early_polls")) == 1
        await hub.hub.store.write(erasure.forget, "tester", poll.started_at + 1)

        assert await hub.hub.store.read(rows, "FROM early_polls") == []


@pytest.mark.parametrize("order", ["job forget poll", "forget job poll", "forget poll job", "poll forget job"])
async def test_a_poll_of_a_forgotten_user_s_job_is_not_kept_whenever_it_arrives(tmp_path, order):
    job, poll = await job_and_polls(tmp_path, DONE)
    job.transcript = None
    async with local_hub(tmp_path) as hub:
        store = hub.hub.store
        for step in order.split():
            if step == "forget":
                await store.write(erasure.forget, "tester", poll.started_at + 1)
            else:
                await hub.add(job if step == "job" else poll)

        assert await store.read(rows, "FROM early_polls") == []
        if order.endswith("job"):
            assert await store.read(expiry.rewrite_due_at) <= poll.started_at + 1


async def test_a_poll_does_not_let_a_comment_on_a_forgotten_reply_back_in(tmp_path):
    job, poll = await job_and_polls(tmp_path, DONE)
    async with local_hub(tmp_path) as hub:
        await hub.add(job)
        await hub.hub.store.write(erasure.forget, "tester", hub.clock() - 1)
        await hub.add(poll, hub.feedback("thumbs", 0, response_id="resp_1", comment="Her words."))

        assert await hub.hub.store.read(rows, "FROM texts") == []


async def test_a_poll_completes_a_new_job_that_has_a_forgotten_reply_s_id(tmp_path):
    job, poll = await job_and_polls(tmp_path, DONE)
    async with local_hub(tmp_path) as hub:
        await hub.add(hub.exchange("ada", "current", response_id="resp_1"))
        await hub.hub.store.write(erasure.forget, "ada", job.started_at - 1)
        await hub.add(job, poll)

        assert await hub.hub.store.read(rows, "SELECT final FROM exchanges") == [{"final": True}]
