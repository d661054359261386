"""A slow read holds up no pass, and is not repeated at once."""

import asyncio
import threading

import pytest

from splitvane.hub.alerting import paced_read
from splitvane.hub.alerting.paced_read import PacedRead
from splitvane.store.database import Store
from tests.support.needs import eventually


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(paced_read, "CORE_SHARE", 1e-9)
    store = Store(tmp_path)
    yield PacedRead(store)
    store.close()


async def test_the_last_result_stands_while_the_next_is_read_and_during_the_rest(read):
    may_end = threading.Event()

    def slow(_):
        may_end.wait(20)
        return "second"

    async def has_second():
        return await read.latest(lambda _: "third", "settings", fresh=False) == "second"

    await read.latest(lambda _: "first", "settings", fresh=True)
    assert await read.latest(slow, "settings", fresh=False) == "first"
    may_end.set()
    await eventually(has_second)

    assert await has_second()
    assert await read.latest(lambda _: "fourth", "settings", fresh=True) == "fourth"


async def test_a_result_under_other_settings_is_never_given(read):
    may_end = threading.Event()
    await read.latest(lambda _: "old", "old settings", fresh=True)
    await read.latest(lambda _: may_end.wait(20) and "old", "old settings", fresh=False)

    assert await read.latest(lambda _: "new", "new settings", fresh=False) is None
    may_end.set()
    while not (found := await read.latest(lambda _: "new", "new settings", fresh=False)):
        await asyncio.sleep(0.01)
    assert found == "new"


async def test_a_failure_is_raised_until_a_read_succeeds(read):
    await read.latest(lambda _: "first", "settings", fresh=True)
    for fresh in (True, False):
        with pytest.raises(ZeroDivisionError):
            await read.latest(lambda _: 1 / 0, "settings", fresh=fresh)

    assert await read.latest(lambda _: "mended", "settings", fresh=True) == "mended"
