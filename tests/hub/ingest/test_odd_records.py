"""One odd record must not stop ingest, the report, a page or an export."""

import math

import pytest

from splitvane.transcript import Transcript
from tests.support.hub import TWO_ARMS, local_hub

CONFIG = TWO_ARMS + "[metrics.revenue]\n[prices.m]\ninput = 1\noutput = 1"
NUMBERS = (math.nan, math.inf, -math.inf, 1.7e308, -1.7e308, 1e39, 1e18, -1.0)
TEXTS = ("a\0b", "'; --", "?$1", "\U0010ffff" * 500)
EXCHANGES = {
    "times": [{"started_at": each} for each in NUMBERS],
    "measures": [dict.fromkeys(("latency_seconds", "first_token_seconds", "cost_usd"), each) for each in NUMBERS],
    "counts": [
        dict.fromkeys(("input_tokens", "output_tokens", "answer_chars", "status", "tool_calls"), each)
        for each in (2**31, 2**63 - 1, 2**64 - 1, -(2**63))
    ],
    "names": [dict.fromkeys(("user_id", "task", "segment", "model", "response_id"), each) for each in TEXTS],
}
FEEDBACK = {
    "values": [{"value": each} for each in NUMBERS],
    "observed": [{"observed_at": each} for each in NUMBERS],
    "accepted": [{"accepted_at": each} for each in NUMBERS],
}


@pytest.mark.parametrize("kind", [*EXCHANGES, *FEEDBACK])
async def test_the_other_records_are_still_reported(tmp_path, kind):
    async with local_hub(tmp_path, CONFIG) as local:
        usual = {"model": "m", "input_tokens": 9, "output_tokens": 9, "latency_seconds": 1.0}
        good = [local.exchange(f"user-{n}", ("current", "candidate")[n % 2], **usual) for n in range(80)]
        odd = [
            local.exchange("odd", "candidate", transcript=Transcript("Hi."), **usual | fields)
            for fields in EXCHANGES.get(kind, []) * 2
        ]
        votes = [
            local.feedback(metric, n % 3 % 2, id=each.id)
            for n, each in enumerate(good)
            for metric in ("thumbs", "revenue")
        ]
        for n, fields in enumerate(FEEDBACK.get(kind, []) * 2):
            votes.append(local.feedback("revenue", id=good[n].id, **{"value": 1.0, "comment": "Odd."} | fields))
        await local.add(*good, *odd, *votes)
        await local.look()

    async with local_hub(tmp_path, CONFIG) as local:
        arms = (await local.look()).experiments["tone"].arms.values()
        assert sum(arm.metrics["thumbs"].count for arm in arms) == 80
        means = [metric.mean for arm in arms for metric in arm.metrics.values() if metric.count]
        assert all(map(math.isfinite, means))
        for page in ("/", "/answers", "/experiments/tone", "/metrics", f"/api/exchanges/{good[1].id}"):
            assert (await local.client.get(page)).status == 200, page
        for subject in ("exchanges", "feedback"):
            assert (await local.client.post("/api/export", json={"subject": subject})).status == 200
