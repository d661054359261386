"""Damage to the store, wherever it falls, leaves a hub that works and that says what happened."""

import random
import shutil

import pytest

from splitvane.bus import planfile
from splitvane.store import exchanges
from splitvane.transcript import Message, Transcript, pack
from tests.support.hub import TWO_ARMS, local_hub

SCORED = TWO_ARMS + "[scorers.signals]\n"


def nothing(_db):
    pass


def conversation(chance):
    return Transcript(messages=(Message("user", chance.randbytes(3000).hex()),), answer="Yes.")


def loss_alert(report):
    (alert,) = [each for each in report.alerts if each.name == "records_dropped"]
    return alert.summary


async def fill(folder, count):
    chance = random.Random(0)
    async with local_hub(folder) as local:
        await local.add(
            *(local.exchange(f"user-{n}", "current", transcript=conversation(chance)) for n in range(count))
        )
        await local.hub.store.rewrite(nothing, nothing)
        planfile.PlanFile(local.hub.config.data).write(planfile.encode(local.hub.control.plan))
    return folder / "data" / "store.duckdb"


def zero(path, offset, size=16):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(size))


@pytest.mark.parametrize("offset", [0, 1500])
async def test_a_damaged_transcript_costs_its_own_score_and_no_other(tmp_path, offset):
    chance = random.Random(offset)
    async with local_hub(tmp_path, SCORED) as local:
        await local.look()
        records = [local.exchange(f"user-{n}", "current", transcript=conversation(chance)) for n in range(5)]
        whole = pack(conversation(chance))
        records[2].transcript = whole[:offset] + bytes(16) + whole[offset + 16 :]
        await local.add(*records)
        await local.service.scoring.drain()
        report = await local.look()

        assert report.scorers["signals"].scored == 4
        assert report.exchanges == 5
        assert report.events["texts_damaged"] == 1
        assert "damaged" in loss_alert(report)


async def test_a_bad_block_of_text_leaves_the_exchanges_and_the_other_texts(tmp_path):
    store = await fill(tmp_path, 2100)
    zero(store, store.stat().st_size // 2)
    async with local_hub(tmp_path) as local:
        await local.hub.store.rewrite(nothing, nothing)
        report = await local.look()

        assert report.exchanges == 2100
        assert report.events["rows_lost"] == 2048
        assert await local.hub.store.read(lambda db: db.execute("SELECT count(*) FROM texts").fetchall()) == [(52,)]


async def test_the_hub_works_whichever_block_is_bad(tmp_path):
    size = (await fill(tmp_path, 20)).stat().st_size
    for offset in (8, *range(3 * 4096 + 8, size, 2**16)):
        folder = tmp_path / str(offset)
        store = shutil.copytree(tmp_path / "data", folder / "data") / "store.duckdb"
        with store.open("r+b") as file:
            file.seek(offset)
            file.write(b"damage" * 3)
        async with local_hub(folder) as local:
            await local.add(new := local.exchange("ada", "current"))
            await local.hub.store.rewrite(nothing, nothing)
            report = await local.look()

            assert await local.hub.store.read(exchanges.describe, new.id), offset
            assert report.exchanges == 21 or report.events["store_damaged"] or report.events["store_replaced"], offset


async def test_a_store_that_cannot_be_opened_is_kept_aside(tmp_path):
    (await fill(tmp_path, 1)).write_bytes(b"not a database" * 1000)
    async with local_hub(tmp_path) as local:
        assert "replaced by an empty one" in loss_alert(await local.look())

    assert (tmp_path / "data" / "store.damaged").read_bytes() == b"not a database" * 1000
