"""The recorder, on a real journal."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

from splitvane.bus.journal import Journal
from splitvane.proxy import recorder as recorder_module
from splitvane.proxy.recorder import NotRecordedError, Recorder
from splitvane.records import Exchange, Observation
from tests.support.journals import journalled

VOTE = Observation("o", "thumbs", "id", "e", 1.0, 0.0, 0.0)


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path, 2**26)) as opened:
        yield opened


async def test_votes_that_wait_together_share_one_commit_with_earlier_exchanges(journal):
    async with Recorder(journal) as recorder:
        recorder.exchange(Exchange("e", 0.0))
        await asyncio.gather(*(recorder.commit([VOTE]) for _ in range(50)))

        assert journal.backlog().batches == 1
        assert (len(journalled(journal).exchanges), len(journalled(journal).observations)) == (1, 50)


async def test_a_full_queue_drops_transcripts_then_exchanges_and_counts_both(journal, monkeypatch):
    monkeypatch.setattr(recorder_module, "MAX_QUEUED_BYTES", 300)
    monkeypatch.setattr(recorder_module, "MAX_QUEUED_EXCHANGES", 6)
    async with Recorder(journal) as recorder:
        for number in range(10):
            recorder.exchange(Exchange(str(number), 0.0, transcript=bytes(100)))

    written = journalled(journal)
    assert [bool(each.transcript) for each in written.exchanges] == [True] * 3 + [False] * 3
    assert written.counts == {"transcripts_dropped": 7, "exchanges_dropped": 4}


async def test_a_record_that_cannot_be_encoded_harms_no_other(journal):
    async with Recorder(journal) as recorder:
        with pytest.raises(OverflowError):
            recorder.exchange(Exchange("huge", 0.0, input_tokens=2**70))
        recorder.exchange(Exchange("fine", 0.0))

    assert [each.id for each in journalled(journal).exchanges] == ["fine"]


async def test_while_the_disk_fails_feedback_is_refused_and_exchanges_wait(journal, tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db:
        async with Recorder(journal) as recorder:
            db.execute("CREATE TRIGGER full BEFORE INSERT ON batches BEGIN SELECT raise(ABORT, 'disk is full'); END")
            recorder.exchange(Exchange("e", 0.0))
            with pytest.raises(NotRecordedError):
                await recorder.commit([VOTE])
            db.execute("DROP TRIGGER full")

    assert (len(journalled(journal).exchanges), journalled(journal).observations) == (1, [])


@pytest.mark.parametrize("commits", [0, 1, 3])
async def test_an_open_exchange_outlives_its_worker_once_and_as_last_saved(journal, tmp_path, commits):
    async with Recorder(journal) as recorder:
        recorder.save(Exchange("open", 0.0, "cancelled"))
        recorder.save(Exchange("ended", 0.0, "cancelled"))
        recorder.exchange(Exchange("ended", 0.0))
        for _ in range(commits):
            await recorder.commit([VOTE])
        recorder.save(Exchange("open", 0.0, "cancelled", response_id="r1"))
        (tmp_path / "crashed").mkdir()
        for path in (*tmp_path.glob("stash-*"), *tmp_path.glob("journal.sqlite*")):
            shutil.copy(path, tmp_path / "crashed")

    with closing(Journal(tmp_path / "crashed", 2**26)) as crashed:
        async with Recorder(crashed):
            found = sorted((each.id, each.result, each.response_id) for each in journalled(crashed).exchanges)
    assert found == [("ended", "ok", None), ("open", "cancelled", "r1")]
