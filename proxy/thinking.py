"""Saves a conversation whose thinking blocks Anthropic has bound to a prompt that is no longer served."""

import aiohttp
from aiohttp import hdrs

from splitvane.protocols.codings import TooLargeError, inflate
from splitvane.protocols.messages import MESSAGES, STALE_THINKING, drop_thinking
from splitvane.protocols.request import Request
from splitvane.protocols.values import UNREADABLE
from splitvane.proxy.outgoing import Outgoing


def strip_stale_thinking(outgoing: Outgoing, reply: aiohttp.ClientResponse, refusal: bytes, limit: int) -> bool:
    """If stale thinking blocks were the cause, take them out of the request and say that it is worth sending again."""
    assert isinstance(outgoing.body, bytes)
    try:
        if STALE_THINKING not in (inflate(refusal, reply.headers.get(hdrs.CONTENT_ENCODING), limit) or b""):
            return False
        request = Request(MESSAGES, inflate(outgoing.body, outgoing.headers.get(hdrs.CONTENT_ENCODING), limit) or b"")
        if not drop_thinking(request.body):
            return False
    except (TooLargeError, *UNREADABLE):
        return False
    outgoing.change_body(request.encode())
    return True
