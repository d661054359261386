"""Which headers cross the proxy."""

import re

from aiohttp import hdrs
from multidict import CIMultiDict, CIMultiDictProxy, istr

from splitvane.protocols.values import header_text

ID = istr("X-Splitvane-Id")
ARM = istr("X-Splitvane-Arm")
TASK = istr("X-Splitvane-Task")
SEGMENT = istr("X-Splitvane-Segment")

# RFC 9110, section 7.6.1.
_HOP_BY_HOP = (
    "connection|keep-alive|proxy-(?:authenticate|authorization|connection)|te|trailer|transfer-encoding|upgrade"
)
# These search a message's names, each on a line of its own.
_NOT_FOR_CALLER = re.compile(rf"\n({_HOP_BY_HOP}|x-splitvane-.*)(?=\n)")
_NOT_FOR_UPSTREAM = re.compile(rf"\n({_HOP_BY_HOP}|x-splitvane-.*|host|expect)(?=\n)")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
BODY_DESCRIPTIONS = (hdrs.CONTENT_LENGTH, hdrs.CONTENT_ENCODING, hdrs.CONTENT_MD5, hdrs.DIGEST, istr("Content-Digest"))
"""The headers that stop being true when a body is changed."""


def _onward(headers: CIMultiDictProxy[str], dropped: re.Pattern[str]) -> CIMultiDict[str]:
    onward = headers.copy()
    for name in dropped.findall("\n".join(("", *headers, "")).lower()):
        values = onward.popall(name, ())
        if name == "connection":
            for listed in ",".join(values).split(","):
                onward.popall(listed.strip(), None)
    if "".join(onward.values()).isprintable():
        return onward
    # aiohttp writes only UTF-8: it would drop other bytes, and fail the exchange over a control character.
    return CIMultiDict((name, _CONTROL.sub(" ", header_text(value))) for name, value in onward.items())


def to_upstream(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return _onward(headers, _NOT_FOR_UPSTREAM)


def to_caller(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return _onward(headers, _NOT_FOR_CALLER)
