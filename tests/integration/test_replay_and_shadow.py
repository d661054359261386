"""Replay and shadow through the real `serve`, against a real model."""

import json

from tests.support.commands import splitvane
from tests.support.llama import llama_server
from tests.support.needs import eventually
from tests.support.serving import serving

TABLES = """
monitor.interval_seconds = 1
probes = { daily = false, body = { max_tokens = 3 }, concurrency = 1 }
scorers.signals = {}
[experiments.tone]
shadow = 1.0
traffic = 0.0
arms = { current = {}, candidate = { append = "Answer in French." } }
"""


async def test_a_real_model_answers_for_both_arms(tmp_path):
    async with llama_server() as model, serving(tmp_path, model.url, TABLES) as served:

        async def is_stored_and_scored():
            report = await served.api("/api/report")
            result = report["experiments"]["tone"]["arms"]["candidate"]["shadow"]
            return report["exchanges"] == 10 and result and result["pairs"] >= 2 and result

        for number in range(10):
            await served.chat(f"user-{number}", f"Name {number + 2} fruits.", max_tokens=3, stream=number == 0)
        shadow = await eventually(is_stored_and_scored, 120)
        replayed = json.loads(await splitvane(tmp_path, "replay", "tone", "--json"))["arms"]["candidate"]
        pairs = await served.api("/api/experiments/tone/pairs?source=replay")

    assert shadow["metrics"]["errors"]["challenger"] == 0
    assert shadow["metrics"]["answer_chars"]["challenger"] > 0
    assert replayed["metrics"]["output_tokens"]["pairs"] == 10
    assert all(pair["baseline"]["answer"] and pair["challenger"]["answer"] for pair in pairs)
