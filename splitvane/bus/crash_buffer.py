"""Keeps the exchanges that a worker has yet to journal where they outlive `kill -9`.

Another worker may already have acknowledged a vote on one of them, and without its exchange that vote has no arm. A
stash is a file mapped into memory, so adding to it costs no system call. Its halves take turns: one fills while the
other's batch is being committed. Transcripts are left out.
"""

import mmap
import secrets
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from splitvane.bus.folder import locked
from splitvane.bus.journal import Journal, Origin
from splitvane.records import Batch, Exchange, exchange_from

HALF_BYTES = 2**20

_LENGTH = struct.Struct("<I")
_Entry = tuple[int, bool, Exchange]
"""The number of the batch that it belongs to, whether it had a transcript, and the exchange."""
_Stored = tuple[int, bool, list[Any]]
"""An entry that an earlier version may have written."""


class CrashBuffer:
    def __init__(self, name: str, memory: mmap.mmap) -> None:
        self._name, self._memory = name, memory
        self._number = 1
        self._filled = 0

    @property
    def is_filling_up(self) -> bool:
        return self._filled > HALF_BYTES // 2

    def add(self, record: Exchange) -> None:
        """Keep an exchange of the batch that is being gathered, if there is room."""
        bare = msgspec.structs.replace(record, transcript=None)
        entry = msgspec.msgpack.encode((self._number, record.transcript is not None, bare))
        if self._filled + 2 * _LENGTH.size + len(entry) <= HALF_BYTES:
            start = self._number % 2 * HALF_BYTES + self._filled
            # The length goes last, so that an entry is either whole or not there.
            self._memory[start + _LENGTH.size : start + _LENGTH.size + len(entry)] = entry
            _LENGTH.pack_into(self._memory, start, len(entry))
            self._filled += _LENGTH.size + len(entry)

    @contextmanager
    def committing(self) -> Iterator[Origin]:
        """Begin the next batch, and wipe this one's half once its commit is over."""
        number, filled = self._number, self._filled
        self._number, self._filled = number + 1, 0
        try:
            yield Origin(self._name, number)
        finally:
            start = number % 2 * HALF_BYTES
            self._memory[start : start + filled] = bytes(filled)


@contextmanager
def open_crash_buffer(journal: Journal) -> Iterator[CrashBuffer]:
    """Journal what dead workers left in their stashes, and make a new one."""
    folder = journal.folder
    path = folder / f"stash-{secrets.token_hex(8)}"
    with ExitStack() as stack:
        with locked(folder / "stash.lock"):
            for other in folder.glob("stash-*"):
                with suppress(BlockingIOError), locked(other, wait=False):
                    _recover(other, journal)
            stack.enter_context(locked(path))
        file = stack.enter_context(path.open("r+b"))
        # Real zeros, as a full disk would end the process when it first touched a page that had no block.
        file.write(bytes(2 * HALF_BYTES))
        file.flush()
        yield CrashBuffer(path.name, stack.enter_context(mmap.mmap(file.fileno(), 0)))
        with locked(folder / "stash.lock"):
            _recover(path, journal)


def _recover(path: Path, journal: Journal) -> None:
    committed, content = journal.last_from(path.name), path.read_bytes()
    halves = (content[:HALF_BYTES], content[HALF_BYTES:])
    if left := [entry for half in halves for entry in _entries(half) if entry[0] > committed]:
        numbers, had_transcripts, exchanges = zip(*left, strict=True)
        batch = Batch(list(exchanges), counts={"transcripts_dropped": sum(had_transcripts)})
        journal.append(batch, Origin(path.name, max(numbers)))
    path.unlink()
    journal.forget_origin(path.name)


def _entries(half: bytes) -> Iterator[_Entry]:
    end = 0
    # After a power cut, any page may be an older one.
    with suppress(struct.error, msgspec.DecodeError):
        while length := _LENGTH.unpack_from(half, end)[0]:
            end += _LENGTH.size + length
            number, had_transcript, fields = msgspec.msgpack.decode(half[end - length : end], type=_Stored)
            yield number, had_transcript, exchange_from(fields)
