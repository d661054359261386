"""Keeps the exchanges that a worker has yet to journal where they outlive `kill -9`.

Another worker may already have acknowledged a vote on one of them, and without its exchange that vote has no arm. A
crash buffer is a file mapped into memory, so adding to it costs no system call. Its halves take turns: one fills while
the other's batch is being committed. Exchanges that are still open move along to each new half. Transcripts are left
out.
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
from splitvane.bus.journal import BatchOrigin, Journal
from splitvane.records import Batch, Exchange, exchange_from

HALF_BYTES = 2**22

_OPEN = 0
"""In the place of a batch's number, which starts at 1."""
_RECOVERED = 2**62
"""The journal's mark for a crash buffer that has been emptied, should its file outlive that."""
_encode = msgspec.msgpack.Encoder().encode
_LENGTH = struct.Struct("<I")
_Entry = tuple[int, bool, Exchange]
"""The number of the batch that it belongs to, whether it had a transcript, and the exchange."""
_Stored = tuple[int, bool, list[Any]]
"""An entry that an earlier version may have written."""


class CrashBuffer:
    def __init__(self, name: str, memory: mmap.mmap) -> None:
        self._name, self._memory = name, memory
        self._number = 1
        self._filled = self._carried = 0
        self._open: dict[str, bytes] = {}

    @property
    def is_filling_up(self) -> bool:
        return self._filled - self._carried > HALF_BYTES // 4

    def save_open(self, record: Exchange) -> None:
        """Keep an exchange that is in no batch yet, as it stands. It has no transcript."""
        self._open[record.id] = entry = _encode((_OPEN, False, record))
        self._append(entry)

    def forget_open(self, record: Exchange) -> None:
        self._open.pop(record.id, None)

    def add(self, record: Exchange) -> None:
        """Keep an exchange of the batch that is being gathered, if there is room."""
        bare = msgspec.structs.replace(record, transcript=None)
        self._append(_encode((self._number, record.transcript is not None, bare)))

    def _append(self, entry: bytes) -> None:
        size = _LENGTH.size + len(entry)
        if self._filled + size + _LENGTH.size <= HALF_BYTES:
            start = self._number % 2 * HALF_BYTES + self._filled
            # The length goes last, so that an entry is either whole or not there.
            self._memory[start + _LENGTH.size : start + size] = entry
            _LENGTH.pack_into(self._memory, start, len(entry))
            self._filled += size

    @contextmanager
    def committing(self) -> Iterator[BatchOrigin]:
        """Begin the next batch, and wipe this one's half once its commit is over."""
        number, filled = self._number, self._filled
        self._number, self._filled = number + 1, 0
        for entry in self._open.values():
            self._append(entry)
        self._carried = self._filled
        try:
            yield BatchOrigin(self._name, number)
        finally:
            start = number % 2 * HALF_BYTES
            _LENGTH.pack_into(self._memory, start, 0)  # In one step, before the rest.
            self._memory[start : start + filled] = bytes(filled)


@contextmanager
def open_crash_buffer(journal: Journal) -> Iterator[CrashBuffer]:
    """Journal what dead workers left in their crash buffers, and make a new one."""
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
    middle = len(content) // 2
    entries = sorted((*_entries(content[:middle]), *_entries(content[middle:])), key=_progress)
    latest = {entry[2].id: entry for entry in entries}
    if left := [entry for entry in latest.values() if entry[0] == _OPEN or entry[0] > committed]:
        _, had_transcripts, exchanges = zip(*left, strict=True)
        batch = Batch(list(exchanges), counts={"transcripts_dropped": sum(had_transcripts)})
        if committed < _RECOVERED:
            journal.append(batch, BatchOrigin(path.name, _RECOVERED))
    path.unlink()
    journal.forget_origin(path.name)


def _progress(entry: _Entry) -> tuple[object, ...]:
    """Orders the entries of one exchange, from the first saved to the last."""
    number, _, record = entry
    return number, record.latency_seconds is not None, record.first_token_seconds is not None, bool(record.response_id)


def _entries(half: bytes) -> Iterator[_Entry]:
    end = 0
    # After a power cut, any page may be an older one.
    with suppress(struct.error, msgspec.DecodeError):
        while length := _LENGTH.unpack_from(half, end)[0]:
            end += _LENGTH.size + length
            number, had_transcript, fields = msgspec.msgpack.decode(half[end - length : end], type=_Stored)
            yield number, had_transcript, exchange_from(fields)
