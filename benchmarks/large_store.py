"""Times the hub on a large store: from a vote to the verdict under live traffic, and `forget`.

python -m benchmarks.large_store [--exchanges 10000000] [--experiments 20] [--folder DIR] [--everything]
"""

import argparse
import asyncio
import gc
import logging
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import numpy as np
from aiohttp.test_utils import TestClient, TestServer

from splitvane import logs
from splitvane.bus.journal import Journal
from splitvane.config.loading import load
from splitvane.hub.reporting.counting import RunCounter
from splitvane.hub.service import open_service
from splitvane.pricing import Prices
from splitvane.records import Batch, Delivery, Exchange, Observation
from splitvane.scorers import registry
from splitvane.store import expiry, scores, search_index, state
from splitvane.store.database import as_table, column_types, scalar
from splitvane.store.ingest import ingest
from splitvane.store.keys import TASK_KEY, USER_KEY
from splitvane.transcript import Message, Transcript, pack

DAYS = 28
PART = 2_000_000
LABELS = 300
MIXES = 4096
SEGMENTS = ["billing", "search", "orders"]
TEXTS = 8192
UNCOPIED = 20_000
SEARCHES = """q=the q=the&count=all q=rollback q=order+0004242 q=elephant q=退款 q=zebu q=user-4242
    outcome=bad metric=latency_seconds"""


def config_text(experiments):
    tables = (
        f'[experiments.e{n}]\nsegments = ["billing"]\nauto_rollback = false\n'
        f'[experiments.e{n}.arms.current]\n[experiments.e{n}.arms.candidate]\nappend = "Rule {n}."\n'
        for n in range(experiments)
    )
    judge = '[scorers.quality]\nkind = "judge"\nbase_url = "http://127.0.0.1:9/v1"\nmodel = "never-called"\n'
    return 'upstream = "http://127.0.0.1:9"\n[scorers.provenance]\n' + judge + "".join(tables)


def assignment(plan, person):
    """Every user is in every experiment, which is the most work that so many experiments can be."""
    chance = random.Random(person % MIXES)
    served = [(each, chance.choice(each.arms)) for each in plan.experiments]
    return {
        "arms": {each.name: arm.name for each, arm in served},
        "runs": {each.run: arm.name for each, arm in served},
        "versions": tuple(arm.version for _, arm in served if arm.version),
    }


def add_texts(db):
    """Questions of 100 characters and answers of 450, from the manual's words. Each copy gains an order's number."""
    words = " ".join(page.read_text() for page in sorted(Path(__file__).parents[1].glob("docs/**/*.md"))).split()
    chance = random.Random(1)

    def text(chars):
        starts = (chance.randrange(len(words)) for _ in range(chars // 10))
        return " ".join(word for start in starts for word in words[start : start + 3])[:chars]

    pairs = [(text(100), text(450)) for _ in range(TEXTS)]
    pool = {  # noqa: F841 - DuckDB finds it by its name.
        "number": np.arange(TEXTS),
        "body": np.array([pack(Transcript(answer, (Message("user", asked),))) for asked, answer in pairs], object),
        "copy": np.array([search_index.fold("\n".join(pair)) for pair in pairs], object),
    }
    # The hub copies the last few itself, which is timed. Making the others here saves minutes.
    copied = scalar(
        db, "SELECT revision FROM exchanges WHERE had_transcript ORDER BY 1 DESC LIMIT 1 OFFSET ?", [UNCOPIED]
    )
    state.save(db, "search_position", search_index.IndexPosition(copied or 0))
    kept = f"exchanges LEFT JOIN pool ON number = exchanges.rowid % {TEXTS} WHERE had_transcript"
    db.execute(
        f"""INSERT INTO texts (kind, exchange_id, created_at, size, body)
        SELECT 'transcript', id, started_at, octet_length(body), body FROM {kept};
        INSERT INTO texts (kind, exchange_id, created_at, size, body, searchable)
        SELECT 'search', id, started_at, 200, '', copy || printf(' order %07d', exchanges.rowid) FROM {kept}
            AND revision <= {copied or 0}"""
    )


def fill(db, plan, versions, numbers, options, now):
    """Ten exchanges a user, three a task. 5% get a vote and two scores, and 30% of tasks an outcome."""
    exchanges, new = options.exchanges, f"(FROM exchanges WHERE rowid >= {numbers.start})"
    # Users share these assignments, as building a map for each row would take most of the time.
    mixes = [*(assignment(plan, number) for number in range(MIXES)), {"arms": {}, "runs": {}, "versions": ()}]
    columns = {"mix": list(range(MIXES + 1))} | {name: [each[name] for each in mixes] for name in mixes[0]}
    query, parameters = as_table(columns, {"mix": "BIGINT"} | column_types(db, "exchanges"))
    db.execute(f"CREATE OR REPLACE TEMP TABLE mixes AS {query}", parameters)
    db.execute(
        f"""INSERT INTO exchanges BY NAME SELECT *, {USER_KEY} AS user_key, {TASK_KEY} AS task_key FROM (SELECT
            printf('%011x%021x', (started_at * 1000)::BIGINT, hash(n)) AS id, started_at,
            if(hash(n, 'result') % 200 = 0, 'upstream_error', 'ok') AS result, 'user-' || person AS user_id,
            'task-' || n // 3 AS task, {SEGMENTS}[(1 + hash(n // 3, 'kind') % 3)::INT] AS segment,
            arms, runs, versions,
            hash(n // 3, 'draw') % 10000 / 10000 AS draw, 'chat' AS protocol, 'gpt-4o' AS model,
            'chatcmpl-' || hex(hash(n, 'reply')) AS response_id, 200 AS status, exp(random() * 2) AS latency_seconds,
            random() AS first_token_seconds, 1000 + hash(n, 'in') % 9000 AS input_tokens,
            hash(n, 'out') % 500 AS output_tokens, random() / 50 AS cost_usd, 'stop' AS finish_reason, 0 AS tool_calls,
            hash(n, 'chars') % 2000 AS answer_chars, result = 'ok' AS final,
            draw < {options.sample} AS had_transcript
        FROM (SELECT range AS n, (hash(n // 3) % {exchanges // 10})::BIGINT AS person,
            {now} - {DAYS * 86_400} * (1 - n / {exchanges}) AS started_at FROM range({numbers.start}, {numbers.stop}))
        LEFT JOIN mixes ON mix = if(started_at >= {now - options.run_days * 86_400}, person % {MIXES}, {MIXES}))"""
    )
    db.execute(
        f"""INSERT INTO observations BY NAME
        SELECT md5(id || metric) AS id, metric, target_kind, target, (hash(id, metric) % 100 < 84)::INT AS value,
            started_at + 5 AS observed_at, started_at + 5 AS accepted_at, true AS has_value, false AS has_comment
        FROM (SELECT id, started_at, 'thumbs' AS metric, 'id' AS target_kind, id AS target FROM {new}
                WHERE hash(id, 'vote') % 20 = 0
            UNION ALL SELECT id, started_at, 'task_success', 'task', task FROM {new}
                WHERE hash(id, 'outcome') % 10 = 0)"""
    )
    db.execute(
        f"""INSERT INTO scores (exchange_id, scorer, version, metric, value, reason, failed, severity, scored_at)
        SELECT id, 'provenance', ?, 'provenance', (hash(id) % 20 > 0)::INT AS value, NULL, false,
            if(value = 0, 'soft', NULL), started_at + 1 FROM {new} WHERE draw < 0.05 AND final""",
        [versions["provenance"]],
    )
    db.execute(
        f"""INSERT INTO scores (exchange_id, scorer, version, metric, value, reason, failed, severity, scored_at)
        SELECT id, 'quality', ?, 'quality', hash(id, 'grade') % 5 / 4, NULL, false, NULL,
            started_at + 1 FROM {new} WHERE draw < 0.05 AND final""",
        [versions["quality"]],
    )


def finish(db):
    db.execute(
        f"""INSERT INTO labels SELECT exchange_id, scorer, 'simulated', value, scored_at FROM scores
        WHERE scorer = 'quality' ORDER BY hash(exchange_id) LIMIT {LABELS}"""
    )
    db.execute("DELETE FROM state WHERE key = 'feedback_levels'")
    add_texts(db)


@contextmanager
def timed(name):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{name:54} {wall:8.3f} s {cpu:8.3f} CPU-s   peak so far {peak:5.0f} MB", flush=True)


async def build(path, options):
    now, config = time.time(), load(path)
    async with open_service(config, now=lambda: now - options.run_days * 86_400) as service:
        with timed("fill the store"):
            hub, versions, numbers = service.hub, registry.versions(config.scorers), range(options.exchanges)
            for start in numbers[::PART]:
                await hub.store.write(fill, hub.control.plan, versions, numbers[start : start + PART], options, now)
            await hub.store.write(finish)
    with timed("join all feedback and count from nothing"):
        async with open_service(config) as service:
            await RunCounter(service.hub.store).run_data(config, service.hub.control.runs, now)


class LiveTraffic:
    """Tasks like the stored ones, each by a random one of the stored users. That is the slowest kind to read."""

    def __init__(self, hub, users):
        self._plan, self._versions, self._users = hub.control.plan, registry.versions(hub.config.scorers), users
        self._chance = random.Random()

    def task(self):
        chance, now, person = self._chance, time.time(), self._chance.randrange(self._users)
        ids = [f"{int(now * 1000):011x}{chance.getrandbits(84):021x}" for _ in range(3)]
        fields = {"user_id": f"user-{person}", "task": ids[0], "segment": chance.choice(SEGMENTS), "final": True}
        fields |= {"model": "gpt-4o", "status": 200, "input_tokens": 900, "output_tokens": 80, "latency_seconds": 1.5}
        batch = Batch([Exchange(key, now, **fields, **assignment(self._plan, person)) for key in ids])
        if chance.random() < 0.3:
            batch.observations.append(Observation(ids[1], "task_success", "task", ids[0], 1, now, now))
        return batch

    def scores(self, exchange):
        return [
            scores.ScoreRow(exchange.id, name, version, name, 1, None, False, None, time.time())
            for name, version in self._versions.items()
        ]


async def votes_to_verdicts(service, traffic, seconds):
    """The hub's own jobs run, at the rate that fills the store in `DAYS`. Every second brings a vote."""
    hub, voted_at, delays = service.hub, [], []

    def counted():
        return round(sum(arm.metrics["thumbs"].count for arm in hub.report.experiments["e0"].arms.values()))

    before, tasks_a_second = counted(), max(1, hub.report.exchanges / (DAYS * 86_400) / 3)
    with closing(Journal(hub.config.data, hub.config.journal.max_bytes)) as journal:
        journal.renew_id()
        # All that need no worker, but for search: its backlog is there to be timed by itself.
        parts = (service.ingest, service.scoring, service.probing, service.pairing, service.monitor, service.explainer)
        jobs = [asyncio.create_task(part.run()) for part in (*parts, service.reporter, service.retention)]
        began, cpu, sent = time.monotonic(), time.process_time(), 0
        while (elapsed := time.monotonic() - began) < seconds or len(delays) < len(voted_at):
            if sent < min(elapsed, seconds) * tasks_a_second:
                batch, sent = traffic.task(), sent + 1
                if len(voted_at) < elapsed:
                    key, now = batch.exchanges[-1].id, time.time()
                    batch.observations.append(Observation(key, "thumbs", "id", key, 1, now, now))
                    voted_at.append(time.monotonic())
                await journal.run(journal.append, batch)
                if sent % 7 == 0:
                    await hub.store.write(scores.add, traffic.scores(batch.exchanges[-1]))
                continue
            delays += [time.monotonic() - at for at in voted_at[len(delays) : counted() - before]]
            await asyncio.sleep(0.05)
        share = (time.process_time() - cpu) / (time.monotonic() - began)
        for job in jobs:
            job.cancel()
        await asyncio.wait(jobs)
    print(f"from a vote to the verdict: {statistics.median(delays):.1f} s at the median, {max(delays):.1f} s at most")
    print(f"the whole hub, at {3 * tasks_a_second:.1f} exchanges a second: {share:.1%} of a core")


async def measure(path, seconds, everything, only_search):
    async with (
        open_service(load(path)) as service,
        service.ingest,
        TestClient(TestServer(service.application())) as client,
    ):
        store = service.hub.store

        async def call(method, target, **body):
            async with client.request(method, target, json=body or None) as response:
                response.raise_for_status()
                async for _ in response.content.iter_any():
                    pass

        async def deliver(tasks):
            batches, journal = [traffic.task() for _ in range(tasks)], f"bench-{time.time()}"
            deliveries = [Delivery(journal, n, 1, msgspec.msgpack.encode(each)) for n, each in enumerate(batches, 1)]
            with timed(f"ingest {3 * tasks:,} exchanges"):
                await store.write(ingest, deliveries, Prices({}), time.time())

        # Votes that an interrupted run left in the journal would be taken for new ones.
        await service.ingest.drain()
        # The build's growth, or an earlier `forget`, would have the file rewritten. `--everything` times that apart.
        await store.write(lambda db: expiry.rewritten(db, store.disk_bytes))
        with timed("first pass"):
            await service.look()
        with timed("beside the passes, drift detection reads its history"):
            await service.monitor.review(service.hub.report, fresh=True)
        if only_search or everything:
            await measure_search(service, call)
        if only_search:
            return
        with timed("pass with nothing new"):
            await service.look()
        traffic = LiveTraffic(service.hub, service.hub.report.exchanges // 10)
        # The first delivery and pass also make the index of keys.
        for tasks in (20, 7, 7, 1000)[: 4 if everything else 3]:
            await deliver(tasks)
            with timed("the pass after that"):
                await service.look()
        await votes_to_verdicts(service, traffic, seconds)
        user = await store.read(
            scalar, "SELECT user_id FROM exchanges WHERE rowid >= ? LIMIT 1", [random.randrange(999)]
        )
        with timed("forget, until gone from every result"):
            await call("POST", "/api/forget", user=user)
        if everything:
            await measure_the_rest(store, call)


async def measure_search(service, call):
    with timed(f"make {await service.hub.store.read(search_index.backlog):,} transcripts searchable, and all filters"):
        await service.search.catch_up()
    await service.hub.store.checkpoint()
    for target in (
        "/answers",
        *(f"/answers?{each}" for each in SEARCHES.split()),
        "/user?id=user-42",
        "/task?id=task-42",
    ):
        with timed(f"GET {target}"):
            await call("GET", target)


async def measure_the_rest(store, call):
    one = await store.read(scalar, "SELECT exchange_id FROM scores WHERE value = 0 LIMIT 1")
    pages = "/ /experiments/e0 /health /answers?vote=down /answers?finding=soft /report.html"
    labelling = ("/labelling?scorer=quality&rater=ada", "/api/labels/next?rater=bo")
    for target in (*pages.split(), *labelling, f"/answers/{one}", f"/api/exchanges/{one}", "/api/report", "/metrics"):
        with timed(f"GET {target[:32]}"):
            await call("GET", target)
    with timed("export exchanges as parquet"):
        await call("POST", "/api/export", format="parquet")
    with timed("backup, which takes as long as a rewrite"):
        await call("POST", "/api/backup")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exchanges", type=int, default=10_000_000)
    parser.add_argument("--experiments", type=int, default=20)
    parser.add_argument("--run-days", type=float, default=DAYS, help="for how many of the days they have run")
    parser.add_argument("--seconds", type=float, default=120, help="of live traffic")
    parser.add_argument("--folder", type=Path, help="keep the store here, and use it again if it is there")
    parser.add_argument("--everything", action="store_true", help="also a burst, every page, export and backup")
    parser.add_argument("--sample", type=float, default=0.05, help="the share of exchanges that have text")
    parser.add_argument("--only-search", action="store_true")
    parser.add_argument("--only-build", action="store_true")
    options = parser.parse_args()
    logs.configure(logging.WARNING)
    gc.freeze()  # As the hub's own process does.
    with tempfile.TemporaryDirectory() as scratch:
        path = (options.folder or Path(scratch)) / "splitvane.toml"
        if options.only_build:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(config_text(options.experiments))
            asyncio.run(build(path, options))
            return
        if not path.exists():
            # In another process, so that building does not count towards the peak memory.
            command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], f"--folder={path.parent}", "--only-build"]
            subprocess.run(command, check=True)
        print(f"store: {(load(path).data / 'store.duckdb').stat().st_size / 2**20:,.0f} MB")
        asyncio.run(measure(path, options.seconds, options.everything, options.only_search))


if __name__ == "__main__":
    main()
