"""The simulated model, which follows rules and rolls dice, and the Chat Completions server for it and the judge."""

import json
import secrets
from collections import Counter
from random import Random
from typing import Any

from aiohttp import web

from splitvane.demo.judge import grade
from splitvane.demo.world import GROUNDING, SERVICES, TROUBLES

DemoMessage = dict[str, Any]

FROM_MEMORY = {False: 0.125, True: 0.01}
"""The chance of a made-up figure or command, without and with the candidate's instruction: its true advantage."""
VAGUE = 0.04
VAGUE_ANSWER = "It is hard to say. Keep an eye on it, and look again later."
REFUSAL = "I'm sorry, but I can't help with that."

_TIMES_ASKED = web.AppKey("times_asked", Counter[str])
_SUBJECTS = {
    question.format(service=service): (topic, service)
    for service in SERVICES
    for topic, trouble in TROUBLES.items()
    for question in trouble.questions
}


def _call(name: str, **arguments: str) -> DemoMessage:
    return {"id": f"call_{name}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def lookups(topic: str, service: str) -> DemoMessage:
    calls = [_call("get_metrics", service=service), _call("search_runbook", service=service, topic=topic)]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def answer(topic: str, service: str, reading: int, command: str, rng: Random, *, grounded: bool) -> str:
    """What the model makes of the reading and the command that its tools returned."""
    if rng.random() < VAGUE:
        return VAGUE_ANSWER
    trouble = TROUBLES[topic]
    advice = f"To fix it, run:\n\n```bash\n{command}\n```"
    if rng.random() < FROM_MEMORY[grounded]:
        if rng.random() < 0.5:
            reading = round(reading * rng.uniform(0.55, 0.8))
        else:
            advice = f"I ran `{trouble.remembered_fix.format(service=service)}`, so it should recover shortly."
    return f"{trouble.diagnosis.format(service=service, reading=reading)} {advice}"


def respond(messages: list[DemoMessage], rng: Random) -> DemoMessage:
    """The assistant's next turn: it asks for the metrics and the runbook, and then answers."""
    question = next((each["content"] for each in messages if each["role"] == "user"), "")
    if question not in _SUBJECTS:
        return {"role": "assistant", "content": REFUSAL}
    topic, service = _SUBJECTS[question]
    results = [json.loads(each["content"]) for each in messages if each["role"] == "tool"]
    if not results:
        return lookups(topic, service)
    metrics, page = results
    grounded = GROUNDING in messages[0]["content"]
    text = answer(topic, service, metrics[TROUBLES[topic].metric], page["command"], rng, grounded=grounded)
    return {"role": "assistant", "content": text}


def _tokens(content: object) -> int:
    return len(str(content)) // 4


def _completion(request: DemoMessage, message: DemoMessage) -> web.Response:
    usage = {
        "prompt_tokens": _tokens([request["messages"], request.get("tools")]),
        "completion_tokens": _tokens(message),
    }
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    return web.json_response(
        {
            "id": f"simulated-{secrets.token_hex(8)}",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [choice],
            "usage": usage | {"total_tokens": sum(usage.values())},
        }
    )


async def _model(request: web.Request) -> web.Response:
    body = await request.json()
    # Probes send no seed. The nth copy of a request gets the same answer in every demo.
    asked, text = request.app[_TIMES_ASKED], json.dumps(body["messages"])
    if (seed := body.get("seed")) is None:
        asked[text] += 1
        seed = f"{asked[text]} {text}"
    return _completion(body, respond(body["messages"], Random(seed)))


async def _judge(request: web.Request) -> web.Response:
    body = await request.json()
    return _completion(body, {"role": "assistant", "content": json.dumps(grade(body["messages"][-1]["content"]))})


def application() -> web.Application:
    app = web.Application()
    app[_TIMES_ASKED] = Counter()
    app.add_routes([web.post("/v1/chat/completions", _model), web.post("/judge/chat/completions", _judge)])
    return app
