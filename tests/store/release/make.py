"""Made `folder.tar.xz`: a data folder of commit 6fc0134, with what that commit reads from it in `expected.json`.

Run it in a checkout of that commit, with that checkout's Python: `python - TARGET.tar.xz < make.py`.
"""

import asyncio
import json
import shutil
import signal
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from tests.support.history import DAY, History
from tests.support.hub import Clock, local_hub
from tests.support.judge import mock_judge
from tests.support.needs import eventually
from tests.support.serving import serving
from tests.support.upstream import completion, mock_upstream

EXPERIMENTS = """
[scorers.provenance]
sample = 1.0
[experiments.tone]
goal = "task_success"
auto_rollback = false
[experiments.tone.arms.current]
[experiments.tone.arms.candidate]
append = "Be brief."
[experiments.detail]
segments = ["billing"]
[experiments.detail.arms.current]
[experiments.detail.arms.candidate]
append = "Give figures."
"""
TOOLS = [{"type": "function", "function": {"name": "df", "parameters": {"type": "object"}}}]


async def past(folder, text):
    """Four days of outcomes that end in a fall, its alert and a rollback."""
    async with local_hub(folder, text, Clock(time.time() - 4.5 * DAY)) as local:
        history = History(local)
        await history.live(3, 250, ["current", "candidate"], task_success=0.84)
        await local.look()
        await history.live(1, 250, ["candidate"], task_success=0.3)
        await history.live(0.4, 250, ["current"], task_success=0.84)
        assert any(alert.name == "degradation" for alert in (await local.look()).alerts)
        await local.hub.control.act("tone", "rollback", "operator", reason="It fell.")
        await local.look()


async def converse(served, upstream, user):
    """A tool call and an answer, with a vote and an outcome. Returns the answer's id."""
    headers = {"X-Splitvane-Task": f"{user}-task", "X-Splitvane-Segment": "billing"}
    messages = [{"role": "system", "content": "You run servers."}, {"role": "user", "content": f"{user}'s 磁盘?"}]
    upstream.reply(step := completion(None, tool_calls=[("df", {})], id=f"{user}-1"))
    await served.chat(user, headers=headers, messages=messages, tools=TOOLS)
    messages += [step["choices"][0]["message"], {"role": "tool", "tool_call_id": "call_0", "content": "71% used"}]
    upstream.reply(completion("The disk is 71% full.", id=f"{user}-2"))
    answer = (await served.chat(user, headers=headers, messages=messages, tools=TOOLS)).headers["X-Splitvane-Id"]
    for feedback in (
        {"response_id": f"{user}-2", "metric": "thumbs", "value": 1, "comment": f"{user} is content."},
        {"task": f"{user}-task", "metric": "task_success", "value": 1},
    ):
        assert (said := await served.feedback(feedback))[0] == 202, said
    return answer


async def traffic(folder, upstream, text):
    """Real traffic: some stored, scored and labelled, some in the journal, and one exchange in a crash buffer."""
    async with serving(folder, upstream.url, text, "--workers", "1") as served:
        ids = [await converse(served, upstream, f"stored-{number}") for number in range(8)]

        async def all_scored():
            found = [await served.api(f"/api/exchanges/{each}") for each in ids]
            return all(each and len(each["scores"]) == 2 for each in found)

        await eventually(all_scored, 90)
        assert await served.api("/api/labels", {"labels": [{"id": each, "rater": "a", "score": 2} for each in ids]})
        await served.api("/api/report?fresh=true")
        (hub,), (worker,) = served.children("hub"), served.children("worker")
        hub.suspend()
        ids += [await converse(served, upstream, f"journalled-{number}") for number in range(3)]
        ids.append((await served.chat("crashed")).headers["X-Splitvane-Id"])
        await asyncio.sleep(0.05)
        worker.suspend()
        served.process.send_signal(signal.SIGSTOP)
        worker.kill()
        hub.kill()
    return ids


async def read_back(folder, upstream, text, ids):
    async with serving(folder, upstream.url, text.replace("sample = 1.0", "sample = 0.0")) as served:
        await served.drained()
        paths = ("/api/report?fresh=true", "/api/plan", "/api/audit", "/api/calibration")
        expected = {path: await served.api(path) for path in (*paths, *(f"/api/exchanges/{each}" for each in ids))}
        for subject in ("exchanges", "feedback", "scores", "transcripts"):
            body = {"subject": subject, "format": "jsonl", "experiment": "detail"}
            async with served.http.post(f"{served.admin}/api/export", json=body) as response:
                expected[subject] = [json.loads(line) for line in (await response.text()).splitlines()]
        assert all(expected.values())
        return expected


async def main(target):
    with tempfile.TemporaryDirectory() as scratch:
        folder, copy = Path(scratch, "made"), Path(scratch, "copy")
        folder.mkdir()
        async with mock_upstream() as upstream, mock_judge() as judge:
            text = judge.table() + EXPERIMENTS
            await past(folder, f'upstream = "{upstream.url}"\n{text.replace("sample = 1.0", "sample = 0.0")}')
            ids = await traffic(folder, upstream, text)
            shutil.copytree(folder, copy)
            (folder / "expected.json").write_text(json.dumps(await read_back(copy, upstream, text, ids)))
        with tarfile.open(target, "w:xz") as archive:
            for path in (folder / "splitvane.toml", folder / "expected.json", *(folder / "data").iterdir()):
                archive.add(path, path.relative_to(folder))


asyncio.run(main(sys.argv[1]))
