"""Which headers cross the proxy."""

from aiohttp import hdrs
from multidict import CIMultiDict, CIMultiDictProxy, istr

ID = istr("X-Splitvane-Id")
ARM = istr("X-Splitvane-Arm")
TASK = istr("X-Splitvane-Task")
SEGMENT = istr("X-Splitvane-Segment")

# RFC 9110, section 7.6.1.
_HOP_BY_HOP = frozenset(
    (
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    )
)
_ENDS_HERE = _HOP_BY_HOP | {"host", "expect"}
BODY_DESCRIPTIONS = (hdrs.CONTENT_LENGTH, hdrs.CONTENT_ENCODING, hdrs.CONTENT_MD5, hdrs.DIGEST, istr("Content-Digest"))
"""The headers that stop being true when a body is changed."""


def _onward(headers: CIMultiDictProxy[str], dropped: frozenset[str]) -> CIMultiDict[str]:
    onward = headers.copy()
    for name in headers:
        lower = name.lower()
        if lower in dropped or lower.startswith("x-splitvane-"):
            values = onward.popall(name, ())
            if lower == "connection":
                for listed in ",".join(values).split(","):
                    onward.popall(listed.strip(), None)
    return onward


def to_upstream(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return _onward(headers, _ENDS_HERE)


def to_caller(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    return _onward(headers, _HOP_BY_HOP)
