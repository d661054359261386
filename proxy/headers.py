"""Which headers cross the proxy."""

import re

from aiohttp import hdrs
from multidict import CIMultiDict, CIMultiDictProxy, istr

ID = istr("X-Splitvane-Id")
ARM = istr("X-Splitvane-Arm")
TASK = istr("X-Splitvane-Task")
SEGMENT = istr("X-Splitvane-Segment")
RELEASE = istr("X-Splitvane-Release")

BODY_DESCRIPTIONS = (hdrs.CONTENT_LENGTH, hdrs.CONTENT_ENCODING, hdrs.CONTENT_MD5, hdrs.DIGEST, istr("Content-Digest"))
"""The headers that stop being true when a body is changed."""

# RFC 9110, section 7.6.1, and our own.
_NOT_ONWARD = (
    "connection|keep-alive|proxy-(?:authenticate|authorization|connection)|te|trailer|transfer-encoding|upgrade"
    "|x-splitvane-.*"
)
_NOT_FOR_CALLER = re.compile(f"{_NOT_ONWARD}|content-length".encode(), re.IGNORECASE)
# This searches all of a request's names at once, each on a line of its own.
_NOT_FOR_UPSTREAM = re.compile(rf"\n({_NOT_ONWARD}|host|expect)(?=\n)")
_CONTROLS_TO_SPACES = bytes(32 if (byte < 32 and byte != 9) or byte == 127 else byte for byte in range(256))


def to_upstream(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    onward = headers.copy()
    for name in _NOT_FOR_UPSTREAM.findall("\n".join(("", *headers, "")).lower()):
        values = onward.popall(name, ())
        if name == "connection":
            for listed in ",".join(values).split(","):
                onward.popall(listed.strip(), None)
    return onward


def to_caller(headers: list[tuple[bytes, bytes]], connection: bytes) -> bytes:
    """The lines of a reply's head, but for its length. `connection` is its header of that name."""
    listed = connection.lower().replace(b",", b" ").split()
    return b"".join(
        [
            b"%b: %b\r\n" % (name, printable(value))
            for name, value in headers
            if not _NOT_FOR_CALLER.fullmatch(name) and name.lower() not in listed
        ]
    )


def printable(text: bytes) -> bytes:
    """Some clients fail a whole reply over one control character in its head."""
    return text.translate(_CONTROLS_TO_SPACES)
