import asyncio
import os

import pytest

from splitvane.config.loading import load
from splitvane.hub.dashboard.first_request import request_command
from tests.support.needs import program
from tests.support.proxy import local_proxy
from tests.support.upstream import mock_upstream

ARMS = "[experiments.tone]\narms.current = {}\narms.candidate.body.temperature = 0\n"
BOT = '[agents.bot]\npath = "/ask"\nquestion = "input.turns[-1].text"\nanswer = "reply"\n'


@pytest.mark.parametrize(
    ("more", "protocol"),
    [
        ("", "chat"),
        ("""match = { prompt_contains = "It's $HOME \\"here\\"", model = "gpt-*", segment = "billing" }""", "chat"),
        ('match = { path = "*/messages", header = { X-App = "shop-*" }, prompt_contains = "Hi" }', "messages"),
        ('match = { path = "/v1/responses", prompt_contains = "Hi" }', "responses"),
        ('match = { path = "*:generateContent", prompt_contains = "Hi", model = "gemini-*" }', "gemini"),
        ('match.path = "*/converse"\narms.candidate.tools.refund.description = "Pay."', "converse"),
        (BOT, "agent"),
        (f'match.prompt_contains = "Hi"\n{BOT}prompt = "input.system"', "agent"),
        (f'match.prompt_contains = "Hi"\n{BOT}', "chat"),
        (f'match.model = "gpt-*"\n{BOT}', "chat"),
        (f'match.path = "/v1/responses"\n{BOT}', "responses"),
    ],
)
async def test_the_request_to_copy_enters_the_experiment_when_pasted_into_a_shell(tmp_path, more, protocol):
    program("curl")
    async with mock_upstream() as upstream, local_proxy(tmp_path, upstream.url, ARMS + more) as proxy:
        config = load(tmp_path / "splitvane.toml").model_copy(update={"listen": proxy.url.removeprefix("http://")})
        command = request_command(config, proxy.plan)
        await (await asyncio.create_subprocess_shell(command, env={"PATH": os.environ["PATH"]})).wait()
        record = await proxy.record()
        question = (await proxy.transcript()).question
    assert (record.user_id, record.protocol, question) == ("ada", protocol, "Hello! What can you do?")
    assert list(record.runs) == ["tone-1"]
