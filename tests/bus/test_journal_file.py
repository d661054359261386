"""Damage to a journal, wherever it falls, costs only what was on the damaged page."""

import random
import shutil
from collections import Counter
from contextlib import closing

import msgspec
import pytest

from splitvane.bus.journal import Journal
from splitvane.bus.journal_file import PAGE_BYTES
from splitvane.records import Batch, Observation

LIMIT = 2**30
VOTES = 30


def vote(journal, name, size=2000):
    observation = Observation(str(name), "thumbs", "task", "t", 1.0, 0.0, 0.0, comment="x" * size)
    assert journal.append(Batch(observations=[observation])).observations


def deliver(journal):
    """As the hub would: the votes' names, and the counts, with the batches that are missing or unreadable."""
    marks, names, counts = Counter(), [], Counter()
    for _ in range(20):
        for delivery in journal.pending(2**30)[0]:
            lost = max(0, delivery.oldest - 1 - marks[delivery.journal])
            counts["lost"] += lost
            marks[delivery.journal] += lost
            if delivery.sequence == marks[delivery.journal] + 1:
                marks[delivery.journal] += 1
                try:
                    batch = msgspec.msgpack.decode(delivery.payload, type=Batch)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    batch = Batch(counts={"lost": 1})
                names += [each.id for each in batch.observations]
                counts.update(batch.counts)
        journal.release(marks)
        if not journal.backlog().batches:
            return names, counts
    raise AssertionError("The journal does not drain.")


def zero(path, offset, size):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(size))


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A folder that was closed cleanly, and a copy of it as a killed worker would have left it."""
    closed, killed = tmp_path_factory.mktemp("closed"), tmp_path_factory.mktemp("killed")
    with closing(Journal(closed, LIMIT)) as journal:
        for number in range(VOTES):
            vote(journal, number, 40_000 if number == 15 else 2000)
        shutil.copytree(closed, killed, dirs_exist_ok=True)
    return closed, killed


@pytest.mark.parametrize("size", [PAGE_BYTES, 4096, 16])
def test_zeroed_bytes_cost_one_page_at_most_and_the_loss_is_counted(filled, tmp_path, size):
    length, chance = (filled[0] / "journal.sqlite").stat().st_size, random.Random(size)
    for page in range(0, length, PAGE_BYTES):
        offset = page + chance.choice([0, PAGE_BYTES - size, chance.randrange(PAGE_BYTES // size) * size])
        folder = shutil.copytree(filled[0], tmp_path / str(offset))
        zero(folder / "journal.sqlite", offset, size)
        with closing(Journal(folder, LIMIT)) as worker, closing(Journal(folder, LIMIT)) as hub:
            worker.renew_id()
            vote(worker, "during")
            names, counts = deliver(hub)
            vote(worker, "after")

            assert "after" in deliver(hub)[0], offset
        assert "during" in names, offset
        assert len(names) == len(set(names)), offset
        assert len(names) + counts["lost"] == VOTES + 1, offset
        assert counts["lost"] <= 8, offset


@pytest.mark.parametrize("share", [0, 0.3, 0.7])
def test_votes_beyond_a_damaged_frame_of_the_log_are_kept(filled, tmp_path, share):
    log = shutil.copytree(filled[1], tmp_path / "data") / "journal.sqlite-wal"
    zero(log, int(log.stat().st_size * share), PAGE_BYTES)
    with closing(Journal(tmp_path / "data", LIMIT)) as journal:
        names, counts = deliver(journal)

    assert counts["journal_damaged"] == 1
    assert len(names) >= VOTES - 8
    assert len(names) + counts["lost"] == VOTES


def test_a_killed_workers_journal_is_not_taken_for_damaged(filled, tmp_path):
    with closing(Journal(shutil.copytree(filled[1], tmp_path / "data"), LIMIT)) as journal:
        names, counts = deliver(journal)

    assert len(names) == VOTES
    assert not +counts


def test_no_vote_is_acknowledged_into_a_file_that_has_been_deleted(tmp_path):
    with closing(Journal(tmp_path, LIMIT)) as worker:
        worker.renew_id()
        (tmp_path / "journal.sqlite").unlink()
        vote(worker, "after")
        with closing(Journal(tmp_path, LIMIT)) as hub:
            assert deliver(hub)[0] == ["after"]
