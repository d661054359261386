import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from splitvane.errors import UserError
from splitvane.records import Batch, Delivery, Exchange, Observation
from splitvane.store import state
from splitvane.store.database import Store, rows, scalar
from splitvane.store.ingest import ingest
from splitvane.transcript import pack


@pytest.fixture
def store(tmp_path):
    opened = Store(tmp_path)
    yield opened
    opened.close()


def delivery(sequence, oldest=1, journal="j", **fields):
    batch = Batch([Exchange(f"{journal}-{sequence}", 1.0, arms={"a": "x", "b": "y"})], **fields)
    return Delivery(journal, sequence, oldest, msgspec.msgpack.encode(batch))


async def deliver(store, *deliveries):
    return await store.write(ingest, deliveries, lambda _: None)


async def test_a_batch_delivered_twice_is_stored_and_counted_once(store):
    await deliver(store, delivery(1, counts={"no_user": 2}), delivery(1, counts={"no_user": 2}))
    assert await deliver(store, delivery(1, counts={"no_user": 2})) == {"j": 1}
    expected = {"exchanges": 1, "exchanges/a/x/ok": 1, "exchanges/b/y/ok": 1, "no_user": 2}
    assert await store.read(state.counters) == expected


@given(st.lists(st.lists(st.integers(1, 5), max_size=4), max_size=3))
async def test_any_order_and_repetition_stores_each_batch_once(store, rounds):
    journal = f"j{await store.read(scalar, 'SELECT count(*) FROM marks')}"
    for sequences in [*rounds, range(1, 6)]:
        await deliver(store, *(delivery(sequence, journal=journal) for sequence in sequences))
    stored = await store.read(scalar, "SELECT list(id ORDER BY id) FROM exchanges WHERE id LIKE ?", [f"{journal}-%"])
    assert stored == [f"{journal}-{sequence}" for sequence in range(1, 6)]


async def test_each_text_keeps_its_bytes_and_a_lone_comment_among_many_its_reference(store):
    exchanges = [Exchange(f"e{number}", 1.0, transcript=b"\0\xff%d" % number) for number in range(5000)]
    vote = Observation("o", "thumbs", "id", "e1", 0.0, 2.0, 2.0, comment="Too long")
    await deliver(store, Delivery("j", 1, 1, msgspec.msgpack.encode(Batch(exchanges, [vote]))))

    assert await store.read(
        lambda db: db.execute("SELECT * EXCLUDE (part_keys, part_bytes, searchable) FROM texts").fetchall()
    ) == [
        *(("transcript", each.id, None, 1.0, len(each.transcript), each.transcript) for each in exchanges),
        ("comment", None, "o", 2.0, len(pack("Too long")), pack("Too long")),
    ]


async def test_a_restored_store_counts_the_gap_and_goes_on(store):
    await deliver(store, delivery(1))
    assert await deliver(store, delivery(7, oldest=7)) == {"j": 7}
    assert (await store.read(state.counters))["batches_lost"] == 5


async def test_a_damaged_batch_is_counted_and_holds_nothing_up(store):
    assert await deliver(store, Delivery("j", 1, 1, b"\xc1"), delivery(2)) == {"j": 2}
    assert (await store.read(state.counters))["batches_lost"] == 1


async def test_records_of_a_newer_version_wait_for_an_upgrade(store):
    with pytest.raises(UserError, match="Upgrade the hub"):
        await deliver(store, delivery(1), delivery(2, format=99))
    assert await store.read(rows, "FROM marks") == []


async def test_a_store_from_a_newer_version_is_refused_and_left_alone(tmp_path):
    store = Store(tmp_path)
    await store.write(scalar, "UPDATE identity SET version = 999")
    store.close()
    before = store.path.read_bytes()
    with pytest.raises(UserError, match="newer splitvane"):
        Store(tmp_path)
    assert store.path.read_bytes() == before


def test_a_file_that_is_no_store_is_refused_and_left_alone(tmp_path):
    (tmp_path / "store.duckdb").write_bytes(b"notes" * 5000)
    with pytest.raises(UserError, match="cannot be opened"):
        Store(tmp_path)
    assert (tmp_path / "store.duckdb").read_bytes() == b"notes" * 5000
