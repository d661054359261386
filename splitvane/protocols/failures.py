"""Why a call failed, in the provider's own words, without the credentials that providers like to repeat."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from splitvane.protocols.values import decode

MAX_ERROR_CHARS = 1000
_MESSAGE_FIELDS = ("error", "errors", "response", "message", "Message", "detail", "msg")
_CREDENTIAL_NAME = re.compile(r"auth|key|token|secret|cookie|sig|password", re.IGNORECASE)
_SHORTEST_CREDENTIAL = 4


def credentials(fields: Iterable[tuple[str, str]]) -> Iterator[str]:
    """The values of those headers and query parameters whose names say that they are secret."""
    return (value for name, value in fields if _CREDENTIAL_NAME.search(name))


def error_text(body: bytes, secrets: Iterable[str]) -> str:
    """The message in a body or an event, or else its text as it came."""
    said = _message(decode(body)) or body.decode(errors="replace")
    words = {word for secret in secrets for word in re.split(r"[\s;,=]+", secret)} - {"Bearer", "Basic"}
    for word in sorted(words, key=len, reverse=True):
        if len(word) >= _SHORTEST_CREDENTIAL:
            said = said.replace(word, "[secret]")
    return said.strip()[:MAX_ERROR_CHARS]


def _message(value: Any, depth: int = 4) -> str:
    if type(value) is str:
        return value
    inner = value[:1] if type(value) is list else map(value.get, _MESSAGE_FIELDS) if type(value) is dict else ()
    return next(filter(None, (_message(each, depth - 1) for each in inner)), "") if depth else ""
