"""Google's, AWS's and Anthropic's cloud clients, with static credentials, before a mock upstream."""

import asyncio
import json
import sys

import anthropic
import boto3
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError
from google import genai
from google.oauth2.credentials import Credentials as GoogleToken
from multidict import CIMultiDict

from splitvane.config.loading import load
from splitvane.errors import UserError
from splitvane.probes.runner import Prober
from splitvane.protocols.signing import Signer
from splitvane.proxy.access import Access
from splitvane.scorers.runner import ScorerRunner
from splitvane.transcript import ToolCall
from tests.support.proxy import ADDED, EXPERIMENT, TESTER, local_proxy, proxied, transcript_in
from tests.support.replies import converse, converse_stream, gemini, message, text
from tests.support.upstream import mock_upstream, sse

OURS = Credentials("AKIAPROXY", "the-proxy-s-secret", "a-session-token")
MODEL = "us.amazon.nova-micro-v1:0"
ASKED = {"modelId": MODEL, "system": [{"text": "Help."}], "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}


@pytest.fixture(autouse=True)
def static_credentials(monkeypatch, tmp_path):
    settings = {"ACCESS_KEY_ID": OURS.access_key, "SECRET_ACCESS_KEY": OURS.secret_key, "SESSION_TOKEN": OURS.token}
    settings |= {"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": str(tmp_path / "none")}
    for name, value in (settings | {"SHARED_CREDENTIALS_FILE": str(tmp_path / "none")}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.delenv("AWS_BEARER_TOKEN_BEDROCK", raising=False)


def answers(proxy):
    return [transcript_in(record).answer for record in proxy.records.exchanges.values() if record.final]


def google_client(proxy, vertex):
    options = {"base_url": proxy.url, "headers": TESTER}
    if vertex:
        place = {"project": "p", "location": "global", "credentials": GoogleToken("token")}
        return genai.Client(vertexai=True, http_options=options, **place)
    return genai.Client(vertexai=False, api_key="key", http_options=options)


@pytest.mark.parametrize("vertex", [False, True])
async def test_google_s_client_runs_a_tool_and_streams(tmp_path, vertex):
    def space(disk: str) -> str:
        """Look at a disk."""
        return "9%"

    def call():
        with google_client(proxy, vertex) as client:
            asked = {"model": "gemini-2.5-flash", "contents": "Is it full?"}
            whole = client.models.generate_content(**asked, config={"system_instruction": "Help.", "tools": [space]})
            return whole.text, "".join(piece.text for piece in client.models.generate_content_stream(**asked))

    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply(gemini({"functionCall": {"name": "space", "args": {"disk": "a"}}}))
        upstream.reply(gemini({"text": "Nearly."}))
        upstream.stream(sse(gemini({"text": "Near"}, reason=None), gemini({"text": "ly."})))
        assert await asyncio.to_thread(call) == ("Nearly.", "Nearly.")

    records = list(proxy.records.exchanges.values())
    transcript = transcript_in(records[1])
    assert [seen.body.count(ADDED.encode()) for seen in upstream.seen] == [1, 1, 1]
    assert answers(proxy) == ["Nearly.", "Nearly."]
    assert {record.model for record in records} == {"gemini-2.5-flash"}
    assert transcript.prompt == f"Help.\n\n{ADDED}"
    assert transcript.calls_made == (ToolCall("space", '{"disk":"a"}', "space", '{"result":"9%"}'),)
    assert transcript.tools[0].parameters["properties"]["disk"]["type"] == "string"


async def test_anthropic_s_client_calls_claude_on_vertex(tmp_path):
    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply(message(text("Hello.")))
        upstream.stream(sse({"type": "message_start", "message": message(text("Hello."))}, {"type": "message_stop"}))
        place = {"region": "global", "project_id": "p", "access_token": "token", "base_url": f"{proxy.url}/v1"}
        async with anthropic.AsyncAnthropicVertex(**place, default_headers=TESTER, max_retries=0) as client:
            asked = {"model": "claude@1", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
            await client.messages.create(**asked)
            async with client.messages.stream(**asked) as stream:
                await stream.get_final_message()

    assert [seen.target.rpartition(":")[2] for seen in upstream.seen] == ["rawPredict", "streamRawPredict"]
    assert [seen.json["system"] for seen in upstream.seen] == [ADDED, ADDED]
    assert answers(proxy) == ["Hello.", "Hello."]


def bedrock(proxy, **keys):
    settings = Config(region_name="eu-west-1", retries={"total_max_attempts": 1})
    client = boto3.Session().client("bedrock-runtime", endpoint_url=proxy.url, config=settings, **keys)
    client.meta.events.register("before-sign.bedrock-runtime", lambda request, **_: request.headers.add_header(*USER))
    return client


USER = next(iter(TESTER.items()))
SIGNATURE = "AWS4-HMAC-SHA256 Credential=AKIACALLER/20270102/eu-west-1/bedrock/aws4_request, Signature=0"
CALLERS_KEYS = {"aws_access_key_id": "AKIACALLER", "aws_secret_access_key": "the-caller-s-secret"}


def has_valid_signature(seen):
    """Checked as AWS checks it, from what arrived."""
    scope, covered, signature = (part.partition("=")[2] for part in seen.headers["Authorization"].split(", "))
    headers = {name: seen.headers[name] for name in covered.split(";")}
    request = AWSRequest(seen.method, f"http://{seen.headers['Host']}{seen.target}", headers, seen.body)
    request.context["timestamp"] = seen.headers["X-Amz-Date"]
    auth = SigV4Auth(OURS, "bedrock", "eu-west-1")
    expected = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
    return scope.startswith(OURS.access_key) and "host" in headers and signature == expected


async def test_boto3_s_calls_get_their_arm_and_a_new_signature(tmp_path):
    def call():
        client = bedrock(proxy, **CALLERS_KEYS)
        whole = client.converse(**ASKED)["output"]["message"]["content"][0]["text"]
        events = client.converse_stream(**ASKED)["stream"]
        streamed = "".join(event.get("contentBlockDelta", {}).get("delta", {}).get("text", "") for event in events)
        client.invoke_model(modelId="amazon.titan-embed-text-v2:0", body=json.dumps({"inputText": "Hi"}))
        client.list_async_invokes(maxResults=2)
        return whole, streamed

    async with proxied(tmp_path) as (upstream, proxy):
        upstream.reply(converse({"text": "Hello."}))
        upstream.stream(converse_stream("Hel", "lo."), headers={"Content-Type": "application/vnd.amazon.eventstream"})
        assert await asyncio.to_thread(call) == ("Hello.", "Hello.")

    assert [has_valid_signature(seen) for seen in upstream.seen] == [True] * 4
    assert {seen.headers["X-Amz-Security-Token"] for seen in upstream.seen} == {OURS.token}
    assert [seen.json["system"] for seen in upstream.seen[:2]] == [[{"text": f"Help.\n\n{ADDED}"}]] * 2
    assert answers(proxy) == ["Hello.", "Hello."]
    assert {record.model for record in proxy.records.exchanges.values()} == {MODEL}


async def test_a_bedrock_api_key_is_relayed_as_it_is(tmp_path):
    async with proxied(tmp_path) as (upstream, proxy):
        await proxy.post({"messages": []}, path="/model/m/converse", headers={"Authorization": "Bearer an-api-key"})

    assert upstream.seen[0].headers["Authorization"] == "Bearer an-api-key"


async def test_the_proxy_s_own_api_key_takes_the_place_of_boto3_s_signature(tmp_path, monkeypatch):
    monkeypatch.setenv("OUR_KEY", "an-api-key")
    async with proxied(tmp_path, f'api_key_env = "OUR_KEY"\n{EXPERIMENT}') as (upstream, proxy):
        upstream.reply(converse({"text": "Hello."}))
        await asyncio.to_thread(lambda: bedrock(proxy).converse(**ASKED))

    assert upstream.seen[0].headers["Authorization"] == "Bearer an-api-key"
    assert "X-Amz-Security-Token" not in upstream.seen[0].headers


async def test_the_proxy_s_own_errors_are_read_by_each_client(tmp_path, unused_tcp_port):
    async with local_proxy(tmp_path, f"http://127.0.0.1:{unused_tcp_port}") as proxy:
        with pytest.raises(ClientError, match=r"ServiceUnavailableException.*splitvane: "):
            await asyncio.to_thread(lambda: bedrock(proxy, **CALLERS_KEYS).converse(**ASKED))
        with google_client(proxy, vertex=False) as client, pytest.raises(genai.errors.ServerError, match="splitvane: "):
            await asyncio.to_thread(client.models.generate_content, model="m", contents="Hi")


async def test_without_botocore_a_signed_call_is_relayed_as_it_is_and_counted(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    async with proxied(tmp_path) as (upstream, proxy):
        await proxy.post({"messages": []}, path="/model/m/converse", headers=TESTER | {"Authorization": SIGNATURE})

    assert upstream.seen[0].headers["Authorization"] == SIGNATURE
    assert proxy.records.counts == {"unsigned": 1}
    with pytest.raises(UserError, match=r"splitvane\[aws\]"):  # Signing sends nothing.
        await Signer().sign("POST", "https://bedrock-runtime.eu-west-1.amazonaws.com/", CIMultiDict(), b"")


async def test_a_caller_who_is_not_trusted_cannot_have_a_call_signed(tmp_path):
    (tmp_path / "splitvane.toml").write_text('upstream = "http://127.0.0.1:1"')
    async with proxied(tmp_path, admit=Access(load(tmp_path / "splitvane.toml")).admit) as (upstream, proxy):
        remote = {"Authorization": SIGNATURE, "X-Forwarded-For": "203.0.113.7"}
        reply = await proxy.post({"messages": []}, path="/model/m/converse", headers=remote)

    assert reply.status == 401
    assert not upstream.seen


@pytest.mark.parametrize(
    ("settings", "reply", "target"),
    [
        ('api = "gemini"', gemini({"text": "Hello."}), "/v1beta/models/m%3A0:generateContent"),
        ('api = "converse"', converse({"text": "Hello."}), "/model/m%3A0/converse"),
        (
            'api = "messages"\npath = "/v1/publishers/anthropic/models/{model}:rawPredict"',
            message(text("Hello.")),
            "/v1/publishers/anthropic/models/m%3A0:rawPredict",
        ),
    ],
)
async def test_probes_call_each_cloud_with_the_arm_s_prompt(tmp_path, monkeypatch, settings, reply, target):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    (tmp_path / "cases.jsonl").write_text('{"id": "a", "input": "Hi", "model": "m:0", "key_points": ["Hello"]}')
    async with mock_upstream() as upstream, ScorerRunner({}) as runner:
        upstream.reply(reply)
        written = f'upstream = "{upstream.url}"\n[probes]\nrepeats = 1\n{settings}\n{EXPERIMENT}'
        (tmp_path / "splitvane.toml").write_text(written)
        config = load(tmp_path / "splitvane.toml")
        prober, experiment = Prober(config, config.probes), config.planned().experiments[0]
        runs = await prober.run([experiment.arm("candidate")], prober.select(experiment).cases, runner)

    (seen,) = upstream.seen
    assert runs["candidate"][0].pass_rate == 1
    assert seen.target == target
    assert ADDED.encode() in seen.body
    assert "model" not in seen.json
    assert has_valid_signature(seen) if "converse" in target else "Authorization" not in seen.headers
