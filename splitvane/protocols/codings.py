"""Undoes a `Content-Encoding`, piece by piece and within a limit."""

import io
import zlib
from collections.abc import Callable
from typing import Any

import brotli

from splitvane.transcript import zstd

SLICE_BYTES = 2**13


class TooLargeError(Exception):
    """A body is past its limit."""


class CodingError(Exception):
    """A body is damaged, or in a coding that is not known here."""


def _zlib() -> Any:
    return zlib.decompressobj(zlib.MAX_WBITS | 32)  # Reads a gzip or a zlib header.


class _Brotli:
    """Brotli, with the interface of the other two."""

    unused_data = b""

    def __init__(self) -> None:
        self._decompressor = brotli.Decompressor()

    @property
    def eof(self) -> bool:
        return bool(self._decompressor.is_finished())

    def decompress(self, data: bytes, max_length: int) -> bytes:
        return bytes(self._decompressor.process(data, output_buffer_limit=max_length))


_CODINGS: dict[str, Callable[[], Any]] = {
    "gzip": _zlib,
    "x-gzip": _zlib,
    "deflate": _zlib,
    "br": _Brotli,
    "zstd": zstd.ZstdDecompressor,
}


class Inflater:
    def __init__(self, coding: str) -> None:
        if coding.lower() not in _CODINGS:
            raise CodingError
        self._start = _CODINGS[coding.lower()]
        self._member = self._start()

    def feed(self, data: bytes, limit: int) -> bytes:
        """What this piece holds. Little more than `limit` bytes are ever made of it."""
        made = io.BytesIO()
        # A decompressor copies all that follows its member, so many small members must not be given it at once.
        for start in range(0, len(data), SLICE_BYTES):
            self._feed_slice(data[start : start + SLICE_BYTES], made, limit)
        return made.getvalue()

    def _feed_slice(self, data: bytes, made: io.BytesIO, limit: int) -> None:
        while data:
            if self._member.eof:
                self._member = self._start()
            try:
                made.write(self._member.decompress(data, limit - made.tell() + 1))
            except (zlib.error, brotli.error, zstd.ZstdError):
                raise CodingError from None
            if made.tell() > limit:
                raise TooLargeError
            data = self._member.unused_data


def inflate(data: bytes, coding: str | None, limit: int) -> bytes | None:
    """A whole body without its coding, or None where that cannot be undone."""
    if not coding or coding == "identity":
        return data
    try:
        return Inflater(coding).feed(data, limit)
    except CodingError:
        return None
