"""The journal and the crash buffer, on real files."""

import os
import random
import re
import shutil
import sqlite3
from contextlib import closing

import msgspec
import pytest

from splitvane.bus.crash_buffer import open_crash_buffer
from splitvane.bus.journal import Journal
from splitvane.bus.journal_file import PAGE_BYTES
from splitvane.bus.status import read_status
from splitvane.errors import UserError
from splitvane.records import Batch, Evidence, Exchange, Observation

LIMIT = 2**20
VOTE = Observation("o", "thumbs", "task", "t", 1.0, 0.0, 0.0, comment="x" * 1000)


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path, LIMIT)) as opened:
        yield opened


def batches(journal):
    return [msgspec.msgpack.decode(each.payload, type=Batch) for each in journal.pending(2**30)[0]]


def release_all(journal):
    journal.release({each.journal: each.sequence for each in journal.pending(2**30)[0]})


def folder_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


def test_writers_that_share_a_folder_number_their_batches_without_holes(journal, tmp_path):
    with closing(Journal(tmp_path, LIMIT)) as other:
        for writer in (journal, other, journal, other):
            writer.append(Batch(observations=[VOTE]))
    first, position = journal.pending(1)
    journal.release({first[0].journal: 2})

    assert [(each.sequence, each.oldest) for each in first] == [(1, 1)]
    assert [(each.sequence, each.oldest) for each in journal.pending(2**20, position)[0]] == [(3, 3), (4, 3)]


def test_a_copied_journal_never_reuses_a_number(journal, tmp_path):
    journal.append(Batch(observations=[VOTE]))
    release_all(journal)
    (copy := tmp_path / "copy").mkdir()
    shutil.copy(tmp_path / "journal.sqlite", copy)
    with closing(Journal(copy, LIMIT)) as twin:
        places = []
        for each in (journal, twin):
            each.renew_id()
            each.append(Batch(observations=[VOTE]))
            closing_batch, new = each.pending(2**20)[0]
            places.append((new.journal, new.sequence))

    assert places[0] != places[1]
    assert (closing_batch.sequence, closing_batch.oldest) == (2, 2)


async def test_a_full_journal_sheds_text_then_exchanges_then_feedback_and_counts_it(journal):
    exchange = Exchange("e", 0.0, user_id="u" * 500, transcript=os.urandom(2000))
    sent, stages = 0, []
    while True:
        taken = journal.append(Batch([exchange], [VOTE], [Evidence("e", 0.0)]))
        sent += 1
        stages.append((await read_status(journal, None)).shedding)
        if not taken.observations:
            break
    for _ in range(3):
        journal.append(Batch([exchange], counts={"no_user": 1}))
    held = batches(journal)
    kept = [each for batch in held for each in batch.exchanges]
    with_text = sum(each.transcript is not None for each in kept)

    assert list(dict.fromkeys(stages)) == ["nothing", "transcripts", "exchanges", "feedback"]
    assert not taken.evidence
    assert 0 < with_text < len(kept) < sum(len(batch.observations) for batch in held) == sent - 1
    assert journal.backlog().used_bytes <= LIMIT + 2 * PAGE_BYTES

    release_all(journal)
    reported = {
        name: sum(batch.counts.get(name, 0) for batch in held + batches(journal))
        for name in ("transcripts_dropped", "exchanges_dropped", "no_user")
    }
    expected = {"transcripts_dropped": sent + 3 - with_text, "exchanges_dropped": sent + 3 - len(kept), "no_user": 3}
    assert reported == journal.backlog().counts == expected
    assert journal.append(Batch(observations=[VOTE])).observations


def test_delivered_bytes_leave_the_disk(journal, tmp_path):
    with open_crash_buffer(journal) as crash_buffer:
        for size in (10, 5000):
            exchange = Exchange("e", 0.0, user_id="ada-lovelace", transcript=b"ada-lovelace" * size)
            crash_buffer.add(exchange)
            with crash_buffer.committing() as origin:
                journal.append(Batch([exchange]), origin)
        journal.append(Batch(observations=[VOTE]))
        assert b"ada-lovelace" in folder_bytes(tmp_path)

        journal.release({journal.pending(1)[0][0].journal: 2})

        assert b"ada-lovelace" not in folder_bytes(tmp_path)
        assert len(batches(journal)) == 1


@pytest.mark.parametrize("seed", [0, 11, 76])  # With the last two, SQLite moves rows between pages.
def test_only_undelivered_bytes_are_on_disk_however_writes_and_deliveries_interleave(tmp_path, seed):
    chance, waiting = random.Random(seed), []
    with closing(Journal(tmp_path, 2**30)) as journal:
        for number in range(1, 150):
            text = b"<%d>" % number * int(2 ** chance.uniform(0, 14))
            journal.append(Batch([Exchange("e", 0.0, transcript=text)]))
            waiting.append(number)
            if chance.random() < 0.15:
                mark = chance.choice(waiting)
                journal.release({journal.pending(1)[0][0].journal: mark})
                waiting = [each for each in waiting if each > mark]

                assert {int(each) for each in set(re.findall(rb"<(\d+)>", folder_bytes(tmp_path)))} <= {*waiting}
                assert [each.sequence for each in journal.pending(2**30)[0]] == waiting


@pytest.mark.parametrize("committed", [False, True])
def test_a_killed_workers_exchanges_are_journalled_exactly_once(journal, tmp_path, committed):
    first, second = Exchange("first", 0.0), Exchange("second", 0.0, transcript=b"text")
    with pytest.raises(KeyboardInterrupt), open_crash_buffer(journal) as crash_buffer:
        crash_buffer.add(first)
        with crash_buffer.committing() as origin:
            crash_buffer.add(second)
            if committed:
                journal.append(Batch([first]), origin)
            (path,) = tmp_path.glob("stash-*")
            at_death = path.read_bytes()
            raise KeyboardInterrupt
    path.write_bytes(at_death)

    with open_crash_buffer(journal), open_crash_buffer(journal):
        assert len(list(tmp_path.glob("stash-*"))) == 2

    assert sorted(each.id for batch in batches(journal) for each in batch.exchanges) == ["first", "second"]
    assert journal.backlog().counts == {"transcripts_dropped": 1}
    assert not list(tmp_path.glob("stash-*"))


def test_a_newer_journal_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "journal.sqlite"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with closing(Journal(tmp_path, LIMIT)) as journal, pytest.raises(UserError, match="newer splitvane"):
        journal.backlog()
