"""A rewritten template, from the request to the report."""

from splitvane.records import ADOPTED
from tests.support.needs import eventually
from tests.support.serving import serving
from tests.support.upstream import mock_upstream

REWRITE = """
[experiments.rewrite]
pin.tester = "candidate"
arms.current = {}
arms.candidate.template = { old = "You help.\\nDocuments:\\n{docs}", new = "You help.\\nDocuments:\\n<d>{docs}</d>" }
"""


async def test_a_template_is_filled_and_its_misfits_and_adoption_are_reported(tmp_path):
    async with mock_upstream() as upstream, serving(tmp_path, upstream.url, REWRITE) as served:

        async def send(prompt):
            return await served.chat("tester", messages=[{"role": "system", "content": prompt}])

        async def notice(kind):
            notices = (await served.api("/api/report?fresh=1"))["notices"]
            return next((each["message"] for each in notices if kind in each.values()), None)

        await send("You help.\nDocuments:\n{a} and b")
        misfit = await send("You help.\nDocs:\nsecret")

        assert [seen.prompt for seen in upstream.seen] == [
            "You help.\nDocuments:\n<d>{a} and b</d>",
            "You help.\nDocs:\nsecret",
        ]
        assert "X-Splitvane-Arm" not in misfit.headers
        assert 'on line 2, where the template goes on with "uments:' in await eventually(
            lambda: notice("template_misfit")
        )

        await served.api("/api/experiments/rewrite/promote", {"arm": "candidate"})
        for _ in range(20):
            await send("You help.\nDocuments:\n<d>c</d>")

        assert upstream.seen[-1].prompt == "You help.\nDocuments:\n<d>c</d>"
        assert "can be removed" in await eventually(lambda: notice(ADOPTED))
