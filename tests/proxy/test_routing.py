"""Who is calling, which experiments apply, and what the upstream then gets."""

import json

import pytest
from msgspec.structs import replace

from splitvane.protocols.feedback import FeedbackBody
from tests.support.needs import free_port
from tests.support.proxy import ADDED, EXPERIMENT, TESTER, proxied, question, raw_exchange, raw_post
from tests.support.upstream import mock_upstream


def candidate(settings, name="tone", match='"all"'):
    return f"""
        [experiments.{name}]
        match = {match}
        pin.tester = "candidate"
        arms.current = {{}}
        [experiments.{name}.arms.candidate]
        {settings}
    """


async def test_each_user_always_gets_the_prompt_of_the_arm_that_is_named_and_recorded(tmp_path):
    arms = {}
    async with proxied(tmp_path) as (upstream, proxy):
        for user in [f"user-{number}" for number in range(20)] * 2:
            response = await proxy.post(headers={"X-User-Id": user})

            seen, record = upstream.seen[-1], await proxy.record(response)
            arm = arms.setdefault(user, response.headers["X-Splitvane-Arm"])
            assert arm == f"tone={record.arms['tone']}" == seen.headers["X-Splitvane-Arm"]
            assert record.runs == {"tone-1": record.arms["tone"]}
            assert seen.headers["X-Splitvane-Id"] == record.id
            assert (ADDED in seen.prompt) == (arm == "tone=candidate") == bool(record.versions)
    assert set(arms.values()) == {"tone=current", "tone=candidate"}


@pytest.mark.parametrize(
    ("header", "fields", "user"),
    [
        (b"X-Splitvane-User: a\r\nX-User-Id: b\r\n", {"user": "c"}, "a"),
        (b"X-Splitvane-User: \r\n", {"user": "c", "safety_identifier": "s"}, "s"),
        (b"", {"user": "", "metadata": {"user_id": " m "}}, "m"),
        (b"", {"user": 42}, "42"),
        (b"", {"user": 42.0}, "42"),
        (b"", {"user": "José"}, "José"),
        ("X-User-Id: José\r\n".encode(), {}, "José"),
        ("X-User-Id: José\r\n".encode("latin-1"), {}, "José"),
        (b"", {"user": {"id": 1}, "safety_identifier": True, "metadata": "x"}, None),
    ],
)
async def test_a_user_is_the_same_wherever_and_however_they_are_named(tmp_path, header, fields, user):
    async with proxied(tmp_path) as (_, proxy):
        reply = await raw_exchange(proxy.url, raw_post(json.dumps(question(**fields)).encode(), header))

        assert reply.startswith(b"HTTP/1.1 200")
        assert (await proxy.record()).user_id == user


async def test_huge_and_broken_ids_are_kept_short_and_apart(tmp_path):
    names = ["x" * 20_000 + "a", "x" * 20_000 + "b", "cut \ud83d", "cut \ud83e"]
    async with proxied(tmp_path) as (_, proxy):
        bodies = [json.dumps(question(user=name)).encode() for name in names]
        users = [(await proxy.record(await proxy.post(body, headers={}))).user_id for body in bodies]
        in_header = await proxy.record(await proxy.post(headers={"X-User-Id": names[0]}))

    assert len(set(users)) == 4
    assert max(map(len, users)) < 200
    assert in_header.user_id == users[0]


async def test_those_outside_the_comparison_get_their_arm_and_enter_no_run(tmp_path):
    text = EXPERIMENT.replace("pin =", 'control = "candidate"\ntraffic = 0.0\npin =').replace(
        'tester = "candidate"', 'tester = "current"'
    )
    async with proxied(tmp_path, text) as (upstream, proxy):
        for headers, arm in (({}, "candidate"), ({"X-User-Id": "ada"}, "candidate"), (TESTER, "current")):
            record = await proxy.record(await proxy.post(headers=headers))
            assert (record.arms, record.runs) == ({"tone": arm}, {})
            assert (ADDED in upstream.seen[-1].prompt) == (arm == "candidate")
        assert proxy.records.counts == {"no_user": 1}


async def test_a_held_experiment_serves_one_arm_to_everyone(tmp_path):
    async with proxied(tmp_path) as (upstream, proxy):
        proxy.server.use(replace(proxy.plan, experiments=(replace(proxy.plan.experiments[0], held="current"),)))
        for headers in (TESTER, {}, *({"X-User-Id": str(number)} for number in range(6))):
            record = await proxy.record(await proxy.post(headers=headers))
            assert (record.arms, record.runs, upstream.seen[-1].json) == ({"tone": "current"}, {}, question())


@pytest.mark.parametrize(
    ("match", "hit", "miss"),
    [
        ('{ path = "/agent/*" }', {"path": "/agent/chat/completions?x=1"}, {}),
        ('{ model = ["big-*", "huge"] }', {"body": question(model="big-2")}, {"body": question(model="not-big-2")}),
        ('{ segment = "eu" }', {"headers": TESTER | {"X-Splitvane-Segment": "eu"}}, {}),
        ('{ header.X-App = "web*" }', {"headers": TESTER | {"x-app": "web-2"}}, {"headers": TESTER | {"x-app": "ios"}}),
        (
            '{ prompt_contains = "opérations" }',
            {"body": question("Les opérations.")},
            {"body": question("Write a title.")},
        ),
    ],
)
async def test_a_request_outside_the_match_is_left_alone(tmp_path, match, hit, miss):
    async with proxied(tmp_path, candidate('prompt = "New."', match=match)) as (upstream, proxy):
        inside, outside = await proxy.post(**hit), await proxy.post(**miss)

        assert (inside.headers["X-Splitvane-Arm"], upstream.seen[0].prompt) == ("tone=candidate", "New.")
        assert "X-Splitvane-Arm" not in outside.headers
        assert upstream.seen[1].json == miss.get("body", question())
        assert proxy.records.counts == {"unmatched": 1}


async def test_a_request_that_lacks_the_passage_to_swap_is_in_no_arm_not_even_control(tmp_path):
    async with proxied(tmp_path, candidate('swap = { old = "formal", new = "warm" }')) as (_, proxy):
        for number in range(10):
            assert (await proxy.record(await proxy.post(headers={"X-User-Id": str(number)}))).arms == {}
        transcript = await proxy.transcript(await proxy.post(question("Be formal.")))

    assert (transcript.caller_prompt, transcript.prompt) == ("Be formal.", "Be warm.")


async def test_independent_experiments_all_apply_and_are_judged_on_the_callers_request(tmp_path):
    first = candidate('model = "other"\nheaders.X-Flag = "on"\nbody.temperature = 0.2', "model")
    async with proxied(tmp_path, first + candidate('append = "B"', match='{ model = "a-model" }')) as (upstream, proxy):
        response = await proxy.post(headers=TESTER | {"X-Flag": "off"})

    assert response.headers["X-Splitvane-Arm"] == "model=candidate,tone=candidate"
    assert upstream.seen[0].json == question("You are helpful.\n\nB", model="other", temperature=0.2)
    assert upstream.seen[0].headers.getall("X-Flag") == ["on"]


async def test_of_two_experiments_that_would_overwrite_each_other_only_the_first_applies(tmp_path):
    text = "".join(
        candidate(f'prompt = "{name}"', name, f'{{ prompt_contains = "{name}" }}') for name in ("one", "two")
    )
    async with proxied(tmp_path, text) as (_, proxy):
        for number in range(10):
            response = await proxy.post(question("one and two"), headers={"X-User-Id": str(number)})
            assert response.headers["X-Splitvane-Arm"] in ("one=current", "one=candidate")
        assert (await proxy.post(question("two"))).headers["X-Splitvane-Arm"] == "two=candidate"


@pytest.mark.parametrize(
    "body",
    [
        b"not json",
        b"",
        b"[1]",
        b'{"messages": 5}',
        b'{"messages": [], "x": NaN}',
        b'{"messages": [{"role": "system", "content": "\xff"}]}',
        b'{"messages": %b}' % (b"[" * 50_000 + b"]" * 50_000),
    ],
    ids=lambda body: body[:30],
)
async def test_a_request_that_cannot_be_read_is_relayed_counted_and_in_no_arm(tmp_path, body):
    async with proxied(tmp_path) as (upstream, proxy):
        for number in range(6):
            record = await proxy.record(await proxy.post(body, headers={"X-User-Id": str(number)}))
            assert (upstream.seen[-1].body, record.status, record.arms, record.runs) == (body, 200, {}, {})
        assert proxy.records.counts == {"unparsed": 6}


@pytest.mark.parametrize(
    ("header", "sent"), [("Authorization", "Bearer own"), ("x-api-key", "own"), ("api-key", "own")]
)
async def test_an_upstream_with_its_own_key_never_sees_the_callers(tmp_path, monkeypatch, header, sent):
    monkeypatch.setenv("OWN_KEY", "own")
    secrets = {header: "Bearer callers", "Cookie": "s=callers", "OpenAI-Organization": "callers"}
    async with mock_upstream() as other:
        text = candidate(f'upstream = "{other.url}/api/v1"\napi_key_env = "OWN_KEY"')
        async with proxied(tmp_path, text) as (upstream, proxy):
            await proxy.post(path="/v1/chat/completions?key=callers&api-version=1", headers=TESTER | secrets)
            await proxy.post(headers=secrets)

    assert other.seen[0].target == "/api/v1/chat/completions?api-version=1"
    assert other.seen[0].headers[header] == sent
    assert "callers" not in str(other.seen[0].headers)
    assert upstream.seen[0].headers[header] == "Bearer callers"


@pytest.mark.parametrize("key", ["", 'api_key_env = "NOT_SET_ANYWHERE"'])
async def test_failing_to_reach_an_arms_upstream_counts_against_that_arm(tmp_path, key):
    text = candidate(f'upstream = "http://127.0.0.1:{free_port()}"\n{key}')
    async with proxied(tmp_path, text) as (upstream, proxy):
        response = await proxy.post()
        record = await proxy.record(response)

    assert (record.arms, record.result, record.status, upstream.seen) == (
        {"tone": "candidate"},
        "upstream_error",
        502,
        [],
    )
    assert ("NOT_SET_ANYWHERE" in (await response.json())["error"]["message"]) == bool(key)


async def test_no_request_can_choose_the_upstreams_host(tmp_path):
    async with mock_upstream() as other, proxied(tmp_path) as (upstream, proxy):
        host = other.url.removeprefix("http://").encode()
        for target in (b"http://%b/v1/x" % host, b"//%b/v1/x" % host, b"/@%b/v1/x" % host):
            await raw_exchange(proxy.url, raw_post(b"{}", target=target).replace(b"Host: proxy", b"Host: " + host))
        refused = [await raw_exchange(proxy.url, raw_post(b"", target=path)) for path in (b"/v1/../x", b"/%2e%2E/x")]

    assert other.seen == []
    assert [seen.headers["Host"] for seen in upstream.seen] == [upstream.url.removeprefix("http://")] * 3
    assert all(reply.startswith(b"HTTP/1.1 400") for reply in refused)


async def test_with_no_plan_everything_is_relayed_untouched(tmp_path):
    async with proxied(tmp_path, planned=False) as (upstream, proxy):
        response = await proxy.post()

    assert (response.status, upstream.seen[0].json, proxy.records.exchanges) == (200, question(), {})
    assert not [name for name in (*response.headers, *upstream.seen[0].headers) if "splitvane" in name.lower()]


async def test_a_user_id_with_half_an_emoji_is_the_user_that_feedback_names(tmp_path):
    async with proxied(tmp_path) as (_, proxy):
        response = await proxy.post(json.dumps(question(user="ada\ud83d")).encode(), headers={})

        assert (await proxy.record(response)).user_id == FeedbackBody(user="ada\ud83d", comment="Fine.").user
