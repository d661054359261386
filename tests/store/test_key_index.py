"""The index finds exactly the rows that reading the whole table finds."""

import random

import pytest

from splitvane.store import changes, key_index, scores
from splitvane.store.database import Store, literal, scalar


@pytest.fixture
def store(tmp_path, small_key_index):
    opened = Store(tmp_path)
    yield opened
    opened.close()


def add(db, keys):
    scores.add(db, [scores.ScoreRow(key, "judge", "v1", "judge", 1, None, False, None, 0) for key in keys])


def query_for(keys):
    return f"SELECT unnest([{', '.join(map(literal, keys))}, NULL]::VARCHAR[])"


def found(db, keys):
    rows = key_index.rows_with(db, "scores", "exchange_id", query_for(keys))
    return db.execute(f"SELECT exchange_id, revision FROM {rows} ORDER BY ALL").fetchall()


def scanned(db, keys):
    query = f"SELECT exchange_id, revision FROM scores WHERE exchange_id IN ({query_for(keys)}) ORDER BY ALL"
    return db.execute(query).fetchall()


@pytest.mark.parametrize("seed", range(3))
async def test_it_finds_what_a_scan_finds(store, seed):
    chance = random.Random(seed)

    def keys(count):
        return [f"key-{int(chance.paretovariate(0.4))}" for _ in range(count)]

    for _ in range(12):
        await store.write(add, keys(chance.choice([1, 7, 150])))
        await store.write(changes.delete, "scores", f"revision % 50 = {chance.randrange(50)}")
        wanted = keys(chance.choice([1, 20]))

        assert await store.read(found, wanted) == await store.read(scanned, wanted)


async def test_only_the_rows_that_have_the_key_are_candidates(store):
    await store.write(add, [f"key-{number}" for number in range(200)])

    search = await store.read(
        lambda db: key_index.CURRENT.get().of("scores", "exchange_id").search(db, "SELECT 'key-70'")
    )

    assert search == ([71], 200)


async def test_a_snapshot_finds_rows_that_have_since_been_deleted(store):
    await store.write(add, ["ada"] * 9)

    def after_a_deletion(db):
        scalar(db, "SELECT count(*) FROM scores")
        with db.cursor() as other:
            other.execute("USE store")
            changes.delete(other, "scores", "revision <= 2")
        return found(db, ["ada"])

    assert len(await store.read(after_a_deletion)) == 9


async def test_a_write_finds_its_own_rows_and_a_failed_one_hides_none(store):
    await store.write(add, ["ada"] * 9)

    def fails(db):
        db.execute("DELETE FROM scores WHERE revision <= 2")
        add(db, ["ada"] * 5)
        raise ArithmeticError(len(found(db, ["ada"])))

    with pytest.raises(ArithmeticError, match="12"):
        await store.write(fails)
    assert len(await store.read(found, ["ada"])) == 9


async def test_rows_are_found_where_the_index_cannot_be_written(store):
    await store.write(add, ["ada"] * 9)
    store.scratch.rmdir()

    assert len(await store.read(found, ["ada"])) == 9
