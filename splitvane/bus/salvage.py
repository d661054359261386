"""Reads rows straight from the pages of a damaged SQLite file, as https://sqlite.org/fileformat2.html lays them out.

SQL reaches a row only through the file's header and its table's root, so one bad page there would cost every row.
SQLite's own `.recover` does this job, but is no part of Python's module.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

_TABLE_LEAF = 13
_LOG_HEADER = 32
_FRAME = struct.Struct(">II8s8x")
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}


class Frame(NamedTuple):
    """A page in the write-ahead log."""

    number: int
    page: int
    offset: int
    ends_transaction: bool
    salt: bytes


def log_frames(log_path: Path, page_bytes: int) -> list[Frame]:
    """The committed frames of the log's present pass, including those beyond a damaged one, where SQLite stops."""
    frames = []
    with suppress(FileNotFoundError, struct.error), log_path.open("rb", buffering=0) as file:
        offsets = range(_LOG_HEADER + _FRAME.size, os.fstat(file.fileno()).st_size, _FRAME.size + page_bytes)
        for number, offset in enumerate(offsets, 1):
            page, size, salt = _FRAME.unpack(os.pread(file.fileno(), _FRAME.size, offset - _FRAME.size))
            if page:
                frames.append(Frame(number, page, offset, bool(size), salt))
    frames = [frame for frame in frames if frame.salt == frames[0].salt]
    while frames and not frames[-1].ends_transaction:
        frames.pop()
    return frames


def rows(path: Path, log_path: Path, page_bytes: int) -> Iterator[tuple[int, list[Any]]]:
    """The id and the values of every row that can be read, of whichever table. Text comes as it is stored, in bytes."""
    with ExitStack() as files:
        main = files.enter_context(path.open("rb")).fileno()
        places = {page + 1: (main, page * page_bytes) for page in range(os.fstat(main).st_size // page_bytes)}
        if frames := log_frames(log_path, page_bytes):
            log = files.enter_context(log_path.open("rb")).fileno()
            places |= {frame.page: (log, frame.offset) for frame in frames}
        pages = _Pages(places, page_bytes)
        for number in sorted(places):
            page = pages.read(number)
            for cell in range(int.from_bytes(page[3:5]) if page[0] == _TABLE_LEAF else 0):
                with suppress(LookupError, struct.error):
                    yield pages.row(page, int.from_bytes(page[8 + 2 * cell : 10 + 2 * cell]))


class _Pages(NamedTuple):
    places: dict[int, tuple[int, int]]
    """Each page's file and offset."""
    size: int

    def read(self, number: int) -> bytes:
        descriptor, offset = self.places[number]
        return os.pread(descriptor, self.size, offset)

    def row(self, page: bytes, at: int) -> tuple[int, list[Any]]:
        length, at = _varint(page, at)
        row_id, at = _varint(page, at)
        if length > len(self.places) * self.size:
            raise IndexError
        most, least = self.size - 35, (self.size - 12) * 32 // 255 - 23
        spilled = least + (length - least) % (self.size - 4)
        local = length if length <= most else spilled if spilled <= most else least
        record, following = bytearray(page[at : at + local]), page[at + local : at + local + 4]
        while len(record) < length:
            overflow = self.read(int.from_bytes(following))
            record += overflow[4:]
            following = overflow[:4]
        return row_id, _values(bytes(record[:length]))


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A number of up to 56 bits, and the position after it."""
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 127
        if data[end] < 128:
            return value, end + 1
    raise IndexError


def _values(record: bytes) -> list[Any]:
    header_end, at = _varint(record, 0)
    values, start = list[Any](), header_end
    while at < header_end:
        kind, at = _varint(record, at)
        size = (kind - 12) // 2 if kind >= 12 else 8 if kind == 7 else _INTEGER_BYTES.get(kind, 0)
        content, start = record[start : start + size], start + size
        if kind >= 12:
            values.append(content)
        elif kind == 7:
            values.append(struct.unpack(">d", content)[0])
        else:
            values.append(int.from_bytes(content, signed=True) if size else {8: 0, 9: 1}.get(kind))
    return values
