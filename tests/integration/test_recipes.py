"""The manual's recipes, run as they are written, with the real frameworks, through a real `serve`."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from anthropic import AsyncAnthropic

from splitvane.client import AsyncClient
from tests.support.commands import SPLITVANE
from tests.support.needs import eventually, program
from tests.support.serving import TONE, serving
from tests.support.upstream import USAGE, chunk, mock_upstream, sse

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs" / "how-to"
QUIET = {"OPENAI_API_KEY": "for-the-mock", "OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}


def recipe(heading, page="recipes.md"):
    """The language and the text of each block under a heading."""
    section = (DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```(\w+)\n(.*?)^```$", section, re.DOTALL | re.MULTILINE)


async def run(language, source, listen="", status=0, cwd=HERE, **env):
    if language == "js" and not (HERE / "node_modules").exists():
        pytest.skip("The Node packages are not installed: run `make integration`")
    command = {
        "python": lambda: [sys.executable, "-c"],
        "js": lambda: [program("node"), "--input-type=module", "-e"],
        "sh": lambda: ["bash", "-ec"],
    }[language]()
    done = await asyncio.to_thread(
        subprocess.run,
        [*command, source.replace("http://127.0.0.1:8080", listen)],
        cwd=cwd,
        env=os.environ | QUIET | {"no_proxy": "127.0.0.1"} | env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


async def arm_with_a_vote(served, experiment="tone"):
    async def voted():
        arms = (await served.api("/api/report?fresh=1"))["experiments"][experiment]["arms"].values()
        return next((arm for arm in arms if arm["metrics"]["thumbs"]["count"]), None)

    return await eventually(voted)


@pytest.mark.parametrize("heading", ["LangGraph", "pydantic-ai", "OpenAI Agents SDK", "Vercel AI SDK"])
async def test_a_framework_names_the_user_and_task_and_gets_usage_and_a_vote_counted(tmp_path, heading):
    async with mock_upstream() as upstream, serving(tmp_path, upstream.url) as served:
        usage = chunk() | {"choices": [], "usage": USAGE}
        upstream.stream(sse(chunk(role="assistant", content="On its way."), chunk("stop"), usage, "[DONE]"))

        printed = await run(*recipe(heading)[0], served.listen)

        arm = await arm_with_a_vote(served)
    assert "On its way." in printed
    assert upstream.seen[0].json["stream_options"]["include_usage"]
    assert arm["users"] == 1
    assert arm["metrics"]["output_tokens"]["raw_mean"] == USAGE["completion_tokens"]


async def test_claude_codes_requests_get_the_arm_behind_the_attribution_block(tmp_path):
    (_, exports), (_, vote) = recipe("Claude Code")
    system = [
        {"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1; cc_entrypoint=cli;"},
        {"type": "text", "text": "You are a coding agent.", "cache_control": {"type": "ephemeral"}},
    ]
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    events = sse(
        {"type": "message_start", "message": message | {"usage": {"input_tokens": 9, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Fixed."}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 7}},
        {"type": "message_stop"},
    )
    async with mock_upstream() as upstream, serving(tmp_path, upstream.url, TONE + "weight = 1e9\n") as served:
        upstream.stream(events)
        exported = await run("sh", f"{exports}printenv ANTHROPIC_BASE_URL ANTHROPIC_CUSTOM_HEADERS", served.listen)
        url, *lines = exported.splitlines()
        headers = dict(line.split(": ") for line in lines)
        async with AsyncAnthropic(base_url=url, api_key="for-the-mock", default_headers=headers) as claude:
            stream = await claude.beta.messages.create(
                model="m",
                max_tokens=99,
                stream=True,
                system=system,
                messages=[{"role": "user", "content": "Fix the login."}],
                metadata={"user_id": json.dumps({"device_id": "d1", "account_uuid": "a1", "session_id": "s7"})},
            )
            async for _ in stream:
                pass

        await run("sh", vote, served.listen)

        arm = await arm_with_a_vote(served)
    assert upstream.seen[0].json["system"] == [system[0], system[1] | {"text": "You are a coding agent.\n\nBe brief."}]
    assert arm["metrics"]["output_tokens"]["raw_mean"] == 7


@pytest.mark.parametrize(("answer", "status"), [("You have 30 days.", 0), ("No idea.", 1)])
async def test_the_ci_job_blocks_only_a_worse_prompt(tmp_path, answer, status):
    step = yaml.safe_load(recipe("Block a worse prompt in CI")[0][1])["jobs"]["prompts"]["steps"][-1]["run"]
    cases = ({"id": f"c{number}", "input": f"Return {number}?", "key_points": ["30 days"]} for number in range(10))
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    async with mock_upstream() as upstream:
        upstream.answer = lambda seen: answer if "Be brief." in seen.prompt else "Within 30 days."
        probes = '[probes]\nmodel = "m"\nprompt = "You help."\n'
        (tmp_path / "splitvane.toml").write_text(f'upstream = "{upstream.url}"\n{TONE}{probes}')
        path = f"{SPLITVANE.parent}:{os.environ['PATH']}"

        await run("sh", step, status=status, cwd=tmp_path, PATH=path, GITHUB_STEP_SUMMARY="summary.md")

    assert "candidate" in (tmp_path / "summary.md").read_text()


async def test_openfeature_clients_get_the_arm_that_the_model_call_is_counted_in(tmp_path):
    from openfeature.contrib.provider.ofrep import OFREPProvider
    from openfeature.evaluation_context import EvaluationContext

    (_, table), node = recipe("Let your app apply the arm", "define-arms.md")
    table = f'[experiments.retriever]\npin.ada = "hybrid"\n{table}'
    async with mock_upstream() as upstream, serving(tmp_path, upstream.url, table) as served:
        provider, client = OFREPProvider(f"{served.listen}/splitvane"), AsyncClient(served.listen)
        arms = {}
        for user in map("user-{}".format, range(8)):
            found = await asyncio.to_thread(provider.resolve_string_details, "retriever", "?", EvaluationContext(user))
            arms[user] = found.variant
            assert await client.arm("retriever", user) == found.value == found.variant
            assert (await served.chat(user)).headers["X-Splitvane-Arm"] == f"retriever={found.value}"
        assert set(arms.values()) == {"current", "hybrid"}
        assert await run(*node, served.listen) == "hybrid\n"
        assert await client.arm("retreiver", "ada", default="current") == "current"

        await served.api("/api/experiments/retriever/pause", {})

        treated = next(user for user, arm in arms.items() if arm == "hybrid")

        async def is_paused():
            return await client.arm("retriever", treated) == "current"

        await eventually(is_paused)


TEMPLATED_AGENT = """
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from splitvane.client import Client  # changed

splitvane = Client("http://127.0.0.1:8080")  # changed
model = ChatOpenAI(model="m", base_url="http://127.0.0.1:8080/v1")  # changed
prompt = ChatPromptTemplate([("system", "You help. Documents: {docs}"), ("user", "{question}")])


def graph(node):
    return StateGraph(MessagesState).add_node(node).add_edge(START, node.__name__).compile()


def research(state):
    return {"messages": model.invoke([("system", "You find documents."), *state["messages"]])}


def answer(state):
    docs = researcher.invoke(state)["messages"][-1].content
    return {"messages": (prompt | model).invoke({"docs": docs, "question": state["messages"][0].content})}


researcher, agent = graph(research), graph(answer)
for user in range(160):
    with splitvane.task(user) as task:  # changed
        said = agent.invoke({"messages": [("user", str(user))]})["messages"][-1].content
    splitvane.feedback("task_success", said == "Solved.", task=task.id, user=task.user)  # changed
"""
REWRITE = """
[experiments.rewrite]
goal = "task_success"
min_days = 0
guardrails = { errors = 0.2, gave_up_waiting = 0.2 }
arms.current = {}
arms.candidate.template = { old = "You help. Documents: {docs}", new = "<docs>{docs}</docs> You help." }
"""


async def test_a_templated_agent_with_a_sub_agent_reaches_a_verdict_with_five_changed_lines(tmp_path):
    def answer(seen):
        if seen.prompt == "You find documents.":
            return "Policy {7}"
        solved_in_ten = 9 if seen.prompt == "<docs>Policy {7}</docs> You help." else 3
        return "Solved." if int(seen.json["messages"][-1]["content"]) % 10 < solved_in_ten else "No."

    async with mock_upstream() as upstream, serving(tmp_path, upstream.url, REWRITE) as served:
        upstream.answer = answer

        await run("python", TEMPLATED_AGENT, served.listen)

        await served.drained()
        report = await served.api("/api/report?fresh=1")
    assert report["experiments"]["rewrite"]["winner"] == "candidate"
    assert report["exchanges"] == 320
