"""Feedback, evidence and the rules of access, on a worker in this process."""

import asyncio
import json
import socket
import time
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass

import aiohttp
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitvane.bus import planfile
from splitvane.bus.journal import Journal
from splitvane.config.root import Config
from splitvane.proxy import ids, observations
from splitvane.proxy.access import BURST_SECONDS, RateLimit
from splitvane.proxy.worker import run_worker
from tests.support.journals import journalled
from tests.support.upstream import mock_upstream

SECRET = bytes(range(32))
ID = ids.mint(SECRET, 1_800_000_000)
THUMB = {"id": ID, "metric": "thumbs", "value": "up"}
OUTCOME = {"task": "t-17", "metric": "task_success", "value": True}
EVIDENCE = {"id": ID, "sources": ["A note."]}
SETTINGS = {
    "upstream": "http://127.0.0.1:9",
    "metrics": {"stars": {"range": (1, 5)}, "revenue": {}},
    "scorers": {"provenance": {}},
    "feedback": {"cors_origins": ["https://App.example.com:443/"]},
}
PLAN = Config.model_validate(SETTINGS).planned("store", 1, SECRET)
REMOTE = {"X-Forwarded-For": "203.0.113.7"}


@dataclass
class Worker:
    http: aiohttp.ClientSession
    journal: Journal

    async def post(self, body, path="/splitvane/feedback", headers=None, method="POST"):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        async with self.http.request(method, path, data=data, headers=headers) as response:
            await response.read()
            return response

    @property
    def written(self):
        return journalled(self.journal)


@asynccontextmanager
async def running(folder, **settings):
    """It listens on loopback, whatever `listen` says."""
    config = Config.model_validate(SETTINGS | {"data": folder} | settings)
    planfile.PlanFile(folder).write(planfile.encode(config.planned("store", 1, SECRET)))
    listener, stop, ready = socket.create_server(("127.0.0.1", 0)), asyncio.Event(), asyncio.Event()
    async with (
        asyncio.TaskGroup() as group,
        aiohttp.ClientSession(f"http://127.0.0.1:{listener.getsockname()[1]}") as http,
    ):
        group.create_task(run_worker(config, listener, stop, ready.set))
        await ready.wait()
        with closing(Journal(folder, config.journal.max_bytes)) as journal:
            yield Worker(http, journal)
        stop.set()


@pytest.mark.parametrize(
    ("metric", "sent", "value"),
    [
        *(("thumbs", sent, 1) for sent in ("up", " UP ", True, 1, "1", "👍")),
        *(("thumbs", sent, 0) for sent in ("down", False, 0.0, "False")),
        ("task_success", 0.5, 0.5),
        ("stars", "4", 4),
        ("revenue", -12.5, -12.5),
        ("stars", None, None),
    ],
)
def test_values_are_read_as_people_send_them(metric, sent, value):
    read = observations.observation({"id": ID, "metric": metric, "value": sent}, PLAN, 0)

    assert (read.value, read.has_value) == (value, True)


@pytest.mark.parametrize(
    "at", ["2027-01-15T08:00:00Z", "2027-01-15t09:00:00.000+01:00", "2027-01-15 08:00", 1_800_000_000, "1800000000.0"]
)
def test_times_are_read_as_people_send_them(at):
    read = observations.observation(THUMB | {"at": at}, PLAN, 1_799_999_900)

    assert (read.observed_at, read.accepted_at) == (1_800_000_000, 1_799_999_900)


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"metric": "thumbs", "value": 1}, "id"),
        (THUMB | {"id": "0" * 32}, "id"),
        (THUMB | {"task": "t"}, "task"),
        (THUMB | {"user": "ada"}, "user"),
        (OUTCOME | {"task": " "}, "task"),
        (OUTCOME | {"task": ["t"]}, "task"),
        ({"id": ID, "value": 1}, "metric"),
        *((THUMB | {"metric": name}, "metric") for name in ("thumb", "provenance", "label", "errors", 7)),
        ({"id": ID, "metric": "thumbs"}, "value"),
        *((THUMB | {"value": value}, "value") for value in ("sideways", -1, 0.5, [1], {})),
        *((THUMB | {"metric": "stars", "value": value}, "value") for value in (6, True, "up")),
        *((THUMB | {"metric": "revenue", "value": value}, "value") for value in (float("nan"), "1e999", 10**400)),
        *((THUMB | {"at": at}, "at") for at in ("yesterday", True, -5, 1_800_000_000_000, "2099-01-01")),
        (THUMB | {"comment": "x" * 10_001}, "comment"),
        (THUMB | {"comment": 5}, "comment"),
        (THUMB | {"kind": "score"}, "kind"),
        ({"id": ID, "metric": "thumbs", "vaule": 1}, "vaule"),
    ],
)
def test_a_fault_names_its_field(body, field):
    with pytest.raises(observations.FieldError, match=f"^{field} ") as fault:
        observations.observation(body, PLAN, 1_800_000_000)

    assert fault.value.field == field


JSON = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()), st.lists)


@given(st.sampled_from([*THUMB, "task", "user", "response_id", "at", "comment", "tool_calls", "sources"]), JSON)
def test_any_json_in_any_field_is_either_storable_or_a_named_fault(field, value):
    for make, body in (
        (observations.observation, THUMB),
        (observations.observation, OUTCOME),
        (observations.evidence, EVIDENCE),
    ):
        with suppress(observations.FieldError):
            record = make(body | {field: value}, PLAN, 1_800_000_000)
            assert msgspec.msgpack.decode(msgspec.msgpack.encode(record), type=type(record)) == record


async def test_a_list_is_on_disk_when_it_is_acknowledged(tmp_path):
    items = [
        {"id": ID, "comment": "too long \ud83d"},
        OUTCOME | {"user": 42},
        {"response_id": "chatcmpl-1", "metric": "stars", "value": 5, "task": None},
        {"user": " ada ", "metric": "revenue", "value": None},
    ]
    async with running(tmp_path) as worker:
        response = await worker.post(b"\xef\xbb\xbf" + json.dumps(items).encode())
        written = worker.written.observations

    assert (response.status, await response.json()) == (202, {"accepted": 4})
    assert [(o.target_kind, o.target, o.user_id, o.value, o.has_value, o.comment) for o in written] == [
        ("id", ID, None, None, False, "too long \ufffd"),
        ("task", "t-17", "42", 1.0, True, None),
        ("response_id", "chatcmpl-1", None, 5.0, True, None),
        ("user", "ada", None, None, True, None),
    ]


async def test_a_refused_request_records_nothing_and_is_counted(tmp_path):
    unusable = {b"": 400, b"{": 400, b"\xff\xfe\x00": 400, b"[" * 100_000: 400, b"7": 400, b" " * (8 * 2**20 + 1): 413}
    async with running(tmp_path) as worker:
        response = await worker.post([THUMB, THUMB, THUMB | {"value": "sideways"}])
        assert [(await worker.post(body)).status for body in unusable] == list(unusable.values())
        assert (await worker.post([THUMB] * 10_001)).status == 413
        assert (await worker.post(THUMB, method="PUT")).status == 405
        assert "/splitvane/feedback" in await (await worker.post(THUMB, "/splitvane/feedbak")).text()
        await worker.post(OUTCOME)
        written = worker.written

    fault = await response.json()
    assert (response.status, fault["index"], fault["field"]) == (400, 2, "value")
    assert (len(written.observations), written.counts) == (1, {"feedback_refused": 9})


async def test_evidence_keeps_calls_and_sources(tmp_path):
    body = {
        "id": ID,
        "tool_calls": [{"name": "df", "arguments": {"path": "/磁盘"}, "result": "87%"}],
        "sources": ["A note.", {"id": 3, "text": "Another."}],
    }
    async with running(tmp_path) as worker:
        assert (await worker.post(body, "/splitvane/evidence")).status == 202
        refusal = await worker.post(body | {"tool_calls": [{"result": 1}]}, "/splitvane/evidence")
        (kept,) = worker.written.evidence

    assert [(c.name, c.arguments, c.result) for c in kept.tool_calls] == [("df", '{"path": "/磁盘"}', "87%")]
    assert [(source.id, source.text) for source in kept.sources] == [("", "A note."), ("3", "Another.")]
    assert (refusal.status, (await refusal.json())["field"]) == (400, "tool_calls.0.name")


async def test_evidence_is_not_kept_where_transcripts_are_off(tmp_path):
    async with running(tmp_path, scorers={}, transcripts={"sample": 0}) as worker:
        assert (await worker.post(EVIDENCE, "/splitvane/evidence")).status == 202
        assert not worker.written.evidence


@pytest.mark.parametrize(
    ("listen", "key", "headers", "thumb", "others"),
    [
        ("127.0.0.1", "", {}, 202, 202),
        ("127.0.0.1", "", REMOTE, 202, 401),
        ("127.0.0.1", "", {"Forwarded": "for=203.0.113.7"}, 202, 401),
        ("127.0.0.1", "", {"Host": "rebound.example"}, 202, 401),
        ("127.0.0.1", "", {"Origin": "https://other.example"}, 403, 403),
        ("127.0.0.1", "", {"Origin": "null"}, 403, 403),
        ("127.0.0.1", "", {"Origin": "https://app.example.com"}, 202, 403),
        ("127.0.0.1", "k", {}, 202, 401),
        ("0.0.0.0", "", {}, 202, 401),
        ("0.0.0.0", "", {"X-Splitvane-Key": ""}, 202, 401),
        ("0.0.0.0", "k", {"X-Splitvane-Key": "wrong"}, 401, 401),
        ("0.0.0.0", "k\n", {"X-Splitvane-Key": "k", **REMOTE}, 202, 202),
    ],
)
async def test_only_trusted_callers_send_more_than_thumbs_or_spend_our_key(
    tmp_path, monkeypatch, listen, key, headers, thumb, others
):
    monkeypatch.setenv("SPLITVANE_API_KEY", key)
    monkeypatch.setenv("MODEL_KEY", "sk-ours")
    async with (
        mock_upstream() as upstream,
        running(tmp_path, listen=f"{listen}:8080", upstream=upstream.url, api_key_env="MODEL_KEY") as worker,
    ):
        guarded = [
            await worker.post([THUMB, OUTCOME], headers=headers),
            await worker.post({"user": "ada", "metric": "thumbs", "value": 1}, headers=headers),
            await worker.post(THUMB | {"metric": "task_success"}, headers=headers),
            await worker.post(EVIDENCE, "/splitvane/evidence", headers),
            await worker.post({}, "/v1/embeddings", headers),
            await worker.post(b"", "/splitvane/status", headers, "GET"),
        ]
        assert (await worker.post(THUMB | {"comment": "Good."}, headers=headers)).status == thumb
        assert (await worker.post(b"", "/splitvane/ready", headers, "GET")).status == 200

    assert {202 if response.ok else response.status for response in guarded} == {others}
    assert len(upstream.seen) == (others == 202)


async def test_only_listed_pages_may_read_the_answer(tmp_path):
    async with running(tmp_path) as worker:
        for origin, allowed in (("https://app.example.com",) * 2, ("https://other.example", None)):
            for method in ("OPTIONS", "POST"):
                response = await worker.post(THUMB, headers={"Origin": origin}, method=method)
                assert (response.ok, response.headers.get("Access-Control-Allow-Origin")) == (bool(allowed), allowed)


async def test_one_flooding_address_is_slowed_and_others_are_not(tmp_path):
    async with running(tmp_path, feedback={"public_per_second": 1.0}) as worker:
        assert (await worker.post([THUMB] * 101, headers=REMOTE)).status == 413
        assert (await worker.post([THUMB] * 100, headers=REMOTE)).status == 202
        refusal = await worker.post(THUMB, headers={"X-Forwarded-For": "198.51.100.1, 203.0.113.7"})
        assert (refusal.status, int(refusal.headers["Retry-After"]) > 0) == (429, True)
        assert (await worker.post(THUMB, headers={"X-Forwarded-For": "203.0.113.8"})).status == 202
        assert (await worker.post([OUTCOME] * 10_000)).status == 202


def test_an_allowance_comes_back_with_time():
    now = [time.monotonic()]
    limit = RateLimit(10, lambda: now[0])

    limit.spend("ada", 10 * (BURST_SECONDS + 3))
    assert limit.wait_seconds("ada") == pytest.approx(3)
    now[0] += 3.1
    assert limit.wait_seconds("ada") == 0


def test_half_an_emoji_becomes_the_character_that_it_is_in_a_transcript():
    vote = observations.observation({"task": "t", "comment": "Too long \ud83d"}, PLAN, 0)
    posted = EVIDENCE | {"tool_calls": [{"name": "find", "result": ["\ude00"]}]}

    assert vote.comment == "Too long \ufffd"
    assert observations.evidence(posted, PLAN, 0).tool_calls[0].result == '["\ufffd"]'


def test_null_in_evidence_means_that_there_is_none():
    bare = observations.evidence({"id": ID, "tool_calls": None, "sources": None}, PLAN, 0)
    call, source = {"name": "find", "id": None, "failed": None}, {"text": "A note.", "id": None}
    unnamed = observations.evidence({"id": ID, "tool_calls": [call], "sources": [source]}, PLAN, 0)

    assert bare.tool_calls == bare.sources == ()
    assert (unnamed.tool_calls[0].id, unnamed.tool_calls[0].failed, unnamed.sources[0].id) == ("", False, "")
