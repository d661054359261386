"""Splits a request into its messages, so that only new ones are parsed and sent to the store.

A call repeats its whole conversation, system prompt and tools. Each of these is a part, known by a hash of what is
stored of it. A transcript lists its parts' keys, and carries only the parts that this worker has not sent before.
"""

import hashlib
import itertools
import secrets
import time
from array import array
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from splitvane.plan import Change
from splitvane.protocols.prompt import SYSTEM_ROLES
from splitvane.protocols.reading import ReplyReader, read_prompts
from splitvane.protocols.request import Request
from splitvane.protocols.values import decode, table
from splitvane.records import Exchange
from splitvane.transcript import ANSWER_NEXT, HistoryItem, Part, SplitTranscript, compress, pack, read_split

MAX_REMEMBERED = 100_000
"""Parts, at about 250 bytes each."""
REMEMBER_SECONDS = 300
"""Sending everything again now and then repairs what was lost on the way, whatever the cause."""
GROUP_KEYS = 16
"""The mean size of a group of parts. Without groups, the keys of a long conversation would outweigh its text."""
SHORT_ANSWER_CHARS = 100
"""Up to this, a part of its own would take more room than a second copy."""

_encode = msgspec.json.Encoder().encode
_encode_split = msgspec.msgpack.Encoder().encode
_SHARED = b""
_A_TURN = {"role": "user"}


class _Parsed(msgspec.Struct, gc=False):
    key: int
    size: int
    is_system: bool


_KEY, _SIZE, _IS_SYSTEM = map(attrgetter, _Parsed.__struct_fields__)


class MessageCache:
    """What one worker has parsed and sent. It holds hashes, and no text. Any thread may call `split`."""

    def __init__(self) -> None:
        self._seed = secrets.randbits(64)
        self._losses = 0
        self.clear()

    def clear(self) -> None:
        """From now on, send every part again."""
        self._parsed: dict[bytes, _Parsed] = {}
        self._sent: set[int] = set()
        self._expires_at = time.monotonic() + REMEMBER_SECONDS

    def note_loss(self) -> None:
        """Transcripts that `admit` took will never be stored, so no other may rely on their parts."""
        self._losses += 1
        self.clear()

    def admit(self, transcript: bytes) -> bool:
        """Count a transcript's parts as sent. False if it relies on parts that have been lost since it was made."""
        split = read_split(transcript)
        if split.losses_seen not in (None, self._losses):
            return False
        self._sent.update(map(_KEY, split.new_parts))
        if len(self._parsed) > MAX_REMEMBERED or time.monotonic() > self._expires_at:
            self.clear()
        return True

    def split(
        self, record: Exchange, request: Request, changes: Sequence[Change], reading: ReplyReader, limit: int
    ) -> bytes:
        """The packed transcript. `request` is as the caller sent it, and is used up."""
        losses, api, parts = self._losses, request.api, _Parts(self._parsed, self._sent)
        owner = repr(("user", record.user_id) if record.user_id else ("task", record.task)).encode()
        seed = xxh3_64_intdigest(api.name.encode(), self._seed)
        items = parts.find(request.items(), owner, seed, api.read_item)
        # The prompts are read as for any request, from this one without its tools and conversation.
        prompts = parts.find(
            [request.with_items(_around_prompt(api.items(request.body), items))],
            _SHARED,
            xxh3_64_intdigest(_encode(changes), seed),
            lambda document: read_prompts(api, table(document), changes, limit),
        )
        tools = parts.find([request.tools()], _SHARED, seed, lambda fields: HistoryItem(tools=api.tools(table(fields))))
        kept = _latest(items, limit)
        is_cut = len(kept) < len(items) or prompts[0].size > limit
        rest = reading.without_request(changes, api.continues(request.body), is_cut=is_cut)
        keys = parts.send(prompts + tools) + parts.group(parts.send(kept), owner)
        size = sum(map(_SIZE, prompts + tools + kept))
        if len(rest.answer) > SHORT_ANSWER_CHARS and not rest.tool_calls:
            # The conversation's next call brings it back as a message, which will have this same key.
            answer = parts.add(owner, HistoryItem("assistant", rest.answer))
            keys += [ANSWER_NEXT, *parts.send([answer])]
            rest, size = replace(rest, answer=""), size + answer.size
        return _encode_split(
            SplitTranscript(pack(rest), keys, size, list(parts.new.values()), losses if parts.has_omitted else None)
        )


class _Parts:
    """One request's parts. Equal text in two scopes has two keys, so users share none of theirs."""

    def __init__(self, parsed: dict[bytes, _Parsed], sent: set[int]) -> None:
        self._parsed, self._sent = parsed, sent
        self._unsent: dict[int, bytes] = {}
        self.new: dict[int, Part] = {}
        self.has_omitted = False

    def find(
        self, raws: Sequence[bytes | msgspec.Raw], scope: bytes, seed: int, read: Callable[[Any], HistoryItem]
    ) -> list[_Parsed]:
        """Look up pieces of JSON, and parse those that must be sent. `seed` stands for all that `read` depends on."""
        found, known, sent, seed = [], self._parsed.get, self._sent, xxh3_64_intdigest(scope, seed)
        for raw in raws:
            parsed = known(digest := xxh3_128_digest(raw, seed))
            if parsed is None or (parsed.key not in sent and parsed.size):
                parsed = self.add(scope, read(value := decode(raw)), table(value).get("role") in SYSTEM_ROLES)
                self._parsed[digest] = parsed
            found.append(parsed)
        return found

    def add(self, scope: bytes, item: HistoryItem, is_system: bool = False) -> _Parsed:
        # The key comes from what is kept, so that a cache marker that moves along makes no second copy.
        text = _encode(item)
        self._unsent[key := _key(scope, text)] = text
        return _Parsed(key, 0 if text == b"{}" else len(text), is_system)

    def send(self, parts: list[_Parsed]) -> list[int]:
        """The keys of those that hold anything. The new ones go into `new`."""
        keys = list(map(_KEY, filter(_SIZE, parts)))
        distinct = set(keys)
        unsent = [key for key in self._unsent if key in distinct and key not in self._sent]
        self.has_omitted |= len(unsent) < len(distinct)
        for key in unsent:
            self.new[key] = Part(key, compress(self._unsent[key]))
        return keys

    def group(self, keys: list[int], scope: bytes) -> list[int]:
        """A key's own value says whether it ends a group, so groups stay the same when early messages are cut."""
        grouped, start = [], 0
        for end in [place for place, key in enumerate(keys, 1) if not key % GROUP_KEYS]:
            members, start = keys[start:end], end
            grouped.append(key := _key(scope, array("Q", members)))
            if key in self._sent:
                self.has_omitted = True
            else:
                self.new[key] = Part(key, b"", members)
        return grouped + keys[start:]


def _key(scope: bytes, content: "bytes | array[int]") -> int:
    digest = hashlib.sha256(scope + b"\0")
    digest.update(content)
    return int.from_bytes(digest.digest()[:8])


def _around_prompt(items: list[Any], parsed: list[_Parsed]) -> list[Any]:
    """The system messages, with an empty turn where the conversation begins."""
    is_system = list(map(_IS_SYSTEM, parsed))
    system = list(itertools.compress(items, is_system))
    if len(system) < len(items):
        system.insert(is_system.index(False), _A_TURN)
    return system


def _latest(parts: list[_Parsed], limit: int) -> list[_Parsed]:
    """As many of the last as fit."""
    start, excess = 0, sum(map(_SIZE, parts)) - limit
    while excess > 0:
        start, excess = start + 1, excess - parts[start].size
    return parts[start:]
