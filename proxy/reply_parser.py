"""Parses one HTTP/1.1 reply from an upstream, however its bytes are cut. It does no I/O."""

from typing import Literal

import httptools

from splitvane.config.http import MAX_HEADER_BYTES, MAX_HEADERS

MAX_FRAMING_BYTES = 2**20
"""The most that may arrive with no body in it: a head, interim replies, chunk extensions or trailers."""

UpstreamFailureKind = Literal["unreachable", "connect_timeout", "tls", "silent", "broke_off"]


class UpstreamError(Exception):
    """No whole reply came. It names only the kind of failure, as a library's own text may hold an address or a key."""

    def __init__(self, kind: UpstreamFailureKind) -> None:
        super().__init__(kind)
        self.kind = kind


class ReplyParser:
    """`method` is the request's. With `may_upgrade`, all that follows a 101 counts as its body."""

    def __init__(self, method: str, *, may_upgrade: bool = False) -> None:
        self.status = 0
        """0 until the final reply's head is whole."""
        self.reason = b""
        self.headers: list[tuple[bytes, bytes]] = []
        self.fields: dict[bytes, bytes] = {}
        """The headers by lower-case name, with repeated ones joined by commas."""
        self.complete = False
        self.reusable = False
        """The connection may carry another request."""
        self._method, self._may_upgrade = method, may_upgrade
        self._pieces: list[bytes] = []
        self._framing_bytes = 0
        self.on_body = self._pieces.append
        parser = httptools.HttpResponseParser(self)
        # What browsers and aiohttp's client put up with. None of it makes the length of a body ambiguous.
        parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._parser: httptools.HttpResponseParser | None = parser

    @property
    def is_tunnel(self) -> bool:
        """The connection now belongs to another protocol."""
        return self.status == 101 or (self._method == "CONNECT" and self.status == 200)

    def feed(self, data: bytes) -> None:
        """Raises UpstreamError on what is not HTTP. What was parsed before that can still be taken."""
        if self._parser is None:
            self._pieces.append(data)
            return
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if self.status != 101:
                raise UpstreamError("broke_off") from None
            self._parser = None
            self._pieces.append(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self.reusable = False
            if not self.complete:
                raise UpstreamError("broke_off") from None
        if self._pieces:
            self._framing_bytes = 0
        else:
            self._framing_bytes += len(data)
            if self._framing_bytes > MAX_FRAMING_BYTES:
                raise UpstreamError("broke_off")

    def feed_eof(self) -> None:
        """The upstream closed the connection in good order, which ends a body that has no stated length."""
        is_chunked = self.fields.get(b"transfer-encoding", b"").lower().rpartition(b",")[2].strip() == b"chunked"
        if not self.status or is_chunked or b"content-length" in self.fields:
            raise UpstreamError("broke_off")
        self.complete = True

    def take(self) -> bytes:
        """As much of the body as has come since the last call."""
        piece = b"".join(self._pieces)
        self._pieces.clear()
        return piece

    def discard_parser(self) -> None:
        """It refers back to this object, which would leave both to the cycle collector."""
        self._parser = None

    # The rest is called by httptools. An exception in any of them stops it.

    def on_message_begin(self) -> None:
        if self.status:
            raise ValueError("a second reply to one request")

    def on_status(self, part: bytes) -> None:
        self.reason += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.status:
            return  # A trailer.
        if len(value) > MAX_HEADER_BYTES or len(self.headers) >= MAX_HEADERS or not name or b" " in name:
            raise ValueError("a header that cannot be passed on")
        key, value = name.lower(), value.strip(b" \t")
        self.headers.append((name, value))
        self.fields[key] = self.fields[key] + b"," + value if key in self.fields else value

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        status = self._parser.get_status_code()
        is_upgrade = status == 101 and self._may_upgrade and self._parser.should_upgrade()
        # Two ways to tell the length are how replies are smuggled (RFC 9112, section 6.3).
        is_ambiguous = b"transfer-encoding" in self.fields and b"content-length" in self.fields
        if status < 100 or is_ambiguous or (status == 101 and not is_upgrade):
            raise ValueError("a head that cannot be passed on")
        if status < 200 and not is_upgrade:
            self.reason, self.headers, self.fields = b"", [], {}
            return
        self.status = status
        if self._method in ("HEAD", "CONNECT"):
            # httptools cannot be told to expect no body, so it is stopped here and the connection is not reused.
            self.complete = True
            raise ValueError("no body follows")

    def on_message_complete(self) -> None:
        if self.status >= 200:
            assert self._parser is not None
            self.complete, self.reusable = True, self._parser.should_keep_alive()
