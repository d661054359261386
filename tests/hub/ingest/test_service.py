"""Ingest and the plan publisher on one machine."""

import asyncio
from contextlib import closing

from splitvane.bus.journal import Journal
from splitvane.bus.planfile import PlanFile
from splitvane.hub.ingest import service
from splitvane.records import Batch
from splitvane.store import database
from tests.support.hub import TWO_ARMS, local_hub
from tests.support.needs import eventually, free_port


async def test_records_are_stored_and_checkpointed_beside_passes_and_the_plan_comes_down(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "GATHER_SECONDS", 0.01)
    monkeypatch.setattr(service, "CHECKPOINT_SECONDS", 0.01)
    monkeypatch.setattr(database, "CHECKPOINT_BYTES", 1)
    async with (
        local_hub(tmp_path, f'listen = "127.0.0.1:{free_port()}"{TWO_ARMS}') as local,
        local.service.publisher as publisher,
        local.service.ingest as ingest,
    ):
        folder, job = local.hub.config.data, asyncio.gather(publisher.run(), ingest.run())
        with closing(Journal(folder, 2**20)) as journal:
            for number in range(10):
                journal.append(Batch([local.exchange(f"user-{number}", "current")]))
                await local.look()
            journal.append(Batch())
            await eventually(lambda: not journal.backlog().batches and not (folder / "store.duckdb.wal").exists())
        await local.hub.control.act("tone", "rollback", "test")
        await eventually(lambda: PlanFile(folder).read().experiments[0].held == "current")
        job.cancel()

        assert (await local.look()).experiments["tone"].arms["current"].exchanges == 10
        assert not any(local.hub.failures.values())
