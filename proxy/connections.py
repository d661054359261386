"""Connections to upstreams that tell when something happens, and on which a reply that broke off is an error."""

from collections.abc import Callable
from functools import partial
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler


class Handler(ResponseHandler):
    """Left to itself, aiohttp takes a reset for the end of a reply that has no stated length.

    It also leaves the reader of a reply with a malformed chunk waiting for ever.
    """

    _peer_finished = False
    was_used = False
    """A request has been sent on it."""
    is_held_back = False
    """So much is unread that reading has paused."""
    on_event: Callable[[], None] | None = None
    """Called once bytes that came have been parsed, and when the connection ends."""

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if data and self.on_event:
            self.on_event()

    @property
    def should_close(self) -> bool:
        # An upstream may answer before it has read the request, whose rest would then hold up the next one.
        return self.writing_paused or super().should_close

    def close(self) -> None:
        # A close waits for what is unsent, for as long as the upstream does not read it.
        if self.writing_paused:
            self.abort()
        else:
            super().close()

    def pause_reading(self) -> None:
        self.is_held_back = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        # aiohttp calls this after every read, and would run the parser again each time.
        if self.is_held_back:
            self.is_held_back = False
            super().resume_reading(resume_parser)

    def eof_received(self) -> None:
        self._peer_finished = True
        super().eof_received()

    def connection_lost(self, exc: BaseException | None) -> None:
        broken = self.exception() or (exc and not self._peer_finished)
        if broken and self._payload is not None and not self._payload.is_eof():
            self._payload.set_exception(aiohttp.ClientPayloadError("The reply broke off."))
        super().connection_lost(exc)
        if self.on_event:
            self.on_event()


class Connector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        handler: type[ResponseHandler] = Handler
        self._factory = partial(handler, loop=self._loop)
