"""Scoring as an operator meets it: real traffic, an edited rubric, `rescore` and `calibrate`."""

import json

from tests.support.commands import splitvane
from tests.support.judge import mock_judge
from tests.support.needs import eventually
from tests.support.serving import TONE, serving
from tests.support.upstream import mock_upstream

RUBRIC = 'dimension = "{}"\ncriteria = "It is kind."\nguide = {{ 1 = "No", 3 = "Yes" }}\n'


async def test_an_edited_rubric_is_a_new_version_that_rescore_applies_to_the_past(tmp_path):
    (rubric := tmp_path / "tone.toml").write_text(RUBRIC.format("Tone"))
    async with mock_upstream() as upstream, mock_judge() as judge:
        config = TONE + "[monitor]\ninterval_seconds = 1\n" + judge.table(more='rubric = "tone.toml"')
        async with serving(tmp_path, upstream.url, config) as served:

            async def has_scored(count):
                return (await served.api("/api/report"))["scorers"].get("quality", {}).get("scored") == count

            ids = [(await served.chat(f"user-{n}")).headers["X-Splitvane-Id"] for n in range(4)]
            await eventually(lambda: has_scored(4))
            rubric.write_text(RUBRIC.format("Warmth"))
            await eventually(lambda: has_scored(0))

            shown = await splitvane(tmp_path, "rescore", "quality")
            assert "4 exchanges to score, in 4 calls to the judge, at a price that is not known" in shown
            assert len(judge.bodies) == 4
            await splitvane(tmp_path, "rescore", "quality", "--yes")
            await eventually(lambda: has_scored(4))

            rows = (f"{key},ada,{score}" for key, score in zip(ids, (3, 3, 3, 1), strict=True))
            (tmp_path / "labels.csv").write_text("\n".join(["id,rater,label", *rows]))
            found = json.loads(await splitvane(tmp_path, "calibrate", "labels.csv", "--scorer", "quality", "--json"))

    assert (found["judge"]["agreement"], found["judge"]["specificity"]) == (0.75, 0)
    assert "Warmth" in judge.bodies[-1]["messages"][0]["content"]
    assert "75.0% of 4 answers" in await splitvane(tmp_path, "calibrate")
