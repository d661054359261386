"""The store's file, as several processes meet at it."""

import subprocess
import sys
from contextlib import closing, contextmanager

import duckdb
import pytest

from splitvane.store import database
from splitvane.store.database import Store, StoreBusyError, as_table, scalar

HOLD = """
import pathlib, sys
from splitvane.store.database import Store
store = Store(pathlib.Path(sys.argv[1]), read_only=sys.argv[2] == "True")
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def held(folder, read_only):
    Store(folder).close()
    command = [sys.executable, "-c", HOLD, folder, str(read_only)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield holder


def test_a_hub_waits_for_a_command_that_is_reading(tmp_path, monkeypatch):
    with held(tmp_path, read_only=True) as holder:
        monkeypatch.setattr(database.time, "sleep", lambda _: holder.stdin.close())
        with closing(Store(tmp_path)) as store:
            assert store.id and holder.stdin.closed


def test_a_second_hub_is_refused_and_what_a_killed_one_left_is_cleared(tmp_path):
    left = tmp_path / "store.scratch/spill-1/block"
    with held(tmp_path, read_only=False) as holder:
        left.parent.mkdir()
        left.write_text("A user's words.")
        with pytest.raises(StoreBusyError, match="another process"):
            Store(tmp_path)
        assert left.exists()
        holder.kill()

    with closing(Store(tmp_path)) as store:
        assert list(store.scratch.iterdir()) == []


@pytest.mark.parametrize("values", [[], [None] * 2, ["null"] * 2, ['"a"\0'] * 3, ["a", "b", "a"], [None, "a"]])
def test_columns_arrive_as_they_were_whether_or_not_their_values_are_alike(values):
    query, parameters = as_table({"a": values, "b": values}, {"a": "VARCHAR", "b": "VARCHAR"})
    assert duckdb.connect().execute(query, parameters).fetchall() == list(zip(values, values, strict=True))


async def test_a_checkpoint_frees_the_cache_and_leaves_the_memory_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "CHECKPOINT_BYTES", 0)
    cached = "SELECT memory_usage_bytes FROM duckdb_memory() WHERE tag = 'BASE_TABLE'"
    with closing(Store(tmp_path)) as store:
        limit = await store.read(scalar, "SELECT current_setting('memory_limit')")
        await store.write(scalar, "INSERT INTO forgotten SELECT hash(range), 0 FROM range(500_000)")
        await store.checkpoint()
        await store.read(scalar, "SELECT bit_xor(digest) FROM forgotten")
        assert await store.read(scalar, cached) > 2**21

        await store.checkpoint()

        assert await store.read(scalar, cached) < 2**19
        assert await store.read(scalar, "SELECT current_setting('memory_limit')") == limit
