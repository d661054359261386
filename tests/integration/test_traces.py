"""A traced call's arm, score and vote reach its trace in Phoenix, a real OTLP receiver."""

import json
import os
import subprocess
from contextlib import asynccontextmanager, suppress

import aiohttp

from tests.support.needs import eventually, free_port, program
from tests.support.serving import TONE, serving
from tests.support.upstream import mock_upstream

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@asynccontextmanager
async def phoenix(folder, port):
    settings = {
        "HOST": "127.0.0.1",
        "PORT": port,
        "GRPC_PORT": free_port(),
        "WORKING_DIR": folder,
        "TELEMETRY_ENABLED": "false",
        "ALLOW_EXTERNAL_RESOURCES": "false",
        "ALLOWED_SANDBOX_PROVIDERS": "NONE",
        "DISABLE_AGENT_ASSISTANT": "true",
        "ENABLE_MCP_SERVER": "false",
    }
    env = os.environ | {f"PHOENIX_{name}": str(value) for name, value in settings.items()}
    command = [program(os.environ.get("SPLITVANE_TEST_PHOENIX", "phoenix")), "serve"]
    with subprocess.Popen(command, env=env) as process:
        try:
            yield
        finally:
            process.kill()


async def test_the_arm_the_score_and_the_vote_wait_for_the_receiver_and_hold_no_text(tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    headers = {"traceparent": f"00-{TRACE}-{SPAN}-01", "baggage": "user.id=ada%20byron,session.id=s-1"}
    text = f"{TONE}[scorers.signals]\nsample = 1\n"
    viewer = f"{url}/redirects/traces/{{trace_id}}"
    async with (
        phoenix(tmp_path / "phoenix", port),
        mock_upstream() as upstream,
        serving(tmp_path, upstream.url, text, env={"OTEL_EXPORTER_OTLP_ENDPOINT": url}, trace_url=viewer) as served,
    ):
        reply = await served.chat("", "Where is my refund?", headers=headers)
        await served.feedback({"trace_id": TRACE, "metric": "thumbs", "value": "down", "comment": "Too curt."})

        async def received():
            with suppress(aiohttp.ClientError):
                async with served.http.get(f"{url}/v1/projects/default/spans") as response:
                    spans = (await response.json())["data"] if response.ok else []
                    return len(spans) == 3 and {span["name"]: span for span in spans}

        spans = await eventually(received, 150)
        exchange = await served.api(f"/api/exchanges/{reply.headers['X-Splitvane-Id']}")
        page = await (await served.http.get(f"{served.admin}/answers/{exchange['id']}")).text()

    assert {(span["context"]["trace_id"], span["parent_id"]) for span in spans.values()} == {(TRACE, SPAN)}
    assert spans["splitvane arms"]["attributes"]["feature_flag.result.variant"] == exchange["arms"]["tone"]
    assert spans["splitvane score signals"]["attributes"]["gen_ai.evaluation.score.value"] == 1
    assert spans["splitvane feedback thumbs"]["attributes"]["gen_ai.evaluation.score.value"] == 0
    assert [word for word in ("refund", "curt", "byron", "Hello") if word in json.dumps(spans)] == []
    assert exchange["user"] == "ada byron"
    assert exchange["task"] == "s-1"
    assert f'href="{url}/redirects/traces/{TRACE}"' in page
