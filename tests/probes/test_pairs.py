"""What the judge is sent when it chooses between two answers."""

import json

from splitvane.config.scorers import JudgeConfig
from splitvane.probes.pairs import ArmAttempt, PairScorer
from splitvane.scorers.runner import ScorerRunner
from splitvane.transcript import Message, Transcript
from tests.support.judge import mock_judge


async def test_an_answer_is_masked_before_it_is_cut():
    cards = "Your card is 4111 1111 1111 1111. " * 200
    async with mock_judge(lambda body: 2) as judge:
        table = JudgeConfig(base_url=judge.url, model="m", max_context_chars=4000)
        async with ScorerRunner({"quality": table}) as runner:
            for shift in range(0, 34, 6):
                answers = ("x" * shift + " " + cards, "I cannot say.")
                attempts = (ArmAttempt({}, Transcript(answer, (Message("user", "Which card?"),))) for answer in answers)

                await PairScorer(runner, {}, "quality").pair(*attempts, is_agent=False)

    assert len(judge.bodies) == 12
    assert "1111" not in json.dumps(judge.bodies)
