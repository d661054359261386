"""What the judge is sent when it chooses between two answers."""

import json

from splitvane.config.scorers import JudgeConfig
from splitvane.probes.pairs import ArmAttempt, PairScorer
from splitvane.scorers.runner import ScorerRunner
from splitvane.transcript import Message, Transcript
from tests.support.judge import mock_judge


async def test_a_password_is_masked_though_the_cut_takes_its_label():
    answers = ("Some words. " * 100 + "The password is hunter2go. " + "More words. " * 100 + "So hunter2go.", "No.")
    attempts = [ArmAttempt({}, Transcript(answer, (Message("user", "How do I log in?"),))) for answer in answers]
    async with mock_judge(lambda body: 2) as judge:
        table = JudgeConfig(base_url=judge.url, model="m", max_context_chars=4000)
        async with ScorerRunner({"quality": table}) as runner:
            await PairScorer(runner, {}, "quality").pair(*attempts, is_agent=False)

    assert len(judge.bodies) == 2
    assert "hunter2go" not in json.dumps(judge.bodies)
