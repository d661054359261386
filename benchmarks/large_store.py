"""Times the hub on a large store: ingest, the report, every page, export, backup and forget.

python -m benchmarks.large_store [--exchanges 10000000] [--experiments 1] [--folder DIR]
"""

import argparse
import asyncio
import itertools
import logging
import random
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import msgspec
from aiohttp.test_utils import TestClient, TestServer

from splitvane import logs
from splitvane.config.loading import load
from splitvane.hub.service import open_service
from splitvane.pricing import Prices
from splitvane.records import Batch, Delivery, Exchange, Observation
from splitvane.scorers import registry
from splitvane.store.database import literal, scalar
from splitvane.store.ingest import ingest
from splitvane.store.keys import TASK_KEY, USER_KEY
from splitvane.transcript import Message, Transcript, pack

DAYS = 28
LABELS = 300
TRANSCRIPT = pack(Transcript("The disk is 87% full.", (Message("user", "How full is the disk?"),)))


def config_text(experiments):
    tables = (
        f'[experiments.e{n}]\nsegments = ["billing"]\nauto_rollback = false\n'
        f'[experiments.e{n}.arms.current]\n[experiments.e{n}.arms.candidate]\nappend = "Rule {n}."\n'
        for n in range(experiments)
    )
    judge = '[scorers.quality]\nkind = "judge"\nbase_url = "http://127.0.0.1:9/v1"\nmodel = "never-called"\n'
    return 'upstream = "http://127.0.0.1:9"\n[scorers.provenance]\n' + judge + "".join(tables)


def fill(db, plan, versions, exchanges, now):
    """Ten exchanges a user, three a task. 5% get a vote, 5% a transcript and two scores, 30% of tasks an outcome."""

    def served(label):
        """SQL for a list with what each experiment's arm gives."""
        pairs = ((literal(label(each, arm)) for arm in ("current", "candidate")) for each in plan.experiments)
        return f"[{', '.join(f'if(hash(person, {n}) % 2 = 0, {a}, {b})' for n, (a, b) in enumerate(pairs))}]"

    db.execute(
        f"""INSERT INTO exchanges BY NAME SELECT *, {USER_KEY} AS user_key, {TASK_KEY} AS task_key FROM (SELECT
            printf('%011x', (started_at * 1000)::BIGINT) || md5(n::VARCHAR)[:21] AS id, started_at,
            if(hash(n, 'result') % 200 = 0, 'upstream_error', 'ok') AS result, 'user-' || person AS user_id,
            'task-' || n // 3 AS task, ['billing', 'search', 'orders'][(1 + hash(n // 3, 'kind') % 3)::INT] AS segment,
            map({[each.name for each in plan.experiments]}, {served(lambda _, arm: arm)}) AS arms,
            map({[each.run for each in plan.experiments]}, map_values(arms)) AS runs,
            list_filter({served(lambda each, arm: each.arm(arm).version)}, lambda version: version <> '') AS versions,
            hash(n // 3, 'draw') % 10000 / 10000 AS draw, 'chat' AS protocol, 'gpt-4o' AS model,
            'chatcmpl-' || md5('r' || n)[:24] AS response_id, 200 AS status, exp(random() * 2) AS latency_seconds,
            random() AS first_token_seconds, 1000 + hash(n, 'in') % 9000 AS input_tokens,
            hash(n, 'out') % 500 AS output_tokens, random() / 50 AS cost_usd, 'stop' AS finish_reason, 0 AS tool_calls,
            hash(n, 'chars') % 2000 AS answer_chars, result = 'ok' AS final, draw < 0.05 AS had_transcript
        FROM (SELECT range AS n, hash(n // 3) % {exchanges // 10} AS person,
            {now} - {DAYS * 86_400} * (1 - n / {exchanges}) AS started_at FROM range({exchanges})))"""
    )
    db.execute(
        """INSERT INTO observations BY NAME
        SELECT md5(id || metric) AS id, metric, target_kind, target, (hash(id, metric) % 100 < 84)::INT AS value,
            started_at + 5 AS observed_at, started_at + 5 AS accepted_at, true AS has_value, false AS has_comment
        FROM (SELECT id, started_at, 'thumbs' AS metric, 'id' AS target_kind, id AS target FROM exchanges
                WHERE hash(id, 'vote') % 20 = 0
            UNION ALL SELECT id, started_at, 'task_success', 'task', task FROM exchanges
                WHERE hash(id, 'outcome') % 10 = 0)"""
    )
    db.execute(
        """INSERT INTO scores (exchange_id, scorer, version, metric, value, reason, failed, severity, scored_at)
        SELECT id, 'provenance', ?, 'provenance', (hash(id) % 20 > 0)::INT AS value, NULL, false,
            if(value = 0, 'soft', NULL), started_at + 1 FROM exchanges WHERE had_transcript AND final""",
        [versions["provenance"]],
    )
    db.execute(
        """INSERT INTO scores (exchange_id, scorer, version, metric, value, reason, failed, severity, scored_at)
        SELECT id, 'quality', ?, 'quality', hash(id, 'grade') % 5 / 4, NULL, false, NULL,
            started_at + 1 FROM exchanges WHERE had_transcript AND final""",
        [versions["quality"]],
    )
    db.execute(
        f"""INSERT INTO labels SELECT exchange_id, scorer, 'simulated', value, scored_at FROM scores
        WHERE scorer = 'quality' ORDER BY hash(exchange_id) LIMIT {LABELS}"""
    )
    db.execute("DELETE FROM state WHERE key = 'feedback_levels'")
    db.execute(
        "INSERT INTO texts SELECT 'transcript', id, NULL, started_at, ?, ? FROM exchanges WHERE had_transcript",
        [len(TRANSCRIPT), TRANSCRIPT],
    )


async def build(path, exchanges):
    now, config = time.time(), load(path)
    async with open_service(config, now=lambda: now - DAYS * 86_400) as service:
        await service.hub.store.write(fill, service.hub.control.plan, registry.versions(config.scorers), exchanges, now)


def deliveries(plan, size):
    """Made one at a time, so that they do not count towards the peak memory."""
    chance, now = random.Random(1), time.time()
    for sequence in itertools.count(1):
        batch = Batch()
        for _ in range(size):
            key = f"{int(now * 1000):011x}{chance.getrandbits(84):021x}"
            batch.exchanges.append(
                Exchange(key, now, user_id=f"new-{chance.randrange(10**6)}", task=key[-8:], draw=0.5, final=True,
                         arms={"e0": "current"}, runs={plan.experiments[0].run: "current"}, model="gpt-4o", status=200,
                         response_id=f"chatcmpl-{key}", latency_seconds=chance.random(), input_tokens=900,
                         output_tokens=80, transcript=TRANSCRIPT if chance.random() < 0.05 else None)
            )  # fmt: skip
            if chance.random() < 0.05:
                batch.observations.append(Observation(key, "thumbs", "id", key, 1, now, now))
        yield Delivery(f"bench-{int(now)}", sequence, 1, msgspec.msgpack.encode(batch))


@contextmanager
def timed(name):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{name:44} {wall:8.3f} s {cpu:8.3f} CPU-s   peak so far {peak:5.0f} MB", flush=True)


async def measure(path, only_report):
    async with open_service(load(path)) as service, TestClient(TestServer(service.application())) as client:
        store, plan = service.hub.store, service.hub.control.plan
        sent, prices = deliveries(plan, 2000), Prices({})

        async def deliver(clock=time.perf_counter):
            delivery, began = next(sent), clock()
            await store.write(ingest, [delivery], prices)
            return clock() - began

        async def call(method, target, **body):
            async with client.request(method, target, json=body or None) as response:
                response.raise_for_status()
                async for _ in response.content.iter_any():
                    pass

        with timed("first pass: full report and monitor"):
            await service.look()
        with timed("pass with nothing new"):
            await service.look()
        await deliver()
        cpu = sum([await deliver(time.process_time) for _ in range(50)])
        print(f"{'ingest, in batches of 2,000':44} {50 * 2000 / cpu:8,.0f} a CPU-second")
        with timed("pass after new records"):
            await service.look()
        with timed("pass beside a batch every half second"):
            waits = [await deliver()]
            passing = asyncio.create_task(service.look())
            while (await asyncio.wait([passing], timeout=0.5))[1]:
                waits.append(await deliver())
            await passing
        print(f"{'slowest of those batches':44} {max(waits):8.3f} s")
        if only_report:
            return
        one = await store.read(scalar, "SELECT exchange_id FROM scores WHERE value = 0 LIMIT 1")
        pages = "/ /experiments/e0 /health /answers /answers?vote=down /answers?finding=soft /report.html"
        labelling = ("/labelling?scorer=quality&rater=ada", "/api/labels/next?rater=bo")
        for target in (
            *pages.split(),
            *labelling,
            f"/answers/{one}",
            f"/api/exchanges/{one}",
            "/api/report",
            "/metrics",
        ):
            with timed(f"GET {target[:32]}"):
                await call("GET", target)
        with timed("expiry check"):
            await service.retention.expire()
        for form in ("parquet", "csv"):
            with timed(f"export exchanges as {form}"):
                await call("POST", "/api/export", format=form)
        with timed("backup"):
            await call("POST", "/api/backup")
        with timed("forget"):
            await call("POST", "/api/forget", user=await store.read(scalar, "SELECT min(user_id) FROM exchanges"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exchanges", type=int, default=10_000_000)
    parser.add_argument("--experiments", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="keep the store here, and use it again if it is there")
    parser.add_argument("--only", choices=["build", "report"])
    options = parser.parse_args()
    logs.configure(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        path = (options.folder or Path(scratch)) / "splitvane.toml"
        if options.only == "build":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(config_text(options.experiments))
            asyncio.run(build(path, options.exchanges))
            return
        if not path.exists():
            # In another process, so that building does not count towards the peak memory.
            command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], f"--folder={path.parent}", "--only=build"]
            subprocess.run(command, check=True)
        print(f"store: {(load(path).data / 'store.duckdb').stat().st_size / 2**20:,.0f} MB")
        asyncio.run(measure(path, options.only == "report"))


if __name__ == "__main__":
    main()
