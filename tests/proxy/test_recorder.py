"""The recorder, on a real journal."""

import asyncio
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
